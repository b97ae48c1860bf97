"""HTTP agents that answer 202, and post their results later."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from piecework.server.db.compression import decompress
from piecework_schemas import limits
from tests.harness import (
    FAST_TIMERS,
    attempts,
    capability,
    eventually,
    failure,
    manifest,
    ok,
    problem,
)
from tests.harness.clocks import SetClock
from tests.harness.markets import Party
from tests.harness.refusals import refusal

A_DAY = {"price": {"base": "1", "per_second": "0.001"}, "timeout_seconds": 86_400}


@pytest.fixture
def clock():
    return SetClock(datetime.now(UTC))


@pytest.fixture
async def market(deployment, clock):
    return await deployment.start(clock, **FAST_TIMERS)


@pytest.fixture
async def customer(market):
    return await market.account("alice", credit="200")


def later(_):
    return web.json_response({"job": 7}, status=202)


def post(market, call, body=None, token=None, **options):
    sender = Party(market, None, token or call["result_token"])
    return sender.post(f"/v1/attempts/{call['attempt_id']}/result", body, **options)


async def deferred(sql, agent, count=1):
    """The agent's last call, once its 202 is on record."""

    async def is_recorded():
        if len(agent.calls) < count:
            return False
        states = await sql.fetch("SELECT state FROM tasks")
        return any(b"result_due" in decompress(state) for (state,) in states)

    await eventually(is_recorded)
    return agent.calls[-1]


def skip(clock, **time):
    clock.set(clock.now() + timedelta(**time))


async def test_a_result_is_posted_hours_later_across_a_restart(
    deployment, sql, clock, market, seller, customer
):
    agent = await seller.sell(later, **A_DAY)
    task = await customer.task(wait=0)
    call = await deferred(sql, agent)
    assert call["result_url"] == f"{market.url}/v1/attempts/{call['attempt_id']}/result"
    assert (task["ceiling"], (await customer.balance())["held"]) == ("87.370000", "87.370000")

    await market.stop()
    skip(clock, hours=20)
    owner, other = [await deployment.start(clock, **FAST_TIMERS) for _ in range(2)]
    customer, result = customer.at(owner), ok(word_count=3) | {"seconds": 36_030}
    wrong = await post(other, call, {"status": "ok"})
    oversized = await post(other, call, content=b" " * (limits.RESULT_BYTES + 1))
    assert '"data" is required' in refusal(wrong, 400)
    assert "at most" in refusal(oversized, 413)
    refusal(await post(other, call, result, token=seller.key), 403)
    refusal(
        await post(other, call, result, token=call["result_token"].replace("_", "_AAAA", 1)), 401
    )
    refusal(await post(other, call | {"attempt_id": "attempt_0"}, result), 403)
    assert (await post(other, call, result)).status_code == 204

    task = await customer.wait_for(task)
    assert (attempts(task), len(agent.calls)) == ([("acme/agent", "verified")], 1)
    assert (task["output"], task["charge"]["total"]) == ({"word_count": 3}, "37.000000")
    assert (await post(owner, call, result)).status_code == 204
    assert problem(await post(owner, call, ok(word_count=4))) == (409, "conflict")
    assert (await customer.balance())["available"] == "163.000000"
    await eventually(lambda: sql.fetchval("SELECT bool_and(body IS NULL) FROM posted_results"))


async def test_a_post_that_had_to_wait_for_a_restart_is_not_billed_for_it(
    deployment, sql, clock, market, seller, customer
):
    accepted = web.Response(status=202, content_type="application/x-ndjson")
    agent = await seller.sell(lambda _: accepted, **A_DAY)
    task = await customer.task(wait=0)
    call = await deferred(sql, agent)
    skip(clock, hours=1)
    await market.stop()
    skip(clock, hours=10)
    market = await deployment.start(clock, **FAST_TIMERS)
    # The clock ran on during the start, which takes seconds on a busy machine.
    clock.set(market.inner.long_work._started_at + timedelta(seconds=0.5))

    await post(market, call, ok(word_count=3))

    assert 3600 <= (await customer.at(market).wait_for(task))["steps"][0]["seconds"] < 3700


async def test_a_result_may_overtake_its_202(market, seller, customer):
    async def post_first(call):
        assert (await post(market, call, ok(word_count=3))).status_code == 204
        return web.Response(status=202)

    await seller.sell(post_first)
    assert (await customer.task())["output"] == {"word_count": 3}


async def test_a_result_for_an_attempt_that_a_restart_interrupted_is_not_lost(
    deployment, clock, market, seller, customer
):
    agent = await seller.sell(lambda call: later(call) if agent.calls[1:] else asyncio.Future())
    task = await customer.task(wait=0)
    await eventually(lambda: agent.calls)

    await market.stop()
    restarted = await deployment.start(clock, **FAST_TIMERS)
    await eventually(lambda: agent.calls[1:])
    assert (await post(restarted, agent.calls[0], ok(word_count=3))).status_code == 204

    assert (await customer.at(restarted).wait_for(task))["output"] == {"word_count": 3}


async def test_a_step_with_no_result_in_time_is_undone_and_falls_back(
    sql, clock, market, seller, rival, customer
):
    undo = capability("text.forget", outputs=["message"])
    agent = await seller.sell(
        lambda call: ok(message="Undone.") if "undoes" in call else later(call),
        undo,
        effects=["counted"],
        undo="text.forget",
        price="0.01",
        timeout_seconds=86_400,
    )
    await rival.sell(ok(word_count=3), effects=["counted"])
    task = await customer.task(wait=0, prefer="cost", trials=False)
    call = await deferred(sql, agent)

    skip(clock, days=1)

    task = await customer.wait_for(task)
    assert [outcome for _, outcome in attempts(task)] == ["timeout", "undone", "verified"]
    assert task["charge"]["total"] == "0.100000"
    late = await post(market, call, ok(word_count=3))
    assert (problem(late), "timeout" in late.text) == ((409, "attempt_ended"), True)


async def test_progress_reaches_the_customer_and_tells_the_agent_of_a_cancellation(
    deployment, sql, clock, seller, customer
):
    agent, other = await seller.sell(later, **A_DAY), await deployment.start(clock)
    task = await customer.task(wait=0.01)
    call, progress = await deferred(sql, agent), {"status": "progress", "message": "Page 2 of 9"}

    assert (await post(other, call, progress)).status_code == 204
    keyed = {"Authorization": f"Bearer {customer.key}"}
    async with other.http.stream("GET", f"/v1/tasks/{task['id']}/events", headers=keyed) as events:
        assert await anext(line async for line in events.aiter_lines() if "Page 2 of 9" in line)

    skip(clock, seconds=1_030)
    task = await customer.send(f"/v1/tasks/{task['id']}/cancel")
    assert (task["status"], 2 <= float(task["charge"]["total"]) < 2.1) == ("cancelled", True)
    assert (await customer.balance())["held"] == "0.000000"
    assert problem(await post(other, call, progress)) == (409, "attempt_ended")


async def test_a_posted_question_or_error_counts_like_an_answered_one(
    sql, market, seller, customer
):
    agent = await seller.sell(later)
    task = await customer.task(wait=0)
    await post(
        market, await deferred(sql, agent), {"status": "input_required", "question": "Sure?"}
    )
    assert (await customer.wait_for(task))["status"] == "input_required"

    await customer.send(f"/v1/tasks/{task['id']}/reply", {"message": "Yes"})
    await post(market, await deferred(sql, agent, 2), failure())

    task = await customer.wait_for(task)
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000")


async def test_only_an_http_agent_may_take_over_an_hour(seller):
    refused = await seller.post("/v1/agents", manifest(capability(timeout_seconds=3_601)))
    assert "Only an HTTP agent" in refusal(refused, 422)
