"""One call from request to receipt, and money rules 1 to 5."""

import asyncio
import gc
from decimal import Decimal

import pytest
from standardwebhooks import Webhook

from piecework.server.tasks.live import LiveTask
from tests.harness import eventually, failure, never, ok
from tests.harness.clocks import SkippingClock

METERED = {"base": "0.10", "per_second": "0.002", "per_tool_call": "0.005"}


async def test_a_verified_result_is_delivered_and_split(market, seller, customer):
    await seller.sell(ok(word_count=3, secret="not declared"))

    response = await customer.order()

    task = response.json()
    assert (response.status_code, task["status"], task["error"]) == (201, "completed", None)
    assert task["output"] == {"word_count": 3}
    assert task["charge"] == {"total": "0.100000", "compensation": "0.000000"}
    [step] = task["steps"]
    assert (step["capability"], step["agent"]) == ("text.count_words", "acme/agent")
    assert [(a["agent"], a["outcome"]) for a in step["attempts"]] == [("acme/agent", "verified")]
    assert await customer.read(response.headers["Location"]) == task
    assert await customer.balance() == {
        "currency": "USD",
        "available": "0.900000",
        "held": "0.000000",
        "earnings": "0.000000",
    }
    assert (await seller.balance())["earnings"] == "0.085000"
    assert (await market.audit())["platform"] == "0.015000"


async def test_a_finished_task_is_freed_without_the_garbage_collector(seller, customer):
    """Collecting a reference cycle through each task would take an eighth of the CPU."""
    await seller.sell(ok(word_count=3))
    gc.disable()
    try:
        id = (await customer.order()).json()["id"]

        await eventually(
            lambda: not any(type(o) is LiveTask and o.id == id for o in gc.get_objects())
        )
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("seconds", "calls", "data", "charge", "platform", "developer"),
    [
        (30.000, 10, {"word_count": 3}, "0.100000", "0.015000", "0.085000"),
        (30.001, 11, {"word_count": 3}, "0.107000", "0.016050", "0.090950"),
        (45.2, 14, {"word_count": 3}, "0.152000", "0.022800", "0.129200"),
        (5, 500, {"word_count": 3}, "0.300000", "0.045000", "0.255000"),
        (5, 10**30, {"word_count": 3}, "0.300000", "0.045000", "0.255000"),
        (45.2, 14, {"word_count": -1}, "0.000000", "0.000000", "0.000000"),
    ],
)
async def test_the_price_table(deployment, seconds, calls, data, charge, platform, developer):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")

    def work(_):
        clock.seconds += seconds
        return ok(tool_calls=calls, **data)

    await seller.sell(work, price=METERED)
    task = await customer.task()

    assert (task["ceiling"], task["charge"]["total"]) == ("0.480000", charge)
    assert (await market.audit())["platform"] == platform
    assert (await seller.balance())["earnings"] == developer


async def test_only_the_verified_attempt_is_timed(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    answers = iter([(100, failure(retryable=True)), (31, ok(word_count=3))])

    def work(_):
        seconds, answer = next(answers)
        clock.seconds += seconds
        return answer

    agent = await seller.sell(work, price=METERED)
    [step] = (await customer.task(wait=300))["steps"]

    assert (step["seconds"], step["charge"]["overage"]) == (31, "0.002000")
    assert [call["step_id"] for call in agent.calls] == [step["id"]] * 2
    assert [call["attempt_id"] for call in agent.calls] == [a["id"] for a in step["attempts"]]


async def test_the_odd_micro_unit_goes_to_the_developer(market, seller, customer):
    await seller.sell(ok(word_count=3), price="0.000013")
    await customer.task()
    assert (await market.audit())["platform"] == "0.000001"
    assert (await seller.balance())["earnings"] == "0.000012"


async def test_the_take_is_the_operators_setting(deployment):
    market = await deployment.start(take_percent=Decimal(20))
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    await seller.sell(ok(word_count=3))
    await customer.task()
    assert (await seller.balance())["earnings"] == "0.080000"


async def test_the_ceiling_is_held_while_the_agent_works(seller, customer):
    finish = asyncio.Event()

    async def work(_):
        await finish.wait()
        return ok(word_count=3)

    agent = await seller.sell(work, price=METERED)
    response = await customer.order(wait=0)
    await eventually(lambda: agent.calls)

    assert (response.status_code, response.json()["status"]) == (202, "pending")
    balance = await customer.balance()
    assert (balance["available"], balance["held"]) == ("0.520000", "0.480000")
    await eventually(lambda: _has_status(customer, response, "executing"))
    finish.set()
    assert (await customer.wait_for(response.json()))["status"] == "completed"
    balance = await customer.balance()
    assert (balance["available"], balance["held"]) == ("0.900000", "0.000000")


async def _has_status(customer, response, status):
    return (await customer.read(response.headers["Location"]))["status"] == status


async def test_a_wait_that_runs_out_answers_202(seller, customer):
    await seller.sell(never)
    response = await customer.order(wait=0.1)
    assert response.status_code == 202
    assert response.headers["Location"] == f"/v1/tasks/{response.json()['id']}"


async def test_calls_are_signed_with_the_listings_own_secret(seller, rival, customer):
    agent = await seller.sell(ok(word_count=3))
    other = await rival.sell(ok(word_count=3))
    task = await customer.task(agent="acme/agent")

    [(headers, body)] = agent.requests
    call = Webhook(agent.listing["signing_secret"]).verify(body, headers)
    assert call["input"] == {"text": "one two three"}
    assert (call["task_id"], call["max_tool_calls"]) == (task["id"], 10)
    assert call["deadline"].endswith("Z")
    assert agent.listing["signing_secret"] != other.listing["signing_secret"]


async def test_a_mapping_translates_both_ways(seller, customer):
    mapping = {"text": "document.body", "word_count": "stats[0].words"}
    agent = await seller.sell(ok(stats=[{"words": 3}]), mapping=mapping)
    assert (await customer.task())["output"] == {"word_count": 3}
    assert agent.calls[0]["input"] == {"document": {"body": "one two three"}}


async def test_any_text_survives_the_round_trip(seller, customer):
    text = "nul \0, quote ' \", 好, 🙂, \\u0000, $1 %s\r\n"
    await seller.sell(lambda call: ok(summary=call["input"]["text"]), outputs=["summary"])
    task = await customer.task(input={"text": text}, wait=0)
    assert (await customer.wait_for(task))["output"] == {"summary": text}
