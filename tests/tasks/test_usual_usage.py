"""A step is not sent to a listing whose minimum, usual bill or usual time does not fit."""

import pytest

from tests.harness import attempts, ok, problem, statuses
from tests.harness.clocks import SkippingClock

TOKENS = {"tokens": {"price": "0.01", "per": 1000, "cap": 100_000}}
METERED = {"base": "0.001", "meters": TOKENS}
CHEAPEST = {"prefer": "cost", "trials": False}


def using(tokens, **data):
    return ok(**data or {"word_count": 3}) | {"usage": {"meters": {"tokens": tokens}}}


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
async def market(deployment, clock):
    return await deployment.start(clock)


def taking(seconds, clock, answer):
    def work(_):
        clock.seconds += seconds
        return answer

    return work


async def test_a_cap_below_the_usual_bill_is_refused_free(market, seller, customer):
    agent = await seller.sell(using(4_000), price=METERED)
    assert (await customer.task(max_price="0.50"))["charge"]["total"] == "0.041000"
    newcomer = await market.account("bob", "2")
    steps = [{"id": id, "capability": "text.count_words", "input": {"text": id}} for id in "ab"]

    for party, request in [
        (customer, {"max_price": "0.02"}),
        (newcomer, {"max_price": "0.02", "agent": "acme/agent"}),
        (newcomer, {"max_price": "0.02", "want": ["word_count"]}),
        (newcomer, {"max_price": "0.08", "workflow": steps}),
    ]:
        assert problem(await party.order(**request)) == (422, "price_above_cap"), request
    asked = {"capability": "text.count_words", "input": {"text": "a"}, "max_price": "0.02"}
    assert "usually costs 0.041000" in (await customer.post("/v1/quotes", asked)).json()["detail"]
    assert len(agent.calls) == 1

    task = await newcomer.task(workflow=steps, max_price="0.082")
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.082000")


async def test_a_capped_first_call_teaches_the_whole_bill(seller, rival, customer):
    await seller.sell(using(4_000), price=METERED)
    assert (await customer.task(max_price="0.02"))["charge"]["total"] == "0.020000"
    await rival.sell(ok(word_count=3), price="0.02")

    task = await customer.task(max_price="0.02", **CHEAPEST)

    assert attempts(task) == [("rival/agent", "verified")]


async def test_a_cap_below_the_price_of_the_first_second_is_refused(seller, customer):
    await seller.sell(
        ok(word_count=3), price={"base": "0", "per_second": "1", "included_seconds": 0}
    )
    assert problem(await customer.order(max_price="0.50")) == (422, "price_above_cap")


async def test_a_cap_that_covers_the_usual_bill_allows_the_usual_work(seller, customer):
    agent = await seller.sell(using(4_000), price=METERED | {"per_second": "0.005"})
    await customer.task(max_price="0.90")

    task = await customer.task(max_price="0.041")

    assert (agent.calls[1]["max_meters"], task["charge"]["total"]) == (
        {"tokens": 4_000},
        "0.041000",
    )


async def test_one_large_job_does_not_become_the_usual_bill(market, seller, customer):
    agent = await seller.sell(using(100), price=METERED)
    await customer.task(max_price="0.50")
    agent.answer = using(90_000)
    await (await market.account("bob", "9")).task()
    agent.answer = using(100)

    for party in (customer, await market.account("carol", "1")):
        assert (await party.task(max_price="0.01"))["charge"]["total"] == "0.002000"


async def test_a_deadline_below_the_usual_time_is_refused_until_that_is_stale(
    clock, seller, customer
):
    agent = await seller.sell(taking(15, clock, ok(word_count=3)), effects=["counted"])
    await customer.task()

    refused = await customer.order(deadline_seconds=10)

    assert (problem(refused), len(agent.calls)) == ((422, "no_plan"), 1)
    assert "longer than deadline_seconds" in refused.json()["detail"]
    clock.seconds += 90_000
    assert (await customer.task(deadline_seconds=10))["status"] == "completed"
    await seller.sell(ok(word_count=3), effects=["counted"], version="2")
    assert (await customer.task(deadline_seconds=10))["status"] == "completed"


async def test_a_later_step_is_not_sent_with_too_little_left(clock, seller, customer):
    summarize = {"id": "text.summarize", "outputs": ["summary"], "price": "0.01"}
    await seller.sell(taking(20, clock, ok(summary="Words.")), name="first", **summarize)
    second = await seller.sell(taking(20, clock, ok(word_count=3)))
    steps = [
        {"id": "a", "capability": "text.summarize"},
        {"id": "b", "capability": "text.count_words", "depends_on": ["a"]},
    ]
    await customer.task(workflow=steps)

    task = await customer.task(workflow=steps, deadline_seconds=35)

    assert (statuses(task), len(second.calls)) == ({"a": "completed", "b": "failed"}, 1)
    assert (task["error"]["code"], task["charge"]["total"]) == ("deadline_exceeded", "0.010000")
    assert "usually takes 20 s" in task["error"]["detail"]


async def test_large_inputs_do_not_set_the_usual_bill_of_small_ones(market, seller, customer):
    def by_length(call):
        return using(len(call["input"]["text"]))

    await seller.sell(by_length, price=METERED)
    large = {"text": "a" * 50_000}
    await customer.task(input=large, max_price="0.60")
    newcomer = await market.account("bob", "1")

    for party in (newcomer, customer):
        assert (await party.task(max_price="0.01"))["charge"]["total"] == "0.001130"
    in_a_step = [{"capability": "text.count_words", "input": large}]
    await (carol := await market.account("carol", "1")).task(workflow=in_a_step, max_price="0.60")
    for request in ({"input": large}, {"workflow": in_a_step}):
        assert problem(await carol.order(max_price="0.01", **request)) == (422, "price_above_cap")


async def test_small_jobs_do_not_hide_large_ones_that_a_cap_underpays(clock, seller, customer):
    agent = await seller.sell(using(100), price=METERED)

    async def large_job_after_small_ones():
        agent.answer = using(100)
        for _ in range(5):
            await customer.task(max_price="0.01")
        agent.answer = using(90_000)
        return await customer.order(max_price="0.01", input={"text": "a" * 90_000})

    for _ in range(2):
        assert (await large_job_after_small_ones()).json()["charge"]["total"] == "0.010000"
    refused = await large_job_after_small_ones()

    assert problem(refused) == (422, "price_above_cap")
    assert "usually costs 0.901000" in refused.json()["detail"]
    agent.answer = using(100)
    assert (await customer.task(max_price="0.01"))["charge"]["total"] == "0.002000"
    clock.seconds += 90_000
    assert (await large_job_after_small_ones()).is_success


async def test_a_rarely_used_listing_keeps_its_usual_bill(clock, seller, customer):
    await seller.sell(using(4_000), price=METERED)
    await customer.task(max_price="0.50")

    clock.seconds += 7 * 86_400

    assert problem(await customer.order(max_price="0.02")) == (422, "price_above_cap")
