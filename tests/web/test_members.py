"""Members with roles on one wallet, each with their own sign-in and keys."""

import asyncio
import re

from playwright.async_api import expect

from piecework import Client
from tests.cli.terminal import data
from tests.harness import Party, eventually, ok, problem
from tests.harness.accessibility import assert_accessible
from tests.harness.apps import App
from tests.harness.browsers import PASSWORD, link_for
from tests.harness.clocks import SkippingClock
from tests.stored_data import test_recovery
from tests.web import test_sessions
from tests.web.test_entrance import is_signed_in, sign_in
from tests.web.test_labels import link
from tests.web.test_second_factor import enrol, new_key
from tests.web.test_sessions import NEW_OPERATOR_KEY, post, works

backups, mailing = test_recovery.backups, test_sessions.mailing
INVITE = "/members/invitations"


async def in_person(read, market, name="alice"):
    await (reader := await read(market)).open(await link_for(market.operator, account=name))
    return reader


async def invite(owner, role):
    await owner.open("/members")
    assert await owner.submit(INVITE, role=role) == 200, owner.text
    return re.search(r"/join/[\w-]+", owner.text)[0]


async def join(read, market, owner, name, role):
    reader, path = await read(market), await invite(owner, role)
    await reader.open(path)
    assert await reader.submit(path, name=name, password=PASSWORD) == 200, reader.text
    leave = next(form for form in reader.html.css("form") if form.text().strip() == "Leave")
    reader.id = leave.attributes["action"].split("/")[2]
    return reader


async def set_role(owner, member_id, role):
    await owner.open("/members")
    return await post(owner, f"/members/{member_id}/role", role=role, _page="/members")


async def has_ended(party, schedule):
    return (await party.read(schedule))["last_run"]["status"] not in ("starting", "running")


async def test_a_colleague_is_invited_by_mail_and_joins(mailing, browse, read):
    market, mailbox = mailing
    alice = await market.account("alice", "5")
    site = {"name": "Odd Jobs", "contact": "help@market.example", "terms": "Be fair."}
    (await market.operator.request("PUT", "/v1/site", json=site)).raise_for_status()
    owner, newcomer = await browse(market), await browse(market)
    await owner.goto(await link_for(market.operator, account="alice"))
    await owner.get_by_role("link", name="Members").click()
    await owner.get_by_label("Email").fill("bob@example.com")
    await owner.get_by_label("Role").select_option("Developer")
    await owner.get_by_role("button", name="Invite").click()
    await expect(owner.get_by_role("status")).to_contain_text("on its way to bob@example.com")
    assert "help@market.example" in await mailbox.letter("bob@example.com", "alice on Odd Jobs")

    await newcomer.goto(mailed := await mailbox.next_link("bob@example.com", "join"))
    await newcomer.get_by_label("Your name").fill("Bob")
    await newcomer.get_by_label("Password").fill(PASSWORD)
    await newcomer.get_by_label("I accept").check()
    await assert_accessible(newcomer)
    await newcomer.get_by_role("button", name="Join alice").click()
    await expect(newcomer.get_by_role("status")).to_have_text("You have joined the account.")
    await expect(newcomer.get_by_title("Your wallet")).to_have_text("$5.00")
    for name in ("bob@example.com", "alice/bob"):
        assert await sign_in(reader := await read(market), name) == 200
    assert (await reader.open(mailed), "whoever invited you" in reader.text) == (410, True)

    await owner.reload()
    await owner.get_by_label("Role of alice/bob").select_option("Billing")
    await owner.get_by_role("button", name="Save the role of alice/bob").click()
    await expect(owner.get_by_role("status")).to_have_text("The role is saved.")
    await assert_accessible(owner)
    with Client(market.url, alice.key) as client:
        bob, _ = await asyncio.to_thread(lambda: list(client.members()))
    assert (bob.name, bob.role, bob.email) == ("alice/bob", "billing", "bob@example.com")
    await owner.get_by_role("button", name="Remove alice/bob").click()
    await expect(owner.get_by_role("status")).to_contain_text("The member is removed")
    await newcomer.reload()
    await expect(newcomer.get_by_role("heading", name="Sign in")).to_be_visible()


async def test_no_role_reaches_beyond_itself(market, customer, read):
    owner, app = await in_person(read, market), await App.register(market)
    roles = ("developer", "billing", "viewer")
    developer, billing, viewer = [await join(read, market, owner, role, role) for role in roles]
    owners_key, account = await customer.read("/v1/key"), await customer.read("/v1/account")

    for member in (developer, billing, viewer):
        await member.open("/members")
        for action, fields, status in [
            (INVITE, {"role": "viewer"}, 403),
            (f"/members/{member.id}/role", {"role": "owner"}, 403),
            (f"/members/{account['id']}/remove", {}, 403),
            ("/keys", {"name": "More", "scopes": "manage"}, 403),
            (f"/keys/{owners_key['id']}/revoke", {}, 404),
            (f"/keys/{owners_key['id']}/edit", {"name": "Mine"}, 404),
            ("/keys/webhooks", {"url": "https://example.com/"}, 403),
            ("/account", {"time_zone": "Asia/Tokyo"}, 403),
        ]:
            assert await post(member, action, **fields) == status, action
        key = await new_key(market, member, ["read"])
        assert len((await key.read("/v1/keys"))["items"]) == 1
        for path, body in (("/v1/keys", {"name": "More"}), ("/v1/sign-in-links", {})):
            assert problem(await key.post(path, body))[0] == 403
    for member in (billing, viewer):
        assert await post(member, "/keys", name="More", scopes="buy") == 403
        assert (await member.open(app.link()), "Your role" in member.text) == (403, True)
    await viewer.open("/home")
    for entry in viewer.html.css('nav[aria-label="Dashboard"] a'):
        assert await viewer.open(entry.attributes["href"]) == 200, viewer.text
    budget = {"key": "team", "value": "red", "amount": "1", "period": "month"}
    for member, status in ((billing, 200), (developer, 403), (viewer, 403)):
        await member.open("/members")
        assert await post(member, "/usage/budgets", **budget) == status

    by_key = await read(market, customer)
    await by_key.open("/members")
    assert await post(by_key, INVITE, role="viewer") == 403
    assert await set_role(by_key, viewer.id, "owner") == 403
    stranger = await market.account("mallory")
    assert problem(await stranger.delete(f"/v1/members/{viewer.id}"))[0] == 404
    assert problem(await stranger.get("/v1/members?account=alice"))[0] == 404
    await data(customer, f"members remove {viewer.id} --yes")
    assert not await is_signed_in(viewer)


async def test_demotion_and_removal_reach_keys_apps_and_schedules(market, seller, customer, read):
    await seller.sell(ok(word_count=3))
    owner, app = await in_person(read, market), await App.register(market)
    bob = await join(read, market, owner, "bob", "owner")
    key, connected = await new_key(market, bob), app.holding(await app.connect(bob))
    by_key, unused = await read(market, key), await invite(bob, "owner")
    await key.send("/v1/webhooks", {"url": market.host(b"").url})
    await bob.open(f"/tasks/{(await key.task())['id']}")
    await bob.open(link(bob, "Schedule"))
    await bob.submit("/schedules", name="Yearly", cron="0 9 1 1 *", amount="1", period="total")
    schedule = f"/v1{bob.path}"

    async def run_schedule():
        await customer.post(f"{schedule}/runs")
        await eventually(lambda: has_ended(customer, schedule))
        return (await customer.read(schedule))["last_run"]["status"]

    assert await set_role(owner, bob.id, "developer") == 200
    assert (await key.read("/v1/key"))["scopes"] == ["read", "buy", "sell"]
    assert (await is_signed_in(by_key), await by_key.open(unused)) == (False, 410)
    await connected.task()
    assert await run_schedule() == "completed"
    await set_role(owner, bob.id, "viewer")
    assert [problem(await each.order())[0] for each in (key, connected)] == [403, 401]
    assert await run_schedule() == "refused"
    await set_role(owner, bob.id, "owner")
    assert (await key.read("/v1/key"))["scopes"] == ["read"]

    assert problem(await customer.delete(f"/v1/members/{bob.id}"))[0] == 403
    await owner.open("/members")
    await owner.submit(f"/members/{bob.id}/remove")
    assert [await works(key), await is_signed_in(bob), await works(customer)] == [
        False,
        False,
        True,
    ]
    assert (await sign_in(bob, "alice/bob"), await run_schedule()) == (401, "refused")
    assert (await customer.read("/v1/webhooks"))["items"] == []
    usage = (await customer.get("/v1/usage?by=key")).text
    assert all(f"{name} (alice/bob)" in usage for name in ("Laptop", "Notes", "Web app"))


async def test_an_account_keeps_an_owner(market, customer, read):
    alice, first = await in_person(read, market), (await customer.read("/v1/account"))["id"]
    assert await set_role(alice, first, "viewer") == 409
    assert await post(alice, f"/members/{first}/remove") == 409
    bob = await join(read, market, alice, "bob", "owner")
    await alice.open("/members")

    await asyncio.gather(
        post(alice, f"/members/{bob.id}/role", role="viewer"),
        post(bob, f"/members/{first}/role", role="viewer"),
    )

    roles = [each["role"] for each in await data(customer, "members list")]
    assert sorted(roles) == ["owner", "viewer"]
    await (helped := await read(market)).open(
        await link_for(market.operator, account="alice", member="bob")
    )
    await helped.open("/account")
    assert "You sign in as alice/bob" in helped.text


async def test_the_operators_members_end_with_its_key(deployment, market, customer, read):
    operator = await read(market, market.operator)
    admin, clerk = [await join(read, market, operator, r, r) for r in ("owner", "viewer")]
    key, unused = await new_key(market, admin), await invite(operator, "owner")
    assert await clerk.open("/operate/accounts/alice") == 200
    assert await post(clerk, "/operate/accounts/alice/credits", amount="1", reason="Why") == 403
    assert problem(await key.post("/v1/sign-in-links", {"account": "operator"}))[0] == 403
    assert await set_role(admin, "account_operator", "viewer") == 403
    await post(admin, "/operate/accounts/alice/suspend", reason="For a test")
    assert (await market.operator.read("/v1/decisions"))["items"][0]["key_id"] == admin.id

    replaced = await deployment.start(operator_key=NEW_OPERATOR_KEY)

    left = await data(Party(replaced, "operator", NEW_OPERATOR_KEY), "members list")
    assert [each["name"] for each in left] == ["operator"]
    assert await sign_in(reader := await read(replaced), "operator/owner") == 401
    assert (await works(key.at(replaced)), await reader.open(unused)) == (False, 410)


async def test_a_restore_undoes_no_removal_demotion_or_second_factor(deployment, backups, read):
    market = await deployment.start(clock := SkippingClock())
    await market.account("alice")
    owner = await in_person(read, market)
    gone, lowered, guarded = [await join(read, market, owner, name, "owner") for name in "abc"]
    key, withdrawn = await new_key(market, lowered), await invite(gone, "owner")
    await backups.take()
    await set_role(owner, lowered.id, "viewer")
    await owner.submit(f"/members/{gone.id}/remove")
    await enrol(market, guarded)

    market = await backups.restore(market, clock, f"--old-home {backups.old_home}")

    reader = await read(market)
    assert [await sign_in(reader, f"alice/{name}") for name in "acb"] == [401, 401, 200]
    assert (await key.at(market).read("/v1/key"))["scopes"] == ["read"]
    assert await reader.open(withdrawn) == 410
