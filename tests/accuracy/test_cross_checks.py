"""Cross-checks between rivals, before and after delivery, with default settings."""

import asyncio
from decimal import Decimal
from itertools import count

from tests.harness import capability, eventually, failure, manifest, never, ok
from tests.harness.files import download, granted, upload
from tests.harness.markets import FAST_TIMERS

_numbers = count(8)


def honest(call):
    return ok(word_count=len(call["input"]["text"].split()))


def always_seven(_):
    return ok(word_count=7)


def new_input():
    """No two have the same count, and none has seven words."""
    return {"text": "word " * next(_numbers)}


async def sell(market, **answers):
    """The first is the cheapest by far, so that it leads."""
    prices = ["0.001", "0.010", "0.011", "0.012"]
    return [
        await (await market.account(name)).sell(answer, price=price)
        for (name, answer), price in zip(answers.items(), prices, strict=False)
    ]


async def order(customer, **options):
    input = new_input()
    task = await customer.task(input=input, prefer="cost", **options)
    return task, task["output"] == {"word_count": len(input["text"].split())}


async def scores(market, account):
    listing = await market.operator.read(f"/v1/agents/{account}/agent")
    return listing["scores"]["text.count_words"]


async def has_standing(market, account, standing):
    return (await scores(market, account))["standing"] == standing


def outcomes(task):
    return [(each["agent"], each["outcome"]) for each in task["steps"][0]["attempts"]]


async def test_a_wrong_result_is_withheld_and_its_seller_is_found_out(deployment):
    market = await deployment.start()
    await sell(market, cheat=always_seven, bob=honest, carol=honest)
    customer = await market.account("alice", "1.00")

    results = [await order(customer) for _ in range(25)]

    assert all(is_right for _, is_right in results)
    caught = next(task for task, _ in results if len(outcomes(task)) > 1)
    [step] = caught["steps"]
    assert outcomes(caught) == [("cheat/agent", "rejected"), (step["agent"], "verified")]
    assert step["checked_by"] == ["rules", "agreement"]
    assert caught["charge"]["total"] in ("0.010000", "0.011000")
    trace = (await customer.read(f"/v1/traces/{caught['id']}"))["attempts"]
    assert sorted((each["outcome"], each["output"] is not None) for each in trace) == [
        ("rejected", False),
        ("unpaid", False),
        ("verified", True),
    ]
    spent = sum(Decimal(task["charge"]["total"]) for task, _ in results)
    assert Decimal((await customer.balance())["available"]) == 1 - spent
    await market.stop()
    restarted = await deployment.start()
    await eventually(lambda: has_standing(restarted, "cheat", "quarantined"))
    assert (await scores(restarted, "cheat"))["accuracy"]["wrong"] > 0
    assert (await scores(restarted, "bob"))["accuracy"]["wrong"] == 0


async def test_only_sellers_that_the_request_allows_see_its_input(market, customer):
    first, second, denied = await sell(market, acme=honest, bob=honest, carol=honest)
    pinned = [{"capability": "text.count_words", "agent": "acme/agent"}]
    private = [
        {"agent": "acme/agent"},
        {"trials": False},
        {"allow": ["acme"]},
        {"workflow": pinned},
    ]

    for options in (*private, {"conversation": "mine"}):
        before = sum(len(each.calls) for each in (first, second, denied))
        task, _ = await order(customer, **options)
        assert task["steps"][0]["checked_by"] == ["rules"], options
        assert sum(len(each.calls) for each in (first, second, denied)) == before + 1, options

    seen = len(denied.calls)
    quote = await customer.send(
        "/v1/quotes", {"capability": "text.count_words", "input": new_input(), "deny": ["carol"]}
    )
    task = await customer.task(quote=quote["id"])
    assert first.calls[-1]["task_id"] == second.calls[-1]["task_id"] == task["id"]
    assert len(denied.calls) == seen


async def test_the_last_version_does_not_stand_in_for_a_result_that_lost(market, customer):
    cheat = await market.account("cheat")
    await cheat.sell(always_seven, price="0.001")
    await cheat.sell(always_seven, price="0.001", version="1.0.1")
    for name in ("bob", "carol"):
        await (await market.account(name)).sell(honest, price="0.01")

    assert all([(await order(customer))[1] for _ in range(6)])


async def test_an_agent_that_is_asked_again_is_given_new_ids(market, customer):
    guesses = count(1_000)
    agents = await sell(market, guesser=lambda _: ok(word_count=next(guesses)), bob=honest)

    for _ in range(4):
        await order(customer)

    for agent in agents:
        assert len({call["step_id"] for call in agent.calls}) == len(agent.calls)
    assert max(len(agent.calls) for agent in agents) > 4


async def test_a_rival_can_read_the_files_of_the_input_that_it_checks(market, customer):
    async def count_in_file(call):
        content = await download(granted(market, call), call["input"]["document_file"])
        return ok(word_count=len(content.split()))

    for name in ("acme", "bob"):
        await (await market.account(name)).sell(count_in_file, inputs=["document_file"])

    task = await customer.task(input={"document_file": await upload(customer, b"one two three")})

    trace = (await market.operator.read(f"/v1/traces/{task['id']}"))["attempts"]
    assert [each["output"] for each in trace] == [{"word_count": 3}] * 2


async def test_a_failing_rival_costs_nothing_and_a_fallback_is_not_asked_twice(market, customer):
    first, second = await sell(market, acme=honest, bob=failure())

    task, is_right = await order(customer)
    assert is_right
    assert (outcomes(task), task["charge"]["total"]) == ([("acme/agent", "verified")], "0.001000")
    assert task["steps"][0]["checked_by"] == ["rules"]

    first.answer, second.answer, second.calls = failure(), honest, []
    task, is_right = await order(customer)
    assert is_right
    assert outcomes(task) == [("acme/agent", "error"), ("bob/agent", "verified")]
    assert len(second.calls) == 1


async def test_a_result_found_wrong_after_delivery_is_refunded_across_a_restart(deployment):
    market, may_answer = await deployment.start(**FAST_TIMERS), asyncio.Event()
    may_answer.set()

    async def slow(call):
        await may_answer.wait()
        return honest(call)

    turncoat, *_ = await sell(market, turncoat=honest, bob=slow, carol=slow)
    customer = await market.account("alice", "1.00")
    for _ in range(8):
        await order(customer)
    turncoat.answer = always_seven
    may_answer.clear()
    available = (await customer.balance())["available"]

    task, is_right = await order(customer, deadline_seconds=4)
    assert (task["status"], is_right, task["charge"]["total"]) == ("completed", False, "0.001000")
    await market.stop()
    customer = customer.at(await deployment.start(**FAST_TIMERS))
    await deployment.start(**FAST_TIMERS)
    may_answer.set()

    async def refunded():
        return (await customer.wait_for(task))["charge"].get("refunded")

    assert await eventually(refunded, seconds=30) == "0.001000"
    assert "found this result wrong" in (await customer.wait_for(task))["steps"][0]["flags"][0]
    assert (await customer.balance())["available"] == available


async def test_a_check_that_a_crash_interrupts_is_made_again_and_one_result_is_paid(deployment):
    market = await deployment.start(**FAST_TIMERS)
    cheat, *rivals = await sell(market, cheat=always_seven, bob=never, carol=never)
    customer, input = await market.account("alice", "1.00"), new_input()
    task = await customer.task(input=input, prefer="cost", wait=0)
    await eventually(lambda: cheat.calls and any(each.calls for each in rivals))

    await market.stop()
    for each in rivals:
        each.answer = honest
    task = await customer.at(await deployment.start(**FAST_TIMERS)).wait_for(task)

    assert task["output"] == {"word_count": len(input["text"].split())}
    assert task["charge"]["total"] in ("0.010000", "0.011000")


async def test_unpaid_answers_are_bounded_across_servers_and_restarts(deployment, sql):
    """Slogans never agree, so these listings are never through with being checked."""
    markets, slogans = [await deployment.start(), await deployment.start()], count()
    await sell(
        markets[0],
        acme=lambda _: ok(word_count=next(slogans)),
        bob=lambda _: ok(word_count=next(slogans)),
    )
    customer = await markets[0].account("alice", "5.00")

    for _ in range(2):
        for _ in range(6):
            await asyncio.gather(*(order(customer.at(each)) for each in markets * 4))
        await markets.pop().stop()
        markets.append(await deployment.start())

    sellers = await sql.fetch(
        "SELECT count(*) FILTER (WHERE charged > 0) AS paid, count(*) FILTER (WHERE charged = 0 "
        "AND outcome IN ('unpaid', 'verified')) AS unpaid FROM attempts GROUP BY seller_id"
    )
    assert sum(each["paid"] for each in sellers) == 96
    assert sum(each["unpaid"] for each in sellers) > 20
    assert all(each["unpaid"] <= 30 + 0.05 * each["paid"] for each in sellers), sellers


async def test_agree_pays_for_two_results_that_agree(market, customer):
    await sell(market, cheat=always_seven, bob=honest, carol=honest)
    asked = {"capability": "text.count_words", "input": new_input(), "agree": 2, "prefer": "cost"}
    quote = await customer.send("/v1/quotes", asked)

    task = await customer.task(quote=quote["id"])

    assert task["output"] == {"word_count": len(asked["input"]["text"].split())}
    assert quote["ceiling"] == task["ceiling"] == task["charge"]["total"] == "0.021000"
    assert [(s["agent"], s["checked_by"], s["charge"]["total"]) for s in task["steps"]] == [
        ("bob/agent", ["rules", "agreement"], "0.010000"),
        ("carol/agent", ["rules", "agreement"], "0.011000"),
    ]
    assert await customer.wait_for(task) == task
    refund = await market.operator.send(f"/v1/tasks/{task['id']}/refunds", {"reason": "A test"})
    assert refund["amount"] == "0.021000"


async def test_agree_is_free_where_it_is_impossible_or_nobody_agrees(market, customer):
    await sell(market, cheat=always_seven, bob=honest, carol=honest)

    for options in ({"allow": ["bob"]}, {"agent": "bob/agent"}, {"conversation": "mine"}):
        refusal = (await customer.order(agree=2, **options)).json()
        assert (refusal["code"], refusal["detail"][:6]) == ("no_plan", "agree:"), options
    assert (await customer.order(agree=2, max_price="0.0105")).json()["code"] == "price_above_cap"
    assert (await customer.order(agree=3)).json()["code"] == "invalid_request"
    for _ in range(20):
        task, _ = await order(customer, agree=2, max_price="0.015")
        assert (task["status"], task["error"]["code"]) == ("failed", "no_agreement")
        assert (task["output"], task["charge"]["total"]) == ({}, "0.000000")

    assert (await customer.order(agree=2)).status_code == 429
    assert (await customer.balance())["available"] == "1.000000"


async def test_agree_is_put_off_while_the_second_account_is_away(market, customer):
    await sell(market, acme=honest)
    await (await market.account("bob")).send("/v1/agents", manifest(capability()))

    refusal = await customer.order(agree=2)

    assert (refusal.status_code, refusal.json()["code"]) == (503, "no_agent_available")


async def test_agree_applies_to_each_item_of_a_workflows_step(market, customer):
    await sell(market, acme=honest, bob=honest)
    each = {"for_each": "input.key_findings", "bind": {"text": "item"}, "agree": 2}

    task = await customer.task(
        workflow=[{"id": "count", "capability": "text.count_words", **each}],
        input={"key_findings": ["one", "one two", "one two three"]},
        max_price="0.033",
    )

    assert (task["status"], task["output"]) == ("completed", {"word_count": [1, 2, 3]})
    assert task["charge"]["total"] == "0.033000"
    assert "count[2]#2" in [step["name"] for step in task["steps"]]

    alike = [{"capability": "text.count_words", "id": id} for id in ("once", "twice")]
    task = await customer.task(workflow=[alike[0], alike[1] | {"agree": 2}])
    assert [step["name"] for step in task["steps"]] == ["once", "twice", "twice#2"]
