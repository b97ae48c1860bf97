"""Servers that die, freeze or lose their database, at each point where they commit."""

import asyncio
import signal
from collections import Counter
from contextlib import asynccontextmanager, suppress

import httpx
import pytest

from tests.harness import (
    FAST_TIMERS,
    Market,
    attempts,
    capability,
    eventually,
    failure,
    ok,
    problem,
)
from tests.harness.instances import raw_instance

CHAIN = [
    {"id": "a", "capability": "text.extend"},
    {"id": "b", "capability": "text.extend", "depends_on": ["a"]},
    {"id": "c", "capability": "text.extend", "depends_on": ["b"]},
]
EXTEND = {"id": "text.extend", "outputs": ["text"], "timeout_seconds": 60}
GATE = 7


@pytest.fixture
async def market(deployment):
    return await deployment.start(**FAST_TIMERS)


@asynccontextmanager
async def pausing(sql, table, condition):
    """Stops the next commit that inserts such a row. Yields a wait for that backend's id."""
    await sql.execute(f"""
        SELECT pg_advisory_lock({GATE});
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_advisory_xact_lock_shared({GATE}); RETURN NEW; END';
        CREATE TRIGGER pause AFTER INSERT ON {table}
            FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION pause()
    """)
    waiting = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    yield lambda: eventually(lambda: sql.fetchval(waiting))
    await sql.execute(f"SELECT pg_advisory_unlock({GATE})")


def extend(call):
    return ok(text=call["input"]["text"] + ".")


async def order_and_lose_the_answer(customer):
    with suppress(httpx.TransportError):
        await customer.order(workflow=CHAIN, input={"text": "x"}, key="k")


@pytest.mark.parametrize(
    ("step", "lands"),
    [(0, True), (1, False), (3, True)],
    ids=["opening committed", "first result lost", "last result committed"],
)
async def test_a_server_killed_at_a_commit_loses_and_repeats_nothing(
    deployment, sql, seller, customer, step, lands
):
    agent = await seller.sell(extend, **EXTEND)
    doomed = await deployment.spawn(**FAST_TIMERS)
    point = ("charge_rows", f"NEW.id LIKE '%\\_{step}'") if step else ("task_rows", "true")

    async with pausing(sql, *point) as paused:
        ordering = asyncio.create_task(order_and_lose_the_answer(customer.at(doomed)))
        backend = await paused()
        doomed.process.kill()
        await ordering
        if not lands:
            await sql.execute("SELECT pg_terminate_backend($1, 5000)", backend)
    task = await customer.task(workflow=CHAIN, input={"text": "x"}, key="k")

    assert (task["status"], task["output"]) == ("completed", {"text": "x..."})
    assert (await customer.balance())["available"] == "0.700000"
    assert len((await customer.read("/v1/tasks"))["items"]) == 1
    calls = Counter(call["step_id"] for call in agent.calls)
    redone = [calls[each["id"]] - 1 for each in task["steps"]]
    assert redone == [int(number == step and not lands) for number in (1, 2, 3)]


async def test_a_frozen_server_loses_its_task_and_its_writes_are_refused(
    deployment, seller, customer
):
    frozen = await deployment.spawn(**FAST_TIMERS)

    def answer(_):
        if len(agent.calls) == 1:
            frozen.process.send_signal(signal.SIGSTOP)
        return ok(word_count=len(agent.calls))

    agent = await seller.sell(answer, effects=["counted"], timeout_seconds=60)
    ordering = asyncio.create_task(customer.at(frozen).task(key="k", wait=60))
    await eventually(lambda: agent.calls)

    adopted = await customer.task(key="k")
    frozen.process.send_signal(signal.SIGCONT)

    assert await ordering == adopted
    assert [outcome for _, outcome in attempts(adopted)] == ["interrupted", "verified"]
    assert (adopted["output"], adopted["charge"]["total"]) == ({"word_count": 2}, "0.100000")
    first, second = agent.calls
    assert (first["step_id"], first["timeout_seconds"]) == (
        second["step_id"],
        second["timeout_seconds"],
    )


async def test_a_server_killed_during_an_undo_does_not_ask_for_the_step_again(
    deployment, seller, rival, customer
):
    doomed = await deployment.spawn(**FAST_TIMERS)

    def answer(call):
        if "undoes" in call and doomed.process.returncode is None:
            doomed.process.kill()
        return ok(message="Undone.") if "undoes" in call else failure()

    undo = capability("text.forget", outputs=["message"])
    agent = await seller.sell(answer, undo, effects=["counted"], undo="text.forget", price="0.01")
    await rival.sell(ok(word_count=3), effects=["counted"])
    request = {"key": "k", "prefer": "cost", "trials": False}
    await customer.at(doomed).read("/v1/agents/rival/agent")
    with pytest.raises(httpx.TransportError):
        await customer.at(doomed).order(**request)
    await doomed.process.wait()

    task = await customer.task(**request)

    assert [outcome for _, outcome in attempts(task)] == ["error", "undone", "verified"]
    assert [call["capability"] for call in agent.calls] == [
        "text.count_words",
        *["text.forget"] * 2,
    ]


async def test_a_server_that_is_stopped_hands_its_tasks_over(deployment, seller, customer):
    leaving = await deployment.start(lease_seconds=600)
    asked = {"status": "input_required", "question": "Sure?"}
    await seller.sell(lambda call: ok(word_count=3) if "replies" in call else asked)
    task = await customer.at(leaving).task()

    await leaving.stop()

    path, wait = f"/v1/tasks/{task['id']}/reply", {"Prefer": "wait=30"}
    task = await customer.send(path, {"message": "Yes"}, headers=wait)
    assert [outcome for _, outcome in attempts(task)] == ["input_required", "verified"]


async def test_stopping_workers_close_together_and_finish_what_they_can(
    deployment, seller, customer
):
    leaving = await deployment.spawn("--workers", "2", drain_seconds=60)

    async def answer(_):
        leaving.process.send_signal(signal.SIGCONT)
        leaving.process.terminate()
        await eventually(is_closed)
        return ok(word_count=3)

    async def is_closed():
        return not await leaving.is_healthy()

    await seller.sell(answer, timeout_seconds=60)
    # While the first worker is frozen, a new connection can only be the second's.
    leaving.process.send_signal(signal.SIGSTOP)
    async with (second := Market(leaving.url, None)).http:
        assert attempts(await customer.at(second).task(wait=60)) == [("acme/agent", "verified")]
    assert await leaving.process.wait() == 0


async def test_a_new_server_takes_no_order_before_it_has_heard_the_agents(
    deployment, seller, customer
):
    async with raw_instance(seller) as instance:

        async def answer_from_afar(_):
            await asyncio.sleep(0.3)
            await instance.beat()

        await instance.client.subscribe(
            instance.credentials["roll_call_subject"], cb=answer_from_afar
        )
        await instance.client.flush()
        assert (await customer.at(await deployment.start()).order(wait=0)).status_code == 202


@pytest.mark.parametrize("table", ["task_rows", "charge_rows"])
async def test_a_commit_that_loses_its_connection_is_repeated(sql, seller, customer, table):
    agent = await seller.sell(ok(word_count=3))
    async with pausing(sql, table, "true") as paused:
        ordering = asyncio.create_task(customer.task())
        await sql.execute("SELECT pg_terminate_backend($1, 5000)", await paused())
    assert ((await ordering)["charge"]["total"], len(agent.calls)) == ("0.100000", 1)


async def test_one_bad_row_does_not_fail_its_batch(deployment, sql, market, seller, customer):
    deployment.is_sabotaged = True
    await seller.sell(ok(word_count=3), price="0.01")
    await sql.execute("ALTER TABLE task_rows ADD CHECK (idempotency_key <> 'bad')")
    async with pausing(sql, "task_rows", "NEW.idempotency_key = 'first'") as paused:
        orders = [asyncio.create_task(customer.order(key="first"))]
        await paused()
        orders += [asyncio.create_task(customer.order(key=key)) for key in ("a", "bad", "b", "c")]
        await customer.balance()

    answers = await asyncio.gather(*orders)

    assert [answer.status_code for answer in answers] == [201, 201, 500, 201, 201]
    assert problem(answers[2]) == (500, "internal_error")
    assert (await customer.balance())["available"] == "0.960000"
    assert (await market.audit())["ok"]


async def test_a_task_that_can_never_be_saved_is_given_up_and_frees_its_hold(
    deployment, sql, market, seller, customer
):
    deployment.is_sabotaged = True
    await seller.sell(ok(word_count=3))
    await sql.execute("ALTER TABLE attempt_rows ADD CHECK (false)")
    task = await customer.task(wait=60)
    assert (task["status"], task["error"]["code"], task["output"]) == (
        "failed",
        "internal_error",
        {},
    )
    assert (await customer.balance())["available"] == "1.000000"
    assert (await market.audit())["ok"]


async def test_orderly_handovers_do_not_use_a_task_up(deployment, sql):
    leaving = await deployment.start()
    seller, customer = await leaving.account("acme"), await leaving.account("alice", "1.00")
    asked = {"status": "input_required", "question": "Sure?"}
    await seller.sell(lambda call: ok(word_count=3) if "replies" in call else asked)
    task = await customer.task()
    await sql.execute("UPDATE tasks SET adoptions = 10")

    await leaving.stop()

    customer, path = customer.at(await deployment.start()), f"/v1/tasks/{task['id']}/reply"
    task = await customer.send(path, {"message": "Yes"}, headers={"Prefer": "wait=30"})
    assert task["status"] == "completed"
