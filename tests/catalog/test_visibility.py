"""Public, unlisted and private listings."""

from tests.harness import capability, manifest, ok
from tests.harness.refusals import refusal

SECRET = capability("text.secret_sauce", outputs=["summary"], price="0.01")
PAGE = "/v1/agents/acme/agent"


async def publish(seller, version="1.0.0", **keys):
    agent = seller.market.host(ok(word_count=3, summary="In short."))
    runtime = {"kind": "http", "url": agent.url}
    counter = capability(price="0.01", optional_inputs=["language"])
    await seller.send(
        "/v1/agents", manifest(counter, SECRET, version=version, runtime=runtime, **keys)
    )
    return agent


async def listed(party):
    return [listing["name"] for listing in (await party.read("/v1/agents"))["items"]]


async def considered(party, **request):
    task = await party.task(**request)
    steps = (await party.read(f"/v1/tasks/{task['id']}/routing"))["items"]
    return [sorted(verdict["agent"] for verdict in step["considered"]) for step in steps]


async def everything_seen_by(party):
    pinned_step = {"capability": "text.count_words", "agent": "acme/agent"}
    with_language = {"capability": "text.count_words", "input": {"language": "en"}}
    answers = [
        *[await party.get(PAGE + tail) for tail in ("", "/versions", "/standings")],
        *[await party.post(PAGE + tail) for tail in ("/pause", "/trial", "/reinstate")],
        await party.post(f"{PAGE}/credentials", {"version": "1.0.0"}),
        *[await party.get(f"/v1/{path}") for path in ("capabilities", "fields/text/usage")],
        *[
            await party.get(f"/v1/agents?{query}")
            for query in ("account=acme", "capability=text.secret_sauce")
        ],
        *[
            await party.get(f"/v1/capabilities/text.{id}")
            for id in ("count_words", "secret_sauce", "secret")
        ],
        await party.order(agent="acme/agent"),
        await party.order(capability="text.secret_sauce"),
        await party.order(capability="text.secret_sauces"),
        await party.order(capability="text.secret_sauce", agent="acme/agent"),
        await party.order(want=["summary"]),
        await party.order(want=["word_count"], agent="acme/agent"),
        await party.order(workflow=[pinned_step]),
        await party.order(workflow=[with_language]),
        await party.order(allow=["acme"]),
    ]
    return [(answer.status_code, answer.json()) for answer in answers]


async def test_to_others_a_private_listing_does_not_exist(market, seller, rival, customer):
    await rival.sell(ok(word_count=3))
    await market.account("bob")
    before = await everything_seen_by(customer)

    agent = await publish(seller, visibility="private", shared_with=["bob"])

    assert await everything_seen_by(customer) == before
    await seller.send(f"{PAGE}/pause")
    assert await everything_seen_by(customer) == before
    await seller.send(f"{PAGE}/resume")
    assert await considered(customer, prefer="cost") == [["rival/agent"]]
    assert await listed(market.stranger) == ["rival/agent"]
    refusal(await market.stranger.get(PAGE), 404)
    assert (await rival.read("/v1/agents/rival/agent/standings"))["items"][0]["places"][0][
        "among"
    ] == 1
    assert agent.calls == []


async def test_a_private_listing_serves_those_it_is_shared_with(market, seller, rival, customer):
    await rival.sell(ok(word_count=3))
    await publish(seller, visibility="private", shared_with=["alice"])

    assert await listed(customer) == await listed(seller) == ["acme/agent", "rival/agent"]
    assert await considered(customer) == [["acme/agent"]]
    assert await considered(customer, want=["summary"]) == [["acme/agent"]]
    assert "shared_with" not in await customer.read(PAGE)
    assert (await seller.read(PAGE))["shared_with"] == ["alice"]
    assert (await market.operator.read(PAGE))["visibility"] == "private"

    await publish(seller, "2.0.0", visibility="private")
    refusal(await customer.order(agent="acme/agent"), 404)
    assert await considered(customer) == [["rival/agent"]]

    await publish(seller, "3.0.0")
    for party, versions in ((rival, "3"), (customer, "13"), (seller, "123")):
        shown = (await party.read(f"{PAGE}/versions"))["items"]
        assert "".join(each["version"][0] for each in shown) == versions
    unknown = manifest(name="other", visibility="private", shared_with=["nobody"])
    assert "nobody" in refusal(await seller.post("/v1/agents", unknown), 422)
    assert "private" in refusal(
        await seller.post("/v1/agents", manifest(shared_with=["alice"])), 422
    )


async def test_an_unlisted_listing_is_reached_only_by_its_name(market, seller, rival, customer):
    await rival.sell(ok(word_count=3))
    await publish(seller, visibility="unlisted")
    await market.operator.send("/v1/accounts/acme/credits", {"amount": "1", "reason": "To test"})
    half_pinned = [
        {"capability": "text.secret_sauce", "agent": "acme/agent"},
        {"capability": "text.count_words"},
    ]

    assert await listed(customer) == ["rival/agent"]
    assert (await market.stranger.read(PAGE))["visibility"] == "unlisted"
    assert await considered(customer, prefer="cost") == [["rival/agent"]]
    refusal(await customer.order(want=["summary"]), 422)
    assert await considered(customer, agent="acme/agent") == [["acme/agent"]]
    assert await considered(customer, want=["summary"], agent="acme/agent") == [["acme/agent"]]
    assert await considered(customer, workflow=half_pinned) == [["acme/agent"], ["rival/agent"]]
    assert await considered(seller) == [["acme/agent", "rival/agent"]]
    await seller.send(f"{PAGE}/pause")
    refusal(await customer.order(capability="text.secret_sauce", agent="acme/agent"), 503)


async def test_a_field_shows_who_produces_and_consumes_it(market, seller):
    await seller.send("/v1/agents", manifest(SECRET, capability(optional_inputs=["tldr"])))

    assert (await market.stranger.read("/v1/fields/text_summary/usage"))["items"] == [
        {
            "agent": "acme/agent",
            "capability": "text.count_words",
            "role": "consumes",
            "optional": True,
        },
        {
            "agent": "acme/agent",
            "capability": "text.secret_sauce",
            "role": "produces",
            "optional": False,
        },
    ]
