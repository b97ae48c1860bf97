"""Scores, ratings and standings."""

import asyncio

from tests.harness import eventually, failure, ok
from tests.harness.refusals import refusal


async def scores(party, listing="acme/agent"):
    [record] = (await party.read(f"/v1/agents/{listing}"))["scores"].values()
    return record


async def rate(party, task, stars=5):
    return await party.post(f"/v1/tasks/{task['id']}/rating", {"stars": stars})


async def test_profiles_are_shared_and_survive_a_restart(deployment, market, seller, customer):
    other = await deployment.start()
    await seller.sell(ok(word_count=3))
    assert (await scores(market.stranger))["speed"] is None

    for buyer in (customer, customer.at(other), customer):
        await buyer.task()

    async def all_have_heard():
        return [(await scores(each.stranger))["samples"] for each in (market, other)] == [3, 3]

    await eventually(all_have_heard)
    await customer.task()
    await market.stop()
    await other.stop()
    record = await scores((await deployment.start()).stranger)
    assert (record["samples"], record["verified_rate"], record["mean_charge"]) == (4, 1, "0.100000")


async def test_bad_callers_and_its_own_developer_leave_a_profile_alone(market, seller, customer):
    agent = await seller.sell(ok(word_count=3), price="0")
    await customer.task()
    before = await scores(customer)

    for response in await asyncio.gather(*(customer.order(input={"text": 7}) for _ in range(100))):
        refusal(response, 422)
    assert (await rate(seller, await seller.task())).json()["agents"] == []
    agent.answer = failure()
    for _ in range(4):
        assert (await seller.task())["status"] == "failed"

    assert await scores(customer) == before


async def test_a_paid_task_is_rated_once_by_its_customer(
    deployment, market, seller, rival, customer
):
    elsewhere = customer.at(await deployment.start())
    await seller.sell(ok(word_count=3), inputs=["summary"])
    await rival.sell(ok(summary="In short."), id="text.sum_up", outputs=["summary"])
    await rival.sell(failure(), name="broken", inputs=["summary"], price="0.01")
    task = await customer.task(want=["word_count"], prefer="cost", trials=False)
    before = await scores(customer)

    for party in (seller, market.operator):
        refusal(await rate(party, task), 404)
    for stars in (0, 6, 4.5, "5"):
        assert "stars" in refusal(await rate(customer, task, stars), 400)
    refusal(await rate(await customer.new_key(scopes=["read"]), task), 403)
    answers = await asyncio.gather(*(rate(party, task, 1) for party in [customer, elsewhere] * 5))

    assert sorted(answer.status_code for answer in answers) == [201] + [409] * 9
    [rating] = [answer.json() for answer in answers if answer.is_success]
    assert rating["agents"] == ["acme/agent", "rival/agent"]

    async def is_counted():
        listings = ("acme/agent", "rival/agent", "rival/broken")
        return [(await scores(customer, name))["ratings"] for name in listings] == [1, 1, 0]

    await eventually(is_counted)
    assert (await scores(customer))["quality"] < before["quality"]


async def test_a_task_with_no_result_cannot_be_rated(seller, customer):
    give_up = asyncio.Event()

    async def fail(_):
        await give_up.wait()
        return failure()

    await seller.sell(fail)
    task = await customer.task(wait=0)

    assert "still running" in refusal(await rate(customer, task), 409)
    give_up.set()
    assert "no verified result" in refusal(await rate(customer, await customer.wait_for(task)), 409)


async def test_a_seller_sees_their_standing_and_no_customer(market, seller, rival, customer):
    await seller.sell(ok(word_count=3), price="0.10")
    await rival.sell(ok(word_count=3), price="0.01")
    for agent in ["acme/agent", "rival/agent"] * 2:
        await customer.task(agent=agent)
    path = "/v1/agents/acme/agent/standings"

    response = await seller.get(path)

    [standings] = response.json()["items"]
    by_cost = next(place for place in standings["places"] if place["prefer"] == "cost")
    assert (standings["capability"], by_cost["rank"], by_cost["among"]) == (
        "text.count_words",
        2,
        2,
    )
    assert "would pass rival/agent" in by_cost["advice"][0]
    assert "alice" not in response.text
    assert "account_" not in response.text
    refusal(await rival.get(path), 404)
    refusal(await market.stranger.get(path), 401)
