"""No crash, fault or race pays a developer twice, or leaves them unpaid."""

import asyncio
import re
from contextlib import asynccontextmanager
from itertools import count, product

import httpx
import pytest

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.billing.payouts import operations, runs
from piecework_metering.payouts import records, sending, transfers
from piecework_schemas.payouts import RunRequest
from tests.cli.terminal import says
from tests.harness import eventually
from tests.harness.browsers import reading
from tests.harness.payouts import DAY, Town, items_of, owed, payouts_of, told
from tests.harness.stripe import paying
from tests.harness.stripe.fake import Refusal
from tests.harness.webhooks import listen

SEND = "POST /v1/transfers"
FIND = "GET /v1/transfers"
REVERSE = "POST /v1/transfers/{id}/reversals"
PAUSE = 301


@pytest.fixture(autouse=True)
def no_timer(monkeypatch):
    """These tests say when a pending payout is followed up."""
    monkeypatch.setattr(operations, "FOLLOW_UP_SECONDS", DAY)


stripe = paying.stripe


@pytest.fixture
async def town(stripe, deployment):
    return await Town.found(deployment, stripe.clock, stripe)


class Crash(BaseException):
    pass


@asynccontextmanager
async def dying(database, commit, is_after):
    """Ends this task's work just before or after its nth commit. Yields the crashes, 0 or 1."""
    whole, task, numbers, crashes = database.transaction, asyncio.current_task(), count(1), []

    @asynccontextmanager
    async def transaction():
        is_last = asyncio.current_task() is task and next(numbers) == commit
        async with whole() as connection:
            yield connection
            if is_last and not is_after:
                raise Crash
        if is_last:
            raise Crash

    database.transaction = transaction
    try:
        yield crashes
    except Crash as crash:
        crashes.append(crash)
    finally:
        del database.transaction


async def statuses(developer):
    return [payout["status"] for payout in await payouts_of(developer)]


@pytest.mark.parametrize(("is_refused", "commits"), [(False, (1, 2, 3)), (True, (3, 4))])
async def test_a_crash_at_each_commit(deployment, town, stripe, is_refused, commits):
    """A payout is made, its request is counted, and it is paid; or is uncounted, and fails."""
    markets = (town.market, await deployment.start(town.clock, **stripe.settings))
    acme, inner = await town.developer(price="20"), town.market.inner

    def refuse(_):
        raise Refusal("balance_insufficient", "You have insufficient available funds.")

    cases = [*product(commits, (False, True), (PAUSE, DAY)), (commits[-1] + 1, True, 0)]
    for paid, (commit, is_after, down_seconds) in enumerate(cases, 1):
        await town.earn(acme)
        town.clock.seconds += 14 * DAY
        stripe.serve(SEND, refuse if is_refused else stripe.connect.transfer)
        async with dying(inner.database, commit, is_after) as crashes:
            await inner.payouts.runs.run(OPERATOR, RunRequest())
        assert len(crashes) == (commit in commits)
        stripe.serve(SEND, stripe.connect.transfer)

        for seconds in (down_seconds, 2 * DAY):
            town.clock.seconds += seconds
            if seconds >= DAY:
                stripe.forget_keys()
            await asyncio.gather(*(town.follow_up(0, market) for market in markets))
            await asyncio.gather(*(m.operator.send("/v1/payout-runs", {}) for m in markets))
        await town.follow_up(0)
        assert town.sent_to(acme) == [1_700] * paid, (commit, is_after, down_seconds)
        assert await owed(acme, "total", "under_way") == ("0.000000", "0.000000")
    assert await town.differences(days=365) == []


async def test_a_process_is_killed_while_stripe_makes_its_transfer(
    deployment, town, stripe, monkeypatch
):
    await town.earn(acme := await town.developer())
    await town.change_settings(payout_wait_days=0)
    doomed = await deployment.spawn(**stripe.settings)

    async def kill_then_transfer(asked):
        doomed.process.kill()
        await doomed.process.wait()
        return stripe.connect.transfer(asked)

    stripe.serve(SEND, kill_then_transfer)
    with pytest.raises(httpx.TransportError):
        await doomed.operator.post("/v1/payout-runs", {})
    assert await owed(acme, "total", "under_way") == ("0.008500", "17.000000")

    await eventually(lambda: stripe.connect.transfers)
    stripe.forget_keys()
    town.clock.seconds += 30 * DAY
    monkeypatch.setattr(operations, "FOLLOW_UP_SECONDS", 0.05)
    await deployment.start(town.clock, **stripe.settings)

    async def is_settled():
        return await statuses(acme) != ["pending"]

    await eventually(is_settled)
    assert (await statuses(acme), len(stripe.sent(SEND))) == (["paid"], 1)


async def test_faults_that_pass_end_in_one_transfer(town, stripe):
    for name, faults, at_first in (
        ("limited", (429, 500), "paid"),
        ("lost", ("lost",), "paid"),
        ("misreported", ("500 after",), "paid"),
        ("locked-out", (401,), "pending"),
    ):
        developer = await town.due(name)
        stripe.fail(SEND, *faults)
        assert (await town.pay(developer))["status"] == at_first
        await town.follow_up(PAUSE)
        assert (town.sent_to(developer), await statuses(developer)) == ([1_700], ["paid"])


async def test_only_what_stripe_confirmed_is_called_sent(town, stripe):
    for name in ("acme", "rival", "third"):
        await town.due(name)

    def unavailable(_):
        raise Refusal(None, "Try again later.", 503, "api_error")

    stripe.serve(SEND, unavailable)
    run = await town.run("acme")
    said = await says(town.operator, "payouts run rival --yes")
    async with reading(town.market, town.operator) as reader:
        await reader.open("/operate/payouts")
        await reader.submit("/operate/payouts/preview")
        await reader.submit("/operate/payouts/run", accounts="third")

    assert (run["total"], run["pending"], run["failed"]) == ("0.000000", "17.000000", "0.000000")
    assert "Sent 0.000000 USD" in said
    assert "not confirmed 17.000000 USD" in said
    assert "The run is done" not in reader.text
    assert re.search(r"Sent ?\$0\.00 ?Not confirmed ?\$17\.00", reader.text)


async def test_a_payout_that_a_run_had_no_time_for_is_not_called_sent(town, monkeypatch):
    acme = await town.due()
    monkeypatch.setattr(runs, "SENDING_SECONDS", 0)

    run = await town.run()

    assert (run["total"], run["pending"], town.sent_to(acme)) == ("0.000000", "17.000000", [])
    assert "no time left" in run["warnings"][0]


async def test_a_refusal_returns_the_earnings_at_once_with_their_items(town, stripe):
    acme = await town.due()
    listener = await listen(acme, events=["payout.failed"])
    await acme.read("/v1/payout-account")
    stripe.connect.set_status(acme.stripe_account, "restricted")

    run = await town.run()

    failed = run["lines"][0]["payout"]
    assert (failed["status"], run["total"], await owed(acme)) == ("failed", "0.000000", "17.008500")
    assert run["failed"] == "17.000000"
    assert "lacks the transfers capability" in run["warnings"][0]
    assert await told(listener, 1) == [failed]
    assert (await town.run())["lines"][0]["skipped"] == "not_onboarded"
    stripe.connect.set_status(acme.stripe_account, "active")
    paid = await town.pay(acme)
    assert (await items_of(acme, paid))[1] == (await items_of(acme, failed))[1]


async def test_a_payout_in_doubt_is_given_up_only_when_stripe_cannot_still_pay_it(town, stripe):
    acme = await town.due()
    stripe.fail(SEND, 401)
    await town.pay(acme)
    stripe.available["usd"] = 0
    await town.follow_up(PAUSE)
    stripe.available["usd"] = 100_000
    assert (await town.run())["lines"][0]["skipped"] == "under_way"

    stripe.forget_keys()
    await town.follow_up(DAY)
    stripe.fail(FIND, 401)
    await town.follow_up(DAY)
    assert (await statuses(acme), len(stripe.sent(SEND))) == (["pending"], 2)

    await town.follow_up(PAUSE)
    assert (await statuses(acme), await owed(acme)) == (["failed"], "17.008500")
    await town.pay(acme)
    assert town.sent_to(acme) == [1_700]


@pytest.mark.parametrize("is_told", [True, False])
async def test_a_transfer_that_appears_after_its_payout_was_given_up_is_not_sent_again(
    town, stripe, is_told
):
    acme = await town.due()
    stripe.fail(SEND, "500 stored")
    given_up = await town.pay(acme)
    await town.follow_up(2 * DAY)
    async with town.market.inner.database.connection() as connection:
        record = await records.get(connection, given_up["id"])
        assert not await sending.begin_request(connection, record.id, town.clock.now())
    stripe.forget_keys()

    await transfers.send(town.market.inner.stripe.api, record, "USD")
    if is_told:
        await stripe.deliver(town.market)
    else:
        stripe.fail(FIND, 401)
        assert (await town.run())["lines"][0]["skipped"] == "status_unknown"

    assert (await town.run())["lines"][0]["skipped"] == "below_minimum"
    await town.market.inner.payouts.transfers.reverse_overpaid()
    assert (await statuses(acme), await owed(acme)) == (["failed", "paid"], "0.008500")
    assert town.sent_to(acme) == [1_700]
    assert await town.differences() == []


@pytest.mark.parametrize("faults", [(), ("lost",), (400,)])
async def test_a_transfer_that_appears_after_its_replacement_is_reversed(town, stripe, faults):
    acme, inner = await town.due(), town.market.inner
    stripe.fail(SEND, "500 stored")
    given_up = await town.pay(acme)
    await town.follow_up(2 * DAY)
    await town.pay(acme)
    late = {"amount": 1_700, "currency": "usd", "transfer_group": given_up["id"]}
    stripe.connect.transfer(late | {"destination": acme.stripe_account})
    await stripe.deliver(town.market)
    stripe.fail(REVERSE, *faults)

    for _ in range(3):
        await inner.payouts.transfers.reverse_overpaid()
        town.clock.seconds += 3_601

    assert [each["amount_reversed"] for each in stripe.connect.transfers] == [0, 1_700]
    assert (await statuses(acme), await owed(acme)) == (["failed", "paid", "reversed"], "0.008500")
    assert await town.differences() == []


async def test_a_payout_that_the_books_have_lost_is_not_made_again(town, stripe):
    """As after a restore: Stripe has the transfer, and the earnings are payable all the same."""
    acme, other = await town.due(), await town.due("other")
    sent = {"amount": 1_700, "currency": "usd", "transfer_group": "payout_lost"}
    stripe.connect.transfer(sent | {"destination": acme.stripe_account})
    returned = stripe.connect.transfer(sent | {"destination": other.stripe_account})
    stripe.connect.reverse(returned["id"], 1_700)

    run = await town.run()

    assert [line["skipped"] for line in run["lines"]] == ["unbooked_transfer", None]
    assert town.sent_to(acme) == [1_700]
    [warning] = run["warnings"]
    await says(town.operator, warning.partition("Book it: piecework ")[2])
    await town.earn(acme)
    town.clock.seconds += 14 * DAY
    assert (await town.pay(acme))["amount"] == "17.010000"


async def test_a_payout_that_was_sent_after_the_backup_is_found_and_not_sent_again(town, stripe):
    acme, inner = await town.due(), town.market.inner
    async with dying(inner.database, 1, is_after=True):
        await inner.payouts.runs.run(OPERATOR, RunRequest())
    async with inner.database.connection() as connection:
        record = await records.get(connection, (await payouts_of(acme))[0]["id"])
    await transfers.send(inner.stripe.api, record, "USD")
    stripe.forget_keys()

    await town.follow_up(2 * DAY)

    assert (await statuses(acme), town.sent_to(acme)) == (["paid"], [1_700])


async def test_a_slow_request_is_not_given_up_by_another_process(deployment, town, stripe):
    other = await deployment.start(town.clock, **stripe.settings)
    acme = await town.due()

    async def slowly(asked):
        await town.operator.send("/v1/accounts/acme/suspend", {"reason": "Fraud"})
        await town.follow_up(PAUSE, other)
        return stripe.connect.transfer(asked)

    stripe.serve(SEND, slowly)
    await town.pay(acme)

    assert (await statuses(town.operator), town.sent_to(acme)) == (["paid"], [1_700])


async def test_an_account_that_is_suspended_before_its_transfer_is_not_paid(town, stripe):
    acme, inner = await town.due(), town.market.inner
    async with dying(inner.database, 1, is_after=True):
        await inner.payouts.runs.run(OPERATOR, RunRequest())
    await town.operator.send("/v1/accounts/acme/suspend", {"reason": "Fraud"})

    await town.follow_up(PAUSE)

    assert (await statuses(town.operator), town.sent_to(acme)) == (["failed"], [])
