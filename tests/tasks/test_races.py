"""Many requests at once, over two server processes."""

import asyncio
from collections import Counter

from tests.harness import capability, ok, problem


async def test_parallel_calls_cannot_overrun_a_balance(deployment, seller, customer):
    agent = await seller.sell(ok(word_count=3))
    servers = [customer, customer.at(await deployment.spawn())]

    answers = await asyncio.gather(*(servers[n % 2].order() for n in range(50)))

    assert Counter(answer.status_code for answer in answers) == {201: 10, 402: 40}
    assert len(agent.calls) == 10
    balance = await customer.balance()
    assert (balance["available"], balance["held"]) == ("0.000000", "0.000000")


async def test_a_retry_never_pays_twice(deployment, market, seller, customer):
    agent = await seller.sell(ok(word_count=3), price="1.00")
    servers = [customer, customer.at(await deployment.start())]

    answers = await asyncio.gather(*(servers[n % 2].order(key="once") for n in range(20)))

    assert {answer.status_code for answer in answers} == {201}
    assert len({answer.text for answer in answers}) == 1
    assert (len(agent.calls), (await customer.balance())["available"]) == (1, "0.000000")

    other_body = await customer.order(key="once", input={"text": "another"})
    assert problem(other_body) == (409, "idempotency_conflict")
    bob = await market.account("bob", credit="1.00")
    assert (await bob.task(key="once"))["id"] != answers[0].json()["id"]


async def test_a_replay_gets_its_task_though_it_could_not_be_accepted_now(seller, customer):
    await seller.sell(ok(word_count=3))
    first = await customer.task(key="k", input={"text": "a", "summary": "b"})
    await seller.send("/v1/agents/acme/agent/pause")
    assert await customer.task(key="k", input={"summary": "b", "text": "a"}) == first


async def test_a_refused_request_does_not_use_up_its_key(market, seller):
    await seller.sell(ok(word_count=3))
    bob = await market.account("bob")
    assert problem(await bob.order(key="k")) == (402, "insufficient_funds")
    await market.operator.send("/v1/accounts/bob/credits", {"amount": "1", "reason": "Top-up"})
    assert (await bob.task(key="k"))["status"] == "completed"


async def test_settlements_in_opposite_orders_all_post_once(deployment, market, seller, rival):
    text = {"inputs": ["text"], "outputs": ["text"], "price": "0.01"}
    await seller.sell(ok(text="a"), id="text.a", **text)
    await rival.sell(ok(text="b"), id="text.b", **text)
    second = await deployment.start()
    for name in ("acme", "rival"):
        await market.operator.send(
            f"/v1/accounts/{name}/credits", {"amount": "2", "reason": "Buys"}
        )

    def order(number):
        first, then = ("text.a", "text.b") if number % 2 else ("text.b", "text.a")
        steps = [{"id": "one", "capability": first}, {"capability": then, "depends_on": ["one"]}]
        buyer = (seller, rival)[number // 2 % 2]
        return buyer.at((market, second)[number // 4 % 2]).task(workflow=steps, wait=120)

    tasks = await asyncio.gather(*map(order, range(200)))

    assert {(task["status"], task["charge"]["total"]) for task in tasks} == {
        ("completed", "0.020000")
    }
    for party in (seller, rival):
        balance = await party.balance()
        assert (balance["available"], balance["earnings"]) == ("0.000000", "1.700000")
    assert (await market.audit())["platform"] == "0.600000"


async def test_a_quote_accepted_many_times_at_once_runs_once(deployment, seller, customer):
    agent = await seller.sell(ok(word_count=3))
    servers = [customer, customer.at(await deployment.start())]
    request = {"capability": capability()["id"], "input": {"text": "a"}}
    quote = await customer.send("/v1/quotes", request)

    answers = await asyncio.gather(*(servers[n % 2].order(quote=quote["id"]) for n in range(10)))

    assert Counter(answer.status_code for answer in answers) == {201: 1, 409: 9}
    assert len(agent.calls) == 1
