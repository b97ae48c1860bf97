"""What a key, a role and a stranger's mail cannot do."""

from tests.harness import eventually, ok, problem
from tests.harness.browsers import PASSWORD
from tests.harness.files import upload
from tests.harness.stripe import paying
from tests.web import test_sessions
from tests.web.test_entrance import sign_up
from tests.web.test_labels import link
from tests.web.test_members import INVITE, has_ended, in_person, join, set_role
from tests.web.test_second_factor import enrol, new_key
from tests.web.test_sessions import post

stripe, mailing = paying.stripe, test_sessions.mailing


async def test_a_key_does_not_get_round_a_second_factor_or_another_owner(deployment, stripe, read):
    market = await deployment.start(stripe.clock, **stripe.settings)
    alice, bob = await market.account("alice"), await market.account("bob")
    await paying.turn_on(stripe, alice, threshold="1")
    owner = await in_person(read, market)
    await owner.open("/account")
    await owner.submit("/account/password", password=PASSWORD)
    await enrol(market, owner)
    await join(read, market, await in_person(read, market, "bob"), "carol", "owner")

    more = {"threshold": "50", "amount": "50", "monthly_limit": "5000", "consent": True}
    for answer in (
        await alice.delete("/v1/account?forfeit=100"),
        await alice.request("PUT", paying.AUTO_TOPUP, json=more),
        await alice.post("/v1/payout-account/links", {"email": "x@example.com", "country": "US"}),
        await bob.delete("/v1/account"),
    ):
        assert (answer.status_code, "An API key cannot" in answer.text) == (403, True)
    assert (await alice.delete(paying.AUTO_TOPUP)).is_success

    for name, reader in (("alice", owner), ("bob", await in_person(read, market, "bob"))):
        await reader.open("/leave")
        await post(reader, "/leave/close", name=name, forfeit="100")
    assert [(await each.get("/v1/key")).status_code for each in (alice, bob)] == [401, 401]


async def test_the_operators_developer_changes_nothing_of_a_customers(
    market, seller, customer, read
):
    await seller.sell(ok(word_count=3))
    member = await join(read, market, await read(market, market.operator), "dev", "developer")
    key = await new_key(market, member, ["read", "buy"])
    task, file = f"/v1/tasks/{(await customer.task())['id']}", await upload(customer, b"Mine")

    assert (await key.read(task))["status"] == "completed"
    assert problem(await key.delete(f"/v1/files/{file}"))[0] == 404
    assert problem(await key.post(f"{task}/cancel"))[0] == 404
    assert problem(await key.post(f"{task}/reply", {"message": "Yes"}))[0] == 404
    assert problem(await key.post(f"{task}/erase"))[0] == 404


async def test_an_owner_takes_over_the_schedule_of_a_demoted_member(market, seller, customer, read):
    await seller.sell(ok(word_count=3))
    bob = await join(read, market, owner := await in_person(read, market), "bob", "developer")
    await bob.open(f"/tasks/{(await customer.task())['id']}")
    await bob.open(link(bob, "Schedule"))
    await bob.submit("/schedules", name="Yearly", cron="0 9 1 1 *", amount="1", period="total")
    schedule = f"/v1{bob.path}"
    await set_role(owner, bob.id, "viewer")

    await customer.post(f"{schedule}/resume")
    await customer.post(f"{schedule}/runs")

    await eventually(lambda: has_ended(customer, schedule))
    assert (await customer.read(schedule))["last_run"]["status"] == "completed"


async def test_strangers_cannot_flood_an_address_or_write_mail_headers(mailing, read):
    market, mailbox = mailing
    await market.account("alice")
    owner, encoded = await in_person(read, market), "=?utf-8?q?x=0ABcc:_x@example.com?="
    await market.operator.request("PUT", "/v1/site", json={"name": encoded})
    await owner.open("/members")
    two_in_one = "=?utf-8?q?x=40example.com=2C?=v@example.com"
    assert await post(owner, INVITE, role="viewer", email=two_in_one) == 400

    addresses = [f"Vera+{n}@example.com" for n in range(11)]
    statuses = [await post(owner, INVITE, role="viewer", email=each) for each in addresses]
    await sign_up(await read(market), "carol", email="vera@example.com")
    await sign_up(await read(market), "dave", email="dave@example.com")

    assert [status == 429 for status in statuses] == [False] * 10 + [True]
    await mailbox.letter("dave@example.com", "Confirm")
    await eventually(lambda: len(mailbox.letters) >= 11)
    assert {each["To"] for each in mailbox.letters} == {*addresses[:10], "dave@example.com"}
    assert not any(each["Bcc"] for each in mailbox.letters)
