"""Admission, suspension, and the watch on bills."""

import asyncio

from tests.harness import Party, eventually, failure, manifest, ok
from tests.harness.instances import is_available, raw_instance
from tests.harness.refusals import refusal

WHY = {"reason": "It returns nonsense."}
PAGE = "/v1/agents/acme/agent"


async def answers(party, path, status):
    return (await party.get(path)).status_code == status


async def test_only_an_admitted_seller_gets_unpinned_tasks(market, customer):
    account = await market.operator.send("/v1/accounts", {"name": "acme", "admitted": False})
    seller = Party(market, "acme", account["api_key"])
    await seller.sell(ok(word_count=3))

    assert "not been admitted" in refusal(await customer.order(), 503)
    assert (await customer.task(agent="acme/agent"))["status"] == "completed"
    refusal(await seller.post("/v1/accounts/acme/admit"), 403)
    refusal(await market.operator.post("/v1/accounts/nobody/admit"), 404)

    assert (await market.operator.send("/v1/accounts/acme/admit"))["admitted"]
    assert (await customer.task())["status"] == "completed"
    assert not (await market.operator.send("/v1/accounts/acme/withdraw-admission"))["admitted"]
    refusal(await customer.order(), 503)


async def test_a_suspended_account_is_shut_out_everywhere(deployment, market, seller, customer):
    operator, other = market.operator, await deployment.start()
    await seller.sell(ok(word_count=3))
    await customer.at(other).task()
    await seller.at(other).balance()

    assert (await operator.send("/v1/accounts/acme/suspend", WHY))["suspension"] == WHY["reason"]

    assert WHY["reason"] in refusal(await seller.get("/v1/balance"), 403)
    await eventually(lambda: answers(seller.at(other), "/v1/balance", 403))
    assert "suspended" in refusal(await customer.order(agent="acme/agent"), 503)
    refusal(await customer.order(), 503)
    assert (await customer.read("/v1/agents"))["items"] == []
    assert "operator" in refusal(await operator.post("/v1/accounts/operator/suspend", WHY), 409)
    assert "reason" in refusal(await operator.post("/v1/accounts/alice/suspend", {}), 400)

    await operator.send("/v1/accounts/acme/reinstate")

    await eventually(lambda: answers(seller.at(other), "/v1/balance", 200))
    assert (await seller.balance())["earnings"] == "0.085000"
    assert (await customer.at(other).task())["status"] == "completed"
    refusal(await seller.get("/v1/decisions"), 403)
    decisions = (await operator.read("/v1/decisions"))["items"]
    assert [(each["action"], each["subject"], each["reason"]) for each in decisions] == [
        ("reinstate", "acme", None),
        ("suspend", "acme", WHY["reason"]),
    ]


async def test_a_suspended_accounts_instance_loses_its_work(market, seller, customer):
    async with raw_instance(seller) as instance:
        task = await customer.task(wait=0)
        await instance.take()

        await market.operator.send("/v1/accounts/acme/suspend", WHY)

        task = await customer.wait_for(task)
        assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000")
        assert instance.work.empty()
        await market.operator.send("/v1/accounts/acme/reinstate")
        await instance.beat()
        await eventually(lambda: is_available(seller))


async def test_a_suspended_listing_gets_no_work_from_accepted_tasks(
    market, seller, rival, customer
):
    give_up = asyncio.Event()

    async def fail(_):
        await give_up.wait()
        return failure()

    first, fallback = await rival.sell(fail, price="0.01"), await seller.sell(ok(word_count=3))
    task = await customer.task(wait=0, prefer="cost", trials=False)
    await eventually(lambda: first.calls)

    refusal(await rival.post(f"{PAGE}/suspend", WHY), 403)
    await market.operator.send(f"{PAGE}/suspend", WHY)
    give_up.set()

    assert "acme/agent has been suspended" in (await customer.wait_for(task))["error"]["detail"]
    assert fallback.calls == []
    assert (await seller.send(f"{PAGE}/resume"))["status"] == "suspended"
    assert (await seller.send("/v1/agents", manifest(version="2")))["suspension"] == WHY["reason"]
    assert "suspension" not in await customer.read(PAGE)
    assert "suspended" in refusal(await seller.post(f"{PAGE}/trial"), 409)
    for action, body in (("suspend", WHY), ("reinstate", None)):
        await market.operator.send(f"/v1/accounts/acme/{action}", body)
    assert (await seller.read(PAGE))["status"] == "suspended"
    assert (await market.operator.send(f"{PAGE}/reinstate"))["status"] == "active"


async def test_the_operator_sees_who_bills_near_the_ceiling(market, seller, rival, customer):
    price = {"base": "0.01", "per_tool_call": "0.001"}
    await seller.sell(ok(tool_calls=12, word_count=3), price=price)
    await rival.sell(ok(tool_calls=50, word_count=3), price=price)
    for agent in ["acme/agent", "rival/agent"] * 5:
        await customer.task(agent=agent)

    [biller] = (await market.operator.read("/v1/high-billers"))["items"]

    assert (biller["agent"], biller["near_ceiling"]) == ("rival/agent", 1)
    assert (biller["ceiling"], biller["samples"]) == ("0.050000", 5)
    refusal(await seller.get("/v1/high-billers"), 403)
