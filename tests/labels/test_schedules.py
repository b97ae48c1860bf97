"""Schedules: their times, running once, pausing, and the keys that they run with."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest

from piecework import AsyncClient, Conflict
from piecework.server.schedules.cron import Cron
from piecework.server.schedules.orders import ScheduledOrders
from tests.cli.terminal import data, says
from tests.harness import eventually, ok, problem
from tests.harness.clocks import SetClock
from tests.harness.statements import move
from tests.harness.webhooks import listen

NOON = datetime(2031, 3, 10, 12, 0, 30, tzinfo=UTC)
HOUR = timedelta(hours=1)
COUNT = {"capability": "text.count_words", "input": {"text": "one two three"}}


def times(line, after, count, zone="Europe/Paris"):
    return list(islice(Cron(line).times_after(datetime.fromisoformat(after), zone), count))


@pytest.mark.parametrize(
    ("line", "after", "expected"),
    [
        ("30 2 * * *", "2031-03-29T12:00Z", ["30 01:00", "31 00:30"]),
        ("0,30 2,3 * * *", "2031-03-29T12:00Z", ["30 01:00", "30 01:30", "31 00:00"]),
        ("0 */2 * * *", "2031-03-29T22:00Z", ["29 23:00", "30 01:00", "30 02:00"]),
        ("30 2 * * *", "2031-10-25T12:00Z", ["26 00:30", "27 01:30"]),
        ("30 2 * * *", "2031-10-26T01:10Z", ["27 01:30"]),
        ("0 */2 * * *", "2031-10-25T21:00Z", ["25 22:00", "26 00:00", "26 03:00"]),
    ],
)
def test_a_time_that_the_clocks_skip_or_repeat_runs_once(line, after, expected):
    assert [f"{each:%d %H:%M}" for each in times(line, after, len(expected))] == expected


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Santiago"])
@pytest.mark.parametrize(("line", "minutes"), [("*/30 * * * *", 30), ("5 0-23 * * *", 60)])
def test_an_interval_keeps_its_pace_all_year(zone, line, minutes):
    year = times(line, "2031-01-01T00:00Z", 365 * 24 * 60 // minutes, zone)
    assert {later - earlier for earlier, later in pairwise(year)} == {timedelta(minutes=minutes)}


class Scene:
    """Two servers on one clock, a seller and a customer."""

    async def open(self, deployment):
        self.clock = SetClock(NOON)
        self.market = await deployment.start(self.clock, judge_budget_percent=0)
        self.servers = [self.market, await deployment.start(self.clock, judge_budget_percent=0)]
        self.seller = await self.market.account("acme")
        self.customer = await self.market.account("alice", "1.00")
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        await self.seller.sell(self.answer, timeout_seconds=3_000)
        return self

    async def answer(self, _):
        await self.may_answer.wait()
        return ok(word_count=3)

    async def schedule(self, party=None, amount="5", **terms):
        asked = {"name": "Count", "cron": "0 * * * *"} | (
            {} if "batch" in terms else {"task": COUNT}
        )
        budget = {"amount": amount, "period": "month"}
        made = await (party or self.customer).send(
            "/v1/schedules", asked | terms | {"budget": budget}
        )
        return f"/v1/schedules/{made['id']}"

    async def go(self, later=timedelta()):
        self.clock.set(self.clock.now() + later)
        await asyncio.gather(*(each.inner.scheduler.run_due() for each in self.servers * 2))

    async def runs(self, path, *statuses):
        """Waits for these statuses, the oldest first."""

        async def reached():
            self.clock.set(self.clock.now() + timedelta(seconds=2))
            await self.market.inner.scheduler.run_due()
            runs = (await self.customer.read(f"{path}/runs"))["items"][::-1]
            return tuple(run["status"] for run in runs) == statuses and runs

        return await eventually(reached)

    async def task_count(self):
        return len((await self.customer.read("/v1/tasks"))["items"])


@pytest.fixture
async def scene(deployment):
    return await Scene().open(deployment)


async def test_each_time_runs_once_and_nothing_piles_up(scene, monkeypatch):
    path, customer = await scene.schedule(), scene.customer
    shown = await customer.read(path)
    assert shown["next_times"][:2] == ["2031-03-10T13:00:00Z", "2031-03-10T14:00:00Z"]

    await scene.go(HOUR)
    (first,) = await scene.runs(path, "completed")
    assert (first["due_at"], first["charge"]) == ("2031-03-10T13:00:00Z", "0.100000")
    task = await customer.read(f"/v1/tasks/{first['task_id']}")
    assert task["metadata"] == {"piecework.schedule": shown["id"]}

    await scene.go(30 * HOUR)
    await scene.runs(path, "completed", "completed")
    assert (await customer.read(path))["next_times"][0] == "2031-03-11T20:00:00Z"

    # A server dies before it orders a run, and the next one dies just after ordering it.
    place, deaths = ScheduledOrders.place, ["after", "before"]

    async def dying(*order):
        if deaths[-1] == "after":
            await place(*order)
        deaths.pop()
        raise asyncio.CancelledError

    monkeypatch.setattr(ScheduledOrders, "place", dying)
    for later, left in ((HOUR, 1), (timedelta(minutes=1), 0)):
        await scene.go(later)
        await eventually(lambda left=left: len(deaths) == left)
    monkeypatch.setattr(ScheduledOrders, "place", place)
    await scene.go(timedelta(minutes=1))
    await scene.runs(path, *["completed"] * 3)
    assert await scene.task_count() == 3

    scene.may_answer.clear()
    await customer.request("PATCH", path, json={"cron": "25,50 * * * *"})
    scene.clock.set(datetime(2031, 3, 11, 20, 25, tzinfo=UTC))
    await scene.runs(path, *["completed"] * 3, "running")
    await scene.go(timedelta(minutes=25))
    assert problem(await customer.post(f"{path}/runs")) == (409, "conflict")
    scene.may_answer.set()
    await scene.runs(path, *["completed"] * 4, "skipped")
    assert (await customer.read(path))["budget"]["spent"] == "0.400000"


async def test_a_change_of_time_zone_neither_repeats_nor_loses_a_day(scene):
    customer, path = scene.customer, await scene.schedule(cron="0 9 * * *")

    async def next_after_moving(zone):
        await move(customer, zone)
        return (await customer.read(path))["next_times"][0]

    assert await next_after_moving("America/New_York") == "2031-03-10T09:00:00-04:00"
    await scene.go(HOUR)
    await scene.runs(path, "completed")
    assert await next_after_moving("America/Los_Angeles") == "2031-03-11T09:00:00-07:00"
    await scene.go(20 * HOUR)
    await move(customer, "Asia/Tokyo")
    await scene.runs(path, "completed", "completed")
    assert (await customer.read(path))["next_times"][0] == "2031-03-12T09:00:00+09:00"


async def test_it_is_paused_with_a_notice_when_money_or_its_work_runs_out(scene):
    customer = scene.customer
    sent = (await listen(customer, events=["schedule.paused"])).endpoint.requests
    path = await scene.schedule(amount="0.15")

    async def paused_for(count):
        await eventually(lambda: len(sent) == count)
        shown, told = await customer.read(path), json.loads(sent[-1][1])["data"]
        assert (shown["status"], shown["next_times"], shown["reason"]) == (
            *("paused", []),
            told["reason"],
        )
        return told["reason"]["code"]

    await scene.go(HOUR)
    await scene.runs(path, "completed")
    await scene.go(HOUR)
    assert await paused_for(1) == "budget_exceeded"
    await scene.go(5 * HOUR)
    await says(customer, f"schedules edit {path.split('/')[-1]} --budget 5")
    assert (await customer.send(f"{path}/resume"))["reason"] is None
    await scene.runs(path, "completed", "refused")

    debit = {"amount": "0.85", "reason": "Test"}
    await scene.market.operator.send("/v1/accounts/alice/debits", debit)
    await scene.go(HOUR)
    assert await paused_for(2) == "insufficient_funds"

    await customer.send(f"{path}/resume")
    await scene.seller.delete("/v1/agents/acme/agent")
    for count in (3, 4, 5):
        assert (await customer.read(path))["status"] == "active"
        await scene.go(HOUR)
        await scene.runs(path, "completed", *["refused"] * count)
    assert await paused_for(3) == "no_plan"


async def test_a_key_cannot_leave_its_budget_or_outlive_itself_through_a_schedule(scene):
    customer = scene.customer
    key = await customer.new_key(budget={"amount": "0.15", "period": "total"})
    owners, own = await scene.schedule(name="Owner's", cron="@yearly"), await scene.schedule(key)
    for method, path in (("PATCH", ""), ("DELETE", ""), ("POST", "/runs"), ("POST", "/resume")):
        answer = await key.request(method, owners + path, json={"task": COUNT})
        assert problem(answer) == (403, "forbidden")
    assert problem(await scene.seller.get(owners)) == (404, "not_found")

    edited = await customer.request("PATCH", own, json={"cron": "@daily"})
    assert edited.json()["key_id"] == key.key_id
    once = {"Idempotency-Key": "once"}
    assert len({(await key.send(f"{own}/runs", headers=once))["id"] for _ in range(2)}) == 1
    await scene.runs(own, "completed")
    refused = await customer.send(f"{own}/runs")
    assert "this key's budget" in refused["error"]["detail"]

    await customer.send(f"{own}/resume")
    await customer.delete(f"/v1/keys/{key.key_id}")
    await scene.market.inner.scheduler.pause_revoked()
    assert (await customer.read(own))["reason"]["code"] == "unauthenticated"
    assert (await customer.send(f"{own}/resume"))["key_id"] != key.key_id
    await scene.go(24 * HOUR)
    await scene.runs(own, "completed", "refused", "completed")


async def test_a_scheduled_batch_runs_its_file_within_the_schedules_budget(scene, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("text\none\ntwo\nthree\n")
    line = f"schedules create rows @hourly text.count_words --batch {rows} --max-price 1"
    made = await data(scene.customer, f"{line} --budget 0.45")
    path = f"/v1/schedules/{made['id']}"
    assert (await scene.customer.read("/v1/batches"))["items"] == []

    await scene.go(HOUR)
    await scene.runs(path, "completed")
    await scene.go(HOUR)
    runs = await scene.runs(path, "completed", "paused")
    assert [run["charge"] for run in runs] == ["0.300000", "0.100000"]
    assert (await scene.customer.read(path))["reason"]["code"] == "budget_exceeded"


async def test_a_mistake_is_refused_at_once_and_the_client_manages_the_rest(
    market, seller, customer
):
    await seller.sell(ok(word_count=3))
    good = {
        "name": "A",
        "cron": "@daily",
        "budget": {"amount": "1", "period": "day"},
        "task": COUNT,
    }
    mistakes = {
        "Bad minute": {"cron": "61 * * * *"},
        "5 fields": {"cron": "* * * * * *"},
        "no day that will come": {"cron": "0 0 */31 2 MON#5"},
        "budget": {"budget": None},
        "either task or batch": {"task": None},
        "text.cuont_words": {"task": COUNT | {"capability": "text.cuont_words"}},
        "needs max_price": {"task": None, "batch": COUNT | {"rows": [{"text": "a"}]}},
        "only once": {"task": {"quote": "quote_1"}},
    }
    for cause, change in mistakes.items():
        answer = await customer.post("/v1/schedules", good | change)
        assert (answer.is_client_error, cause in answer.json()["detail"]) == (True, True), (
            answer.text
        )

    async with AsyncClient(market.url, customer.key) as client:
        made = await client.create_schedule("A", "@yearly", budget="1", period="day", task=COUNT)
        with pytest.raises(Conflict, match=made.id):
            await client.create_schedule("A", "@yearly", budget="1", task=COUNT)
        assert (await client.pause_schedule(made.id)).status == "paused"
        edited = await client.edit_schedule(made.id, cron="0 9 1 1 *", budget="2")
        assert (edited.status, edited.budget.period, edited.task) == ("paused", "day", made.task)
        run = await client.run_schedule(made.id)
        assert (await client.wait(run.task_id)).output == {"word_count": 3}
        assert [each.id async for each in client.schedule_runs(made.id)] == [run.id]
        assert [each async for each in client.budgets()] == []
        await client.delete_schedule(made.id)
        assert [each async for each in client.schedules()] == []
