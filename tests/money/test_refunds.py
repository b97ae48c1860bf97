"""Refunds of tasks, and contests."""

import asyncio
from datetime import timedelta

from tests.harness import eventually, failure, never, ok, problem
from tests.harness.clocks import SkippingClock
from tests.harness.webhooks import listen


async def refund(party, task, key=None, **request):
    headers = {"Idempotency-Key": key} if key else {}
    body = {"reason": "For a test", **request}
    return await party.post(f"/v1/tasks/{task['id']}/refunds", body, headers=headers)


async def test_case_9_cents_do_not_drift(market, seller):
    customer = await market.account("alice", "11")
    await seller.sell(ok(word_count=3), price="0.010001")
    each = {"capability": "text.count_words", "for_each": "input.texts", "bind": {"text": "item"}}
    for count in (*[100] * 9, 99):
        await customer.task(workflow=[each], input={"texts": ["a"] * count})
    task = await customer.task()

    async def books():
        return (await market.audit())["platform"], (await seller.balance())["earnings"]

    assert await books() == ("1.500000", "8.501000")
    for amount in ("0.003334", "0.003334", "0.003333"):
        assert (await refund(market.operator, task, amount=amount)).status_code == 201
    assert await books() == ("1.498500", "8.492499")
    assert problem(await refund(market.operator, task, amount="0.000001")) == (409, "conflict")
    assert (await customer.wait_for(task))["charge"]["refunded"] == "0.010001"


async def test_a_refund_is_shared_among_the_steps_and_happens_once(market, seller, rival, customer):
    operator, listener = market.operator, await listen(customer, events=["task.refunded"])
    await seller.sell(ok(word_count=3))
    last = {"id": "text.last", "inputs": ["word_count"], "outputs": ["summary"], "price": "0.30"}
    await rival.sell(ok(summary="Three."), **last)
    steps = [{"id": "a", "capability": "text.count_words"}, {"id": "b", "capability": "text.last"}]
    task = await customer.task(workflow=steps)

    repeats = await asyncio.gather(*(refund(operator, task, "k", amount="0.04") for _ in range(5)))

    made = repeats[0].json()
    assert all(answer.json() == made for answer in repeats)
    assert [(s["seller"], s["platform"]) for s in made["steps"]] == [
        ("0.008500", "0.001500"),
        ("0.025500", "0.004500"),
    ]
    assert [notice["data"] for notice in await listener.notices(1)] == [made]
    assert problem(await refund(operator, task, "k", amount="0.05"))[1] == "idempotency_conflict"
    assert (await refund(operator, task, step="a")).json()["amount"] == "0.090000"
    assert problem(await refund(operator, task, step="c")) == (404, "not_found")
    assert problem(await refund(operator, task, amount="0")) == (400, "invalid_request")
    for party in (customer, rival):
        assert problem(await refund(party, task)) == (403, "forbidden")

    rivals = await asyncio.gather(*(refund(operator, task, amount="0.10") for _ in range(5)))
    assert sorted(answer.status_code for answer in rivals) == [201, 201, 409, 409, 409]
    assert (await customer.balance())["available"] == "0.930000"
    assert (await customer.wait_for(task))["charge"]["refunded"] == "0.330000"


async def test_a_customer_contests_and_the_operator_decides(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "1")
    operator, endpoint = market.operator, await seller.sell(ok(word_count=3))
    heard = await listen(operator, events=["contest.opened"])
    first, second, old = [await customer.task() for _ in range(3)]

    async def contest(task, party=customer):
        return await party.post(f"/v1/tasks/{task['id']}/contest", {"reason": "It counted 3."})

    upheld, rejected = [(await contest(task)).json() for task in (first, second)]
    assert {notice["data"]["task_id"] for notice in await heard.notices(2)} == {
        first["id"],
        second["id"],
    }
    assert problem(await contest(first)) == (409, "conflict")
    for party in (seller, operator):
        assert problem(await contest(old, party)) == (404, "not_found")
    assert (await seller.read("/v1/contests"))["items"] == []

    half, path = {"reason": "Half", "amount": "0.05"}, f"/v1/contests/{upheld['id']}/uphold"
    assert problem(await customer.post(path, half)) == (403, "forbidden")
    assert problem(await operator.post(path, half | {"amount": "0.11"})) == (409, "conflict")
    clicks = await asyncio.gather(operator.post(path, half), operator.post(path, half))
    assert sorted(click.status_code for click in clicks) == [200, 409]
    await operator.send(f"/v1/contests/{rejected['id']}/reject", {"reason": "It is right."})
    decided = (await customer.read("/v1/contests"))["items"]
    assert {(c["status"], c["refunded"], c["decision"]) for c in decided} == {
        ("rejected", "0.000000", "It is right."),
        ("upheld", "0.050000", "Half"),
    }
    assert (await operator.read("/v1/contests?status=open"))["items"] == []
    assert (await customer.balance())["available"] == "0.750000"

    endpoint.answer = failure("invalid_input")
    assert "nothing to dispute" in (await contest(await customer.task())).text
    endpoint.answer = never
    running = await customer.task(wait=0)
    await eventually(lambda: len(endpoint.calls) == 5)
    assert "still running" in (await refund(operator, running)).text
    await customer.send(f"/v1/tasks/{running['id']}/cancel")
    clock.seconds += timedelta(days=15).total_seconds()
    assert "14 days" in (await contest(old)).text
