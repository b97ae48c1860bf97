"""An agent's side of the NATS protocol: repeats, refusals, deadlines, renewals and draining."""

import asyncio
import threading
from contextlib import ExitStack

import pytest

from piecework import Agent, Unauthenticated
from tests.harness import eventually
from tests.sdk.stage import nats_server

PATIENCE_SECONDS = 30


class Worker:
    """An agent whose handler waits for `release`, and says which run gave its result."""

    def __init__(self, *, held=False, threaded=False, **terms):
        self.agent = Agent("worker", version="1.0.0", description="Works.")
        self.runs, self.cancelled = [], []
        self.release = threading.Event() if threaded else asyncio.Event()
        if not held:
            self.release.set()
        handler = self.work_in_thread if threaded else self.work
        self.agent.capability("text.work", outputs=["summary"], price="0", **terms)(handler)

    async def work(self, text: str):
        """Works."""
        self.runs.append(text)
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled.append(text)
            await self.tidy()
            raise
        if text == "fail":
            raise ValueError
        return {"summary": f"run {len(self.runs)}"}

    def work_in_thread(self, text: str):
        """Works."""
        self.runs.append(text)
        self.release.wait(PATIENCE_SECONDS)
        return {"summary": f"run {len(self.runs)}"}

    async def tidy(self):
        pass

    def on(self, stage, **options):
        return self.agent.serving(stage.url, "key", **options)


def run(number):
    return {"status": "ok", "data": {"summary": f"run {number}"}}


def is_busy(result):
    return result["code"] == "busy" and result["retryable"] and result["nothing_done"]


async def test_heartbeats_come_at_once_on_a_roll_call_and_on_a_timer(stage):
    worker = Worker(held=True)
    async with worker.on(stage):
        assert stage.heartbeats == [{"capacity": 100, "running": []}]
        await stage.assign("a")
        await eventually(lambda: worker.runs)
        assert await stage.roll_call() == {"capacity": 100, "running": ["a"]}
        await stage.cancel("a")
    stage.heartbeat_seconds = 0.01
    async with worker.on(stage):
        await eventually(lambda: len(stage.heartbeats) > 10)


async def test_a_result_is_repeated_until_it_is_acknowledged(stage):
    async with Worker().on(stage):
        await stage.ask("heard")
        await stage.assign("unheard")
        assert await stage.result("unheard", 2) == run(2)
        await stage.acknowledge("unheard")
    assert stage.results["heard"] == [run(1)]


async def test_an_attempt_that_arrives_again_never_runs_twice(stage):
    worker = Worker(held=True)
    async with worker.on(stage):
        await stage.assign("a")
        await stage.assign("a")
        await stage.roll_call()
        worker.release.set()
        await stage.result("a")
        await stage.assign("a")
        assert await stage.result("a", 2) == run(1)
        await stage.acknowledge("a")
        await stage.roll_call()
        await stage.assign("a")
        assert await stage.ask("b") == run(2)


async def test_a_new_attempt_joins_its_running_step_and_outlives_the_old_one(stage):
    worker = Worker(held=True)
    async with worker.on(stage, capacity=1):
        await stage.assign("old", step="s")
        await stage.assign("new", step="s")
        await stage.roll_call()
        await stage.cancel("old")
        assert (await stage.roll_call())["running"] == ["new"]
        worker.release.set()
        assert await stage.result("new") == run(1)
        await stage.acknowledge("new")
    assert "old" not in stage.results


@pytest.mark.parametrize(("effects", "last_run"), [([], 2), (["order_placed"], 1)])
async def test_a_success_is_kept_until_acknowledged_and_longer_with_effects(
    stage, effects, last_run
):
    async with Worker(effects=effects).on(stage):
        await stage.assign("first", step="s")
        await stage.result("first")
        assert await stage.ask("second", step="s") == run(1)
        await stage.acknowledge("first")
        await stage.roll_call()
        assert await stage.ask("third", step="s") == run(last_run)


async def test_a_failure_is_not_remembered_across_attempts(stage):
    async with Worker().on(stage):
        await stage.assign("first", "fail", step="s")
        assert (await stage.result("first"))["status"] == "error"
        assert await stage.ask("second", step="s") == run(2)
        await stage.acknowledge("first")


async def test_a_hundred_calls_run_at_once_and_the_next_is_refused_until_there_is_room(stage):
    worker = Worker(held=True)
    attempts = [f"a{number}" for number in range(100)]
    async with worker.on(stage):
        for attempt in attempts:
            await stage.assign(attempt)
        await stage.assign("extra")
        assert is_busy(await stage.result("extra"))
        assert len(worker.runs) == 100
        worker.release.set()
        assert [await stage.result(attempt) for attempt in attempts] == [run(100)] * 100
        await stage.assign("extra")
        assert await stage.result("extra", 2) == run(101)
        await stage.acknowledge("extra", *attempts)


async def test_a_cancel_or_the_deadline_stops_the_handler_and_nothing_is_sent(stage):
    worker = Worker(held=True)
    async with worker.on(stage):
        await stage.assign("late", "late", seconds=0.05)
        await stage.assign("unwanted", "unwanted")
        await eventually(lambda: worker.cancelled == ["late"])
        await stage.cancel("unwanted")
        await eventually(lambda: worker.cancelled == ["late", "unwanted"])
        assert await stage.roll_call() == {"capacity": 100, "running": []}
    assert stage.results == {}


async def test_an_attempt_that_joins_a_handler_being_cancelled_gets_a_fresh_run(stage):
    worker, tidied = Worker(held=True), asyncio.Event()
    worker.tidy = tidied.wait
    async with worker.on(stage):
        await stage.assign("old", step="s", seconds=0.01)
        await eventually(lambda: worker.cancelled)
        await stage.assign("new", step="s")
        await stage.roll_call()
        worker.release.set()
        tidied.set()
        assert await stage.result("new") == run(2)
        await stage.acknowledge("new")


async def test_a_thread_that_cannot_be_stopped_keeps_its_place_and_can_be_joined(stage):
    worker = Worker(held=True, threaded=True)
    async with worker.on(stage, capacity=1):
        await stage.assign("old", step="s")
        await eventually(lambda: worker.runs)
        await stage.cancel("old")
        assert await stage.roll_call() == {"capacity": 0, "running": []}
        assert is_busy(await stage.ask("other"))
        await stage.assign("new", step="s")
        assert await stage.roll_call() == {"capacity": 1, "running": ["new"]}
        worker.release.set()
        assert await stage.result("new") == run(1)
        await stage.acknowledge("new")


async def test_draining_refuses_new_work_and_finishes_the_rest(stage):
    worker, stop = Worker(held=True), asyncio.Event()
    served = asyncio.create_task(worker.agent.serve(stage.url, "key", stop=stop))
    await eventually(lambda: stage.heartbeats)
    await stage.assign("begun")
    await eventually(lambda: worker.runs)
    stop.set()
    await eventually(lambda: stage.heartbeats[-1] == {"capacity": 0, "running": ["begun"]})
    assert is_busy(await stage.ask("late"))
    worker.release.set()
    assert await stage.result("begun") == run(1)
    await stage.acknowledge("begun")
    await served


async def test_cancelling_the_agent_hands_its_work_back(stage):
    worker = Worker(held=True)
    served = asyncio.create_task(worker.agent.serve(stage.url, "key"))
    await eventually(lambda: stage.heartbeats)
    await stage.assign("a")
    await eventually(lambda: worker.runs)
    served.cancel()
    with pytest.raises(asyncio.CancelledError):
        await served
    result = await stage.result("a")
    assert (result["code"], result["retryable"]) == ("stopped", True)
    assert "nothing_done" not in result
    assert worker.cancelled


async def test_renewals_neither_lose_nor_repeat_work(stage):
    stage.lifetime_seconds = 0.05
    worker, calls = Worker(), 0
    async with worker.on(stage):
        while len(stage.credential_requests) < 15:
            calls += 1
            assert await stage.ask(f"a{calls}") == run(calls)
    first, *renewals = stage.credential_requests
    assert first["instance"] is None
    assert {renewal["instance"] for renewal in renewals} == {"instance_1"}


async def test_work_survives_a_move_of_nats_to_another_port(stage, stage_nats, tmp_path):
    worker = Worker(held=True)
    with ExitStack() as first_server:
        await stage.use(first_server.enter_context(nats_server(tmp_path)))
        async with worker.on(stage):
            await stage.assign("a")
            await eventually(lambda: worker.runs)
            await stage.use(stage_nats)
            first_server.close()
            worker.release.set()
            assert await stage.result("a") == run(1)
            await stage.acknowledge("a")
            assert await stage.ask("b") == run(2)


async def test_a_revoked_key_ends_the_agent(stage):
    stage.lifetime_seconds = 0.1
    served = asyncio.create_task(Worker().agent.serve(stage.url, "key"))
    await eventually(lambda: stage.heartbeats)
    stage.revoked = True
    with pytest.raises(Unauthenticated, match=r"acme/worker can no longer be served\. .* revoked"):
        await served


async def test_serving_an_old_version_warns(stage, caplog):
    stage.current_version = "2.0.0"
    async with Worker().on(stage):
        assert "acme/worker 1.0.0, but the current version is 2.0.0" in caplog.text


async def test_messages_that_it_does_not_understand_do_not_stop_it(stage):
    async with Worker().on(stage):
        await stage.nats.publish(f"{stage.prefix}.to.work", b"{")
        await stage.nats.publish(f"{stage.prefix}.to.control", b'{"type": "novelty"}')
        assert (await stage.ask("a", capability="text.other"))["code"] == "unknown_capability"
        assert await stage.ask("b") == run(1)
