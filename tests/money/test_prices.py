"""Meters, take rates and price rises."""

from datetime import UTC, datetime, timedelta

import pytest

from piecework.server.catalog import price_changes
from tests.harness import capability, eventually, manifest, ok, problem
from tests.harness.clocks import SetClock
from tests.harness.webhooks import listen

TOKENS = {"price": "0.002", "per": 1000, "included": 500, "cap": 20_500}


async def test_a_meter_is_billed_pro_rata_up_to_its_cap(seller, customer):
    def answer(call):
        used = {"tokens": int(call["input"]["text"]), "unpriced": 7}
        return ok(word_count=1) | {"usage": {"meters": used}}

    endpoint = await seller.sell(answer, price={"base": "0.01", "meters": {"tokens": TOKENS}})

    async def bill(tokens, **options):
        task = await customer.task(input={"text": str(tokens)}, **options)
        return task["steps"][0]["meters"], task["charge"]["total"], task["ceiling"]

    assert await bill(500) == ({"tokens": 500}, "0.010000", "0.050000")
    assert await bill(1501) == ({"tokens": 1501}, "0.012002", "0.050000")
    assert await bill(10**15) == ({"tokens": 20_500}, "0.050000", "0.050000")
    assert await bill(10**6, max_price="0.021") == ({"tokens": 6000}, "0.021000", "0.021000")
    assert [call["max_meters"]["tokens"] for call in endpoint.calls] == [*[20_500] * 3, 6000]

    for meters, words in [
        ({"tokens": {"price": "0.002"}}, "cap"),
        ({"tokens": TOKENS | {"cap": 10}}, "above the cap"),
        ({"To kens": TOKENS}, "lower-case"),
        ({"tokens": {"price": "1000", "cap": 10**9}}, "above the limit"),
    ]:
        priced = capability(price={"base": "0", "meters": meters})
        refused = await seller.post("/v1/agents", manifest(priced, name="other"))
        assert problem(refused) == (422, "invalid_manifest")
        assert words in refused.json()["detail"]


async def test_meters_are_added_up_and_then_rounded_up_once(market, seller):
    customer = await market.account("bob", "9")
    tokens = {"price": "3.00", "per": 1_000_000, "cap": 1_500_000}
    third = {"price": "0.000001", "per": 3, "cap": 3}
    meters = {"tokens": tokens, "pages": third, "images": third}
    endpoint = await seller.sell(None, price={"base": "0", "meters": meters})

    async def bill(options=None, **used):
        endpoint.answer = ok(word_count=1) | {"usage": {"meters": used}}
        task = await customer.task(**options or {})
        return task["charge"]["total"], task["ceiling"]

    assert await bill({"max_price": "0.02"}, tokens=3_800) == ("0.011400", "0.020000")
    assert await bill(tokens=3_800) == ("0.011400", "4.500002")
    assert await bill(pages=1, images=1) == ("0.000001", "4.500002")


async def test_a_meter_in_larger_units_at_the_same_rate_is_no_rise(market, seller, customer):
    for version, (price, per) in enumerate([("0.002", 1_000), ("2.00", 1_000_000)]):
        meters = {"tokens": {"price": price, "per": per, "cap": 5_000}}
        priced = {"base": "0.01", "meters": meters}
        endpoint = await seller.sell(ok(word_count=3), version=str(version), price=priced)
        await customer.task()
    await market.inner.price_rises.run_once()

    assert endpoint.listing["capabilities"][0]["price"]["meters"]["tokens"]["per"] == 1_000_000
    assert (await customer.read("/v1/price-rises"))["items"] == []


async def test_a_developer_can_have_a_take_rate_of_their_own(market, seller, customer):
    await seller.sell(ok(word_count=3))

    async def earned_at(percent, party=market.operator):
        path = "/v1/accounts/acme/take-rate"
        answer = await party.request("PUT", path, json={"take_percent": percent})
        await customer.task()
        return answer.status_code, (await seller.balance())["earnings"]

    assert await earned_at("7.5") == (200, "0.092500")
    assert (await seller.read("/v1/account"))["take_percent"] == "7.5"
    assert await earned_at(0) == (200, "0.192500")
    assert await earned_at("100.001") == (400, "0.292500")
    assert await earned_at(None) == (200, "0.377500")
    assert await earned_at(0, seller) == (403, "0.462500")


async def test_a_price_rise_is_announced_and_waits_its_notice(deployment, monkeypatch):
    monkeypatch.setattr(price_changes, "_VERSIONS_AT_ONCE", 2)
    clock = SetClock(start := datetime(2027, 3, 1, tzinfo=UTC))
    market = await deployment.start(clock, quote_seconds=3 * 86_400)
    seller, bystander = await market.account("acme"), await market.account("bob")
    customer = await market.account("alice", "9")
    listener = await listen(customer, events=["price.rising"])

    async def paid_on(day, **request):
        clock.set(start + timedelta(days=day))
        await market.inner.price_rises.run_once()
        task = await customer.wait_for(await customer.task(wait=0, **request))
        return task["steps"][0]["version"], task["charge"]["total"]

    await seller.sell(ok(word_count=3))
    assert await paid_on(0) == ("1.0.0", "0.100000")
    for version in ("2a", "2b", "2c"):
        await seller.sell(ok(word_count=3), version=version, id="text.other")
    listing = (await seller.sell(ok(word_count=3), version="3", price="0.30")).listing
    assert listing["capabilities"][0]["price"]["base"] == "0.100000"
    assert await paid_on(1) == ("3", "0.100000")
    [rise] = [notice["data"] for notice in await eventually(lambda: listener.endpoint.calls)]
    assert (rise["new_price"]["base"], rise["effective_at"][:10]) == ("0.300000", "2027-03-08")
    assert listing["price_rises"] == (await customer.read("/v1/price-rises"))["items"] == [rise]
    assert (await bystander.read("/v1/price-rises"))["items"] == []

    await seller.sell(ok(word_count=3), version="4", price="0.20")
    assert await paid_on(6.9) == ("4", "0.100000")
    asked = {"capability": "text.count_words", "input": {"text": "a"}}
    quote = await customer.send("/v1/quotes", asked)
    assert await paid_on(7.1) == ("4", "0.200000")
    assert await paid_on(7.2, quote=quote["id"]) == ("4", "0.100000")

    await seller.sell(ok(word_count=3), version="5", price={"base": "0.15", "per_second": "0.01"})
    assert await paid_on(8) == ("5", "0.200000")
    await seller.sell(ok(word_count=3), version="6", price="0.05")
    assert await paid_on(8.1) == ("6", "0.050000")


async def test_a_rise_that_nobody_else_has_lately_paid_for_holds_at_once(deployment):
    market = await deployment.start(clock := SetClock(start := datetime(2027, 3, 1, tzinfo=UTC)))
    seller, customer = await market.account("acme", "1"), await market.account("alice", "1")
    await seller.sell(ok(word_count=3))
    await seller.task()

    await seller.sell(ok(word_count=3), version="2", price="0.20")
    assert (await customer.task())["charge"]["total"] == "0.200000"
    clock.set(start + timedelta(days=31))
    listing = (await seller.sell(ok(word_count=3), version="3", price="0.30")).listing
    assert "price_rises" not in listing
    assert (await customer.task())["charge"]["total"] == "0.300000"


@pytest.mark.parametrize(
    ("rates", "before", "after"),
    [
        ({"per_second": "1"}, {"timeout_seconds": 30}, {"timeout_seconds": 120}),
        ({"per_tool_call": "1"}, {"max_tool_calls": 10}, {"max_tool_calls": 100}),
        ({}, {"cap": 10}, {"cap": 100}),
    ],
)
async def test_higher_limits_at_the_same_rates_are_a_rise(deployment, rates, before, after):
    market = await deployment.start(clock := SetClock(start := datetime(2027, 3, 1, tzinfo=UTC)))
    seller, customer = await market.account("acme"), await market.account("alice", "100")

    async def publish(version, limits):
        meters = {} if rates else {"pages": {"price": "1", "included": 10, **limits}}
        price = {"base": "0.01", "meters": meters, **rates}
        answer = ok(word_count=3) | {
            "usage": {"tool_calls": 100, "meters": dict.fromkeys(meters, 100)}
        }
        await seller.sell(answer, version=version, price=price, **(limits if rates else {}))

    async def ceiling():
        asked = {"capability": "text.count_words", "input": {"text": "a"}}
        return (await customer.send("/v1/quotes", asked))["ceiling"]

    await publish("1", before)
    await customer.task()
    for version in ("2", "3"):
        await publish(version, after)
        assert (await customer.task())["charge"]["total"] == await ceiling() == "0.010000"
    clock.set(start + timedelta(days=7, hours=1))
    await market.inner.price_rises.run_once()
    assert await ceiling() == "90.010000"
    assert len((await customer.read("/v1/price-rises"))["items"]) == 1


@pytest.mark.parametrize("first_unlisted", [False, True])
async def test_a_dearer_listing_of_the_same_seller_is_a_rise(deployment, first_unlisted):
    market = await deployment.start(clock := SetClock(start := datetime(2027, 3, 1, tzinfo=UTC)))
    seller, customer = await market.account("acme"), await market.account("alice", "500")
    await seller.sell(ok(word_count=3), price="0.01")

    async def paid(**request):
        return (await customer.task(**request))["charge"]["total"]

    await paid()
    if first_unlisted:
        hidden = manifest(capability(price="90"), name="dear", version="0", visibility="unlisted")
        await seller.send("/v1/agents", hidden)
    await seller.sell(ok(word_count=3), version="2", id="text.other", outputs=["summary"])
    await seller.sell(ok(word_count=3), name="dear", price="90")

    for request in ({}, {"want": ["word_count"]}, {"conversation": "a"}, {"conversation": "a"}):
        assert await paid(**request) == "0.010000"
    assert await paid(agent="acme/dear") == "90.000000"
    await market.inner.price_rises.run_once()
    [rise] = (await customer.read("/v1/price-rises"))["items"]
    assert (rise["agent"], rise["effective_at"][:10]) == ("acme/dear", "2027-03-08")
    clock.set(start + timedelta(days=7, hours=1))
    await market.inner.price_rises.run_once()
    assert await paid() == "90.000000"


@pytest.mark.parametrize("way", ["pause", "drop", "hide"])
async def test_leaving_customers_to_a_dearer_listing_is_a_rise(seller, customer, way):
    await seller.sell(ok(word_count=3), price="0.01")
    await seller.sell(ok(word_count=3), name="dear", price="0.90")
    await customer.task(agent="acme/agent")

    if way == "pause":
        await seller.send("/v1/agents/acme/agent/pause")
    elif way == "drop":
        await seller.sell(ok(word_count=3), id="text.other", version="2")
    else:
        await seller.send("/v1/agents", manifest(version="2", visibility="unlisted"))

    [step] = (await customer.task())["steps"]
    assert (step["agent"], step["charge"]["total"]) == ("acme/dear", "0.010000")


@pytest.mark.parametrize("way", ["swap", "other listing", "drop"])
async def test_the_same_output_under_a_dearer_id_is_a_rise_for_want(market, seller, way):
    customer = await market.account("alice", "500")
    runtime = {"kind": "http", "url": market.host(ok(word_count=3)).url}
    cheap, dear = capability(price="0.01"), capability("text.tally", price="90")

    async def publish(*offered, **keys):
        await seller.send("/v1/agents", manifest(*offered, runtime=runtime, **keys))

    await publish(cheap, *([dear] if way == "drop" else []))
    await customer.task()
    if way == "other listing":
        await seller.send("/v1/agents/acme/agent/pause")
    await publish(dear, version="2", name="dear" if way == "other listing" else "agent")

    assert (await customer.task(want=["word_count"]))["charge"]["total"] == "0.010000"
    await market.inner.price_rises.run_once()
    [rise] = (await customer.read("/v1/price-rises"))["items"]
    assert (rise["capability"], rise["replaces"]) == ("text.tally", "text.count_words")
    assert (await customer.task(capability="text.tally"))["charge"]["total"] == "90.000000"


async def test_with_no_notice_a_rise_is_announced_and_holds_at_once(deployment):
    market = await deployment.start(price_notice_days=0)
    seller, customer = await market.account("acme"), await market.account("alice", "1")
    await seller.sell(ok(word_count=3))
    await customer.task()
    await seller.sell(ok(word_count=3), version="2", price="0.30")

    assert (await customer.task())["charge"]["total"] == "0.300000"
    await market.inner.price_rises.run_once()
    [rise] = (await customer.read("/v1/price-rises"))["items"]
    assert (rise["agent"], rise["old_price"]["base"]) == ("acme/agent", "0.100000")

    await seller.send(
        "/v1/agents", manifest(capability(price="7"), version="3", visibility="private")
    )
    await market.inner.price_rises.run_once()
    assert (await customer.read("/v1/price-rises"))["items"] == [rise]
