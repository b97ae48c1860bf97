"""Publishing, reading and pausing listings, and what a capability id promises."""

import json

from tests.harness import capability, manifest, ok
from tests.harness.refusals import refusal

YAML = """
name: agent
version: 1.0.0
description: An agent for a test.
capabilities:
  - {id: text.count_words, description: Does a job for a test., inputs: [text],
     outputs: [word_count], price: {base: 0.10}}
"""
TOML = """
name = "agent"
version = "1.0.0"
description = "An agent for a test."
[[capabilities]]
id = "text.count_words"
description = "Does a job for a test."
inputs = ["text"]
outputs = ["word_count"]
price.base = 0.10
"""
COUNTING = "/v1/capabilities/text.count_words"


async def test_a_version_is_the_same_in_any_syntax_and_never_changes(market, seller):
    texts = (YAML, TOML, json.dumps(manifest()))
    answers = [await seller.post("/v1/agents", content=text) for text in texts]
    assert [answer.status_code for answer in answers] == [201, 200, 200]

    changed = await seller.post("/v1/agents", manifest(capability(price="0.20")))
    assert (changed.status_code, changed.json()["code"]) == (409, "version_exists")
    await seller.send("/v1/agents", manifest(capability(price="0.20"), version="2.0.0"))
    await seller.send("/v1/agents", manifest())

    assert (await market.stranger.read("/v1/agents/acme/agent"))["version"] == "2.0.0"
    path = "/v1/agents/acme/agent/versions?limit=1"
    first = await market.stranger.read(path)
    second = await market.stranger.read(f"{path}&cursor={first['next']}")
    prices = [page["items"][0]["capabilities"][0]["price"]["base"] for page in (first, second)]
    assert (prices, second["next"]) == (["0.100000", "0.200000"], None)


async def test_a_manifest_must_fit_the_dictionary_and_its_rivals(seller, rival):
    await seller.send("/v1/agents", manifest(capability(optional_outputs=["summary"])))

    for keys, words in [
        ({"inputs": ["txet"]}, 'Did you mean "text"?'),
        ({"inputs": ["text", "language"]}, 'cannot require "language"'),
        ({"outputs": ["summary"]}, 'always gives "word_count"'),
        ({"requires": ["paid"]}, 'does not require "paid"'),
        ({"effects": ["sent"]}, "Declare the same"),
        ({"id": "text_count.words"}, "same name as tools"),
        ({"id": "text.echo", "inputs": ["plain_text"], "outputs": ["text"]}, "the same field"),
    ]:
        assert words in refusal(await rival.post("/v1/agents", manifest(capability(**keys))), 422)
    twins = manifest(capability("a.b_c"), capability("a_b.c"))
    assert "same name as tools" in refusal(await rival.post("/v1/agents", twins), 422)
    refusal(await rival.get("/v1/capabilities/a.b_c"), 404)

    needs_less = capability(inputs=[], optional_inputs=["text"], outputs=["num_words", "language"])
    await rival.send("/v1/agents", manifest(needs_less))


async def test_a_paused_listing_gets_no_tasks_until_it_is_resumed(seller, customer):
    await seller.sell(ok(word_count=3))

    paused = await seller.send("/v1/agents/acme/agent/pause")
    assert (paused["status"], paused["available"]) == ("paused", False)
    assert "paused" in refusal(await customer.order(), 503)
    assert "paused" in refusal(await customer.order(agent="acme/agent"), 503)

    assert (await seller.send("/v1/agents/acme/agent/resume"))["status"] == "active"
    assert (await customer.task())["status"] == "completed"


async def test_only_its_owner_sees_an_endpoint(market, seller, rival):
    agent = await seller.sell(ok(word_count=3))

    page = await seller.read("/v1/agents/acme/agent")
    assert (page["runtime"]["url"], "signing_secret" in page) == (agent.url, False)
    paths = ("/v1/agents", "/v1/agents/acme/agent", "/v1/agents/acme/agent/versions", COUNTING)
    for party in (market.stranger, rival, market.operator):
        for path in paths:
            shown = json.dumps(await party.read(path))
            assert "127.0.0.1" not in shown
            assert agent.listing["signing_secret"] not in shown


async def test_a_private_endpoint_is_refused_by_default(deployment):
    market = await deployment.start(allow_private_endpoints=False)
    seller, endpoint = await market.account("acme"), market.host(ok(word_count=3))

    published = manifest(runtime={"kind": "http", "url": endpoint.url})

    assert refusal(await seller.post("/v1/agents", published), 422).startswith("runtime.url")
    assert (await seller.read("/v1/agents"))["items"] == []


async def test_the_reference_describes_the_markets_routes(market):
    reference = await market.stranger.read("/openapi.json")

    assert reference["paths"]["/v1/capabilities/{id}"].keys() == {"get", "put"}
    assert "scores" in reference["components"]["schemas"]["Listing"]["properties"]


async def test_lists_are_paged_and_filtered(market, seller, rival):
    for name in "cab":
        await seller.send("/v1/agents", manifest(name=name))
    await rival.send("/v1/agents", manifest(capability("text.weigh")))

    async def names(**params):
        page = await market.stranger.read("/v1/agents", params=params)
        return [listing["name"] for listing in page["items"]], page["next"]

    first, cursor = await names(limit=2)
    assert first == ["acme/a", "acme/b"]
    assert await names(limit=2, cursor=cursor) == (["acme/c", "rival/agent"], None)
    assert await names(account="rival") == (["rival/agent"], None)
    assert await names(capability="text.weigh") == (["rival/agent"], None)
    assert "limit" in refusal(await seller.get("/v1/agents?limit=0"), 400)
    capabilities = (await market.stranger.read("/v1/capabilities"))["items"]
    counts = {each["id"]: each["listings"] for each in capabilities}
    assert counts == {"text.count_words": 3, "text.weigh": 1}


async def test_the_operator_corrects_a_contract(deployment, market, seller, rival, customer):
    await seller.sell(ok(word_count=3), price="0.01")
    await rival.sell(ok(word_count=3, language="en"), outputs=["word_count", "language"])
    before = await market.stranger.read(COUNTING)
    assert (before["contract"]["outputs"], before["set_by_operator"]) == (["word_count"], False)
    assert [each["agent"] for each in before["rivals"]] == ["acme/agent", "rival/agent"]
    terms = {"inputs": ["text"], "outputs": ["num_words", "language"]}

    refusal(await seller.request("PUT", COUNTING, json=terms), 403)
    after = (await market.operator.request("PUT", COUNTING, json=terms)).json()

    assert after["contract"]["outputs"] == ["word_count", "language"]
    assert [each["agent"] for each in after["rivals"]] == ["rival/agent"]
    for buyer in (customer, customer.at(await deployment.start())):
        assert (await buyer.task(prefer="cost"))["steps"][0]["agent"] == "rival/agent"
    assert "no longer fits" in refusal(await customer.order(agent="acme/agent"), 422)
    why = (await seller.read("/v1/agents/acme/agent"))["misfits"]["text.count_words"]
    assert 'always gives "language"' in why
    assert (await seller.read("/v1/agents/acme/agent/standings"))["items"][0]["misfit"] == why

    mended = ok(word_count=3, language="en")
    await seller.sell(mended, version="2.0.0", outputs=["word_count", "language"])
    assert (await customer.task(agent="acme/agent"))["status"] == "completed"


async def test_the_operator_reserves_an_id(market, seller, rival, customer):
    terms = {"inputs": ["text"], "outputs": ["word_count"], "reserved_for": ["acme"]}

    async def put(path=COUNTING, **changes):
        return await market.operator.request("PUT", path, json=terms | changes)

    assert (await put()).json()["rivals"] == []

    assert (await market.stranger.read(COUNTING))["set_by_operator"]
    assert "No agent offers" in refusal(await customer.order(), 422)
    assert "reserved" in refusal(await rival.post("/v1/agents", manifest()), 422)
    refusal(await seller.post("/v1/agents", manifest(capability(outputs=["summary"]))), 422)
    await seller.send("/v1/agents", manifest())
    assert "nobody" in refusal(await put(reserved_for=["nobody"]), 400)
    assert "not in the dictionary" in refusal(await put(inputs=["unheard_of"]), 400)
    assert "twice" in refusal(await put(inputs=["text", "plain_text"]), 400)
    assert "id" in refusal(await put("/v1/capabilities/Not An Id"), 400)
    assert "tools" in refusal(await put("/v1/capabilities/text_count.words"), 409)
