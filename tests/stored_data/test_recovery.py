"""After a restore nobody is paid twice, and access that had ended does not quietly come back."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from piecework.server.billing.auto_topups.charger import Charger
from piecework.server.billing.payouts import operations
from piecework.server.offboarding.erasure import Erasure
from tests.cli.terminal import data, piecework, says
from tests.harness import problem
from tests.harness.browsers import PASSWORD, reading
from tests.harness.clocks import SkippingClock
from tests.harness.files import download, upload
from tests.harness.payouts import DAY, Town, onboard, owed, payouts_of
from tests.harness.refusals import refusal
from tests.harness.servers import Deployment
from tests.harness.stripe import paying
from tests.harness.webhooks import listen

stripe = paying.stripe


class Backups:
    def __init__(self, deployment, services, empty, folder, stack):
        self.old_home, self._archive = folder, folder / "monday.zip"
        self._from, self._to, self._new_home = deployment.database_url, empty, folder / "new"
        self._services, self._stack = services, stack

    async def take(self):
        await self._command(f"backup {self._archive} --home {self.old_home}", self._from)

    async def restore(self, market, clock=None, options="", **settings):
        """Stops the marketplace, and starts the restored one in a new home."""
        await market.stop()
        line = f"restore {self._archive} --home {self._new_home} {options}"
        self.said = (await self._command(line, self._to)).stdout
        again = Deployment(self._services, self._to, market.host, self._new_home, self._stack)
        return await again.start(clock, **settings)

    async def _command(self, line, url):
        return await asyncio.to_thread(piecework, line, PIECEWORK_DATABASE_URL=url)


@pytest.fixture
async def backups(deployment, services, new_database, tmp_path):
    async with new_database("template0") as empty, AsyncExitStack() as stack:
        yield Backups(deployment, services, empty, tmp_path, stack)


async def sign_up(market, name):
    async with reading(market) as reader:
        await reader.open("/sign-up")
        assert await reader.submit("/sign-up", name=name, password=PASSWORD) == 200


async def signs_in(market, name):
    async with reading(market) as reader:
        await reader.open("/sign-in")
        return await reader.submit("/sign-in", name=name, password=PASSWORD) == 200


async def test_with_only_the_backup_payouts_and_keys_wait_for_the_operator(deployment, backups):
    town = await Town.found(deployment, SkippingClock())
    acme, rival = await town.due(price="100"), await town.due("rival")
    leaked, deputy = await town.customer.new_key(), await town.operator.new_key()
    await sign_up(town.market, "bob")
    await backups.take()
    await says(town.operator, "payouts record acme 85 --reference Wire-1")
    await town.customer.delete(f"/v1/keys/{(key_id := leaked.key_id)}")

    market = await backups.restore(town.market, town.clock)

    operator, leaked, alice = market.operator, leaked.at(market), town.customer.at(market)
    assert "recovery confirm-payouts" in backups.said
    run = await operator.send("/v1/payout-runs", {"dry_run": True})
    assert {line["skipped"] for line in run["lines"]} == {"restore_unconfirmed"}
    assert (run["total"], "recovery show" in run["warnings"][-1]) == ("0.000000", True)
    for refused in (
        await leaked.post("/v1/keys", {"name": "mine"}),
        await leaked.post("/v1/sign-in-links", {}),
        await leaked.post("/v1/webhooks", {"url": "http://127.0.0.1:9/"}),
        await deputy.at(market).post("/v1/recovery/keys/confirm", {}),
    ):
        assert "restored from a backup" in refusal(refused, 403)
    refusal(await alice.get("/v1/recovery/keys"), 403)
    assert (await alice.task(agent="rival/agent"))["status"] == "completed"
    await (await market.account("newcomer")).new_key()

    await says(operator, "payouts record acme 85 --reference Wire-1 --advance")
    await says(operator, "recovery confirm-payouts --yes")
    run = await operator.send("/v1/payout-runs", {"dry_run": True})
    assert [(line["account"], line["skipped"]) for line in run["lines"]] == [(rival.name, None)]
    assert await owed(acme.at(market)) == "0.000000"

    assert key_id in await says(operator, "recovery keys")
    refusal(await operator.post("/v1/recovery/keys/confirm", {"revoke": ["key_typo"]}), 404)
    assert await signs_in(market, "bob")
    line = f"recovery confirm-keys --revoke {key_id} --clear-password bob --yes"
    assert "No restore waits" in await says(operator, line)
    assert problem(await leaked.get("/v1/balance"))[0] == 401
    assert not await signs_in(market, "bob")
    await alice.new_key()
    decided = await data(operator, "oversight decisions")
    assert [each["action"] for each in decided] == ["confirm_keys", "confirm_payouts"]
    assert (await market.audit())["problems"] == []


async def test_the_recovery_log_repeats_what_the_backup_lacks(deployment, backups):
    town = await Town.found(deployment, SkippingClock())
    acme, alice, operator = await town.due(price="100"), town.customer, town.operator
    rival, fraud = await town.developer("rival"), await town.market.account("fraud")
    leaked, task, file = await alice.new_key(), await town.earn(rival), await upload(alice, b"Mine")
    await listen(alice, events=["balance.low"])
    await sign_up(town.market, "bob")
    await backups.take()
    await says(operator, "payouts record acme 85 --reference Wire-1")
    [webhook] = (await alice.read("/v1/webhooks"))["items"]
    for path in (f"keys/{leaked.key_id}", f"files/{file}", f"webhooks/{webhook['id']}"):
        assert (await alice.delete(f"/v1/{path}")).is_success
    await says(alice, f"tasks erase {task['id']} --yes")
    for subject in ("fraud", "rival/agent", "acme"):
        await says(operator, f"oversight suspend {subject} --reason Fraud")
    await says(operator, "oversight reinstate acme")
    await says(operator, "quarantines impose rival/agent --reason Wrong")
    await town.change_settings(retention_days=365)
    async with reading(town.market) as bob:
        await bob.open("/sign-in")
        await bob.submit("/sign-in", name="bob", password=PASSWORD)
        await bob.open("/account")
        assert (
            await bob.submit("/account/password", present=PASSWORD, password="a new one at last")
            == 200
        )

    market = await backups.restore(town.market, town.clock, f"--old-home {backups.old_home}")

    alice = alice.at(market)
    assert problem(await leaked.at(market).get("/v1/balance"))[0] == 401
    assert "Fraud" in refusal(await fraud.at(market).get("/v1/balance"), 403)
    assert not (await alice.order(agent="rival/agent")).is_success
    assert (await market.operator.read("/v1/quarantines"))["items"][0]["status"] == "quarantined"
    assert (await alice.read(f"/v1/tasks/{task['id']}"))["erased_at"]
    assert (await download(alice, file), (await alice.read("/v1/webhooks"))["items"]) == (404, [])
    assert not await signs_in(market, "bob")
    assert (await market.operator.read("/v1/settings"))["retention_days"] == 365
    async with reading(market, market.operator) as reader:
        await reader.open("/home")
        assert "To confirm after a restore" in reader.text
        await reader.open("/operate/recovery")
        assert "$85.00 to acme" in reader.text
        assert await reader.submit("/operate/recovery/payouts") == 200
        assert await reader.submit("/operate/recovery/keys") == 200
        assert "No restore waits" in reader.text
    assert await owed(acme.at(market)) == "0.000000"
    assert (await market.audit())["problems"] == []


async def test_a_database_that_was_put_back_another_way_is_noticed(deployment, sql):
    market = await deployment.start()
    alice = await market.account("alice")
    leaked = await alice.new_key()
    await alice.delete(f"/v1/keys/{leaked.key_id}")
    await market.stop()
    unchanged = await deployment.start()
    assert (await unchanged.operator.read("/v1/recovery"))["payouts_confirmed"]
    await unchanged.stop()
    await sql.execute("DELETE FROM recovery_log; UPDATE api_keys SET revoked_at = NULL")

    market = await deployment.start()

    assert problem(await leaked.at(market).get("/v1/balance"))[0] == 401
    assert not (await market.operator.read("/v1/recovery"))["payouts_confirmed"]


async def test_no_stripe_payout_is_made_twice(deployment, backups, stripe, monkeypatch):
    monkeypatch.setattr(operations, "FOLLOW_UP_SECONDS", DAY)
    town = await Town.found(deployment, stripe.clock, stripe)
    acme, doubted = await town.due(), await town.due("doubted")
    late = await town.due("late", onboarded=False)
    stripe.fail("POST /v1/transfers", 401)
    await town.pay(doubted)
    await backups.take()
    late.stripe_account = (await onboard(late))["stripe_account"]
    stripe.connect.set_status(late.stripe_account, "active")
    await town.follow_up(2 * DAY)
    assert (await town.run())["total"] == "51.000000"

    town.clock.seconds -= 2 * DAY
    market = town.market = await backups.restore(town.market, town.clock, **stripe.settings)
    operator = town.operator = market.operator

    await town.follow_up(301)
    assert (await town.run())["total"] == "0.000000"
    lost = {each["account"]: each for each in await data(operator, "recovery payouts")}
    assert lost.keys() == {"acme", "doubted", None}
    assert "do not know who" in refusal(
        await operator.post("/v1/recovery/payouts/confirm", {}), 409
    )
    await says(operator, f"payouts record late 17 --reference {lost[None]['reference']} --advance")
    await operator.send("/v1/recovery/payouts/confirm", {})
    await town.follow_up(2 * DAY)
    assert (await town.run())["total"] == "0.000000"
    for seller in (acme, doubted, late):
        assert (town.sent_to(seller), await owed(seller.at(market))) == ([1_700], "0.008500")
    assert [each["status"] for each in await payouts_of(doubted.at(market))] == ["failed", "paid"]
    assert (await market.audit())["problems"] == []


async def test_a_top_up_that_was_paid_since_the_backup_is_credited(deployment, backups, stripe):
    market = await deployment.start(**stripe.settings)
    alice = await market.account("alice")
    await backups.take()
    stripe.cards.refund(await paying.top_up(stripe, alice, "30"), 500)
    await paying.top_up(stripe, await market.account("newcomer"), "20")
    await paying.open_topup(alice)

    market = await backups.restore(market, **stripe.settings)

    for _ in range(2):
        found = await market.operator.send("/v1/reconciliations")
        assert await paying.available(alice.at(market)) == "25.000000"
    [unknown] = found["differences"]
    assert "20.000000" in unknown["detail"]
    assert (await market.audit())["problems"] == []


async def test_a_restore_repeats_no_charge_or_receipt_number_and_reopens_no_account(
    deployment, backups, stripe, monkeypatch
):
    for job in (Charger, Erasure):
        monkeypatch.setattr(job, "start", lambda *_: None)
    market = await deployment.start(**stripe.settings)
    alice, bob, carol = [await market.account(name) for name in ("alice", "bob", "carol")]
    for party in (alice, bob):
        await paying.turn_on(stripe, party)
    await upload(carol, b"Hers")
    await backups.take()
    await bob.delete(paying.AUTO_TOPUP)
    await market.inner.charger.run_once()
    assert (await carol.delete("/v1/account")).status_code == 204
    stripe.outbox.clear()

    market = await backups.restore(
        market, options=f"--old-home {backups.old_home}", **stripe.settings
    )
    alice, bob = alice.at(market), bob.at(market)
    await paying.top_up(stripe, bob, "5")
    await market.operator.send("/v1/recovery/keys/confirm", {})
    await market.inner.charger.run_once()
    await market.inner.erasure.run_due()

    assert (stripe.saved_cards.charges, await paying.available(alice)) == ([1_000], "10.000000")
    receipts = [
        (await party.read("/v1/topups"))["items"][0]["receipt_number"] for party in (alice, bob)
    ]
    assert receipts == [1, 2]
    assert (await bob.read(paying.AUTO_TOPUP))["status"] == "stopped"
    assert (await carol.at(market).get("/v1/account")).status_code == 401
    assert (await market.operator.read("/v1/files"))["items"] == []
    assert (await market.audit())["problems"] == []
