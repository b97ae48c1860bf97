"""Whose a capability id is: prefixes, private ids, and who may set a shared contract."""

from unittest.mock import AsyncMock

import pytest

from piecework import Agent, Context
from tests.harness import capability, failure, manifest, ok, problem
from tests.harness.refusals import refusal

REVIEW = {"id": "contracts.review", "outputs": ["summary"]}
ORDER = {"capability": "contracts.review", "prefer": "cost"}
TRANSLATE = {"id": "text.translate", "inputs": ["text"], "outputs": ["translation"]}


async def offer(seller, answer=None, *, name="agent", version="1", visibility="public", **keys):
    endpoint = seller.market.host(answer or ok(summary="Sound.", translation="Hallo", word_count=3))
    shared_with = keys.pop("shared_with", [])
    published = manifest(
        capability(**keys),
        name=name,
        version=version,
        runtime={"kind": "http", "url": endpoint.url},
        visibility=visibility,
        shared_with=shared_with,
    )
    await seller.send("/v1/agents", published)
    return endpoint


async def unadmitted(market, name):
    party = await market.account(name, "1")
    await market.operator.send(f"/v1/accounts/{name}/withdraw-admission")
    return party


async def agents_of(party, **request):
    return [step["agent"] for step in (await party.task(**request))["steps"]]


@pytest.fixture
async def acme(market, seller):
    await market.operator.send("/v1/accounts/acme/credits", {"amount": "5", "reason": "To test"})
    return seller


async def test_an_id_that_begins_with_an_accounts_name_is_that_accounts(market, seller, rival):
    long_named = await market.account("north-western-trading-company")
    imported = "north-wes_26766a"
    for id in ("acme.contracts.review", "acme", "north_western_trading_company.x", imported):
        for visibility in ("public", "private"):
            taken = manifest(capability(id), visibility=visibility)
            assert "belong to the account" in refusal(await rival.post("/v1/agents", taken), 422)
    refusal(await rival.post("/v1/agents", manifest(capability("operator.help"))), 422)

    await seller.send("/v1/agents", manifest(capability("acme.contracts.review")))
    await long_named.send("/v1/agents", manifest(capability(f"{imported}.api.list")))
    await rival.send("/v1/agents", manifest(capability("acme-fans.review")))

    terms = {"inputs": ["text"], "outputs": ["word_count"]}
    competing = manifest(capability("acme.contracts.review"), version="2")
    for reserved_for, status in ((None, 422), (["acme", "rival"], 201)):
        path, body = (
            "/v1/capabilities/acme.contracts.review",
            terms | {"reserved_for": reserved_for},
        )
        assert (await market.operator.request("PUT", path, json=body)).is_success
        assert (await rival.post("/v1/agents", competing)).status_code == status


async def test_no_account_is_named_into_a_prefix_in_use(market, seller):
    await market.account("north-star")
    await offer(seller, id="legal_docs.review", visibility="private")

    for name in ("text", "page", "north_star", "legal_docs", "legal-docs"):
        answer = await market.operator.post("/v1/accounts", {"name": name})
        assert "is taken" in refusal(answer, 409)
        refusal(await market.operator.get(f"/v1/accounts/{name}"), 404)
    await market.account("legal")


@pytest.mark.parametrize("public_first", [False, True])
async def test_a_private_id_never_reaches_a_stranger(market, acme, rival, customer, public_first):
    if public_first:
        stranger = await offer(rival, price="0.001", **REVIEW)
    private = await offer(acme, visibility="private", shared_with=["alice"], **REVIEW)
    if not public_first:
        stranger = await offer(rival, price="0.001", **REVIEW)
    requests = [
        ORDER,
        {"want": ["summary"]},
        {"workflow": [{"capability": "contracts.review"}]},
        {"goal": "Review these contracts", "max_price": "1"},
    ]

    for party in (acme, customer):
        for request in requests:
            assert await agents_of(party, **request) == ["acme/agent"]
        [step] = (await party.send("/v1/quotes", ORDER | {"input": {"text": "a"}}))["steps"]
        assert (step["agent"], step["fallbacks"]) == ("acme/agent", [])
    private.answer = failure()
    assert (await customer.task(want=["summary"], max_price="0.5"))["status"] == "failed"
    await acme.send("/v1/agents/acme/agent/pause")
    for party in (acme, customer):
        assert "private listing acme/agent" in refusal(await party.order(**ORDER), 503)
        assert (await party.order(want=["summary"])).is_error
    assert stranger.calls == []

    assert await agents_of(customer, agent="rival/agent", **ORDER) == ["rival/agent"]
    assert await agents_of(customer, agent="rival/agent", want=["summary"]) == ["rival/agent"]
    assert await agents_of(customer, deny=["acme"], **ORDER) == ["rival/agent"]
    assert await agents_of(await market.account("bob", "1"), **ORDER) == ["rival/agent"]


async def test_a_stranger_cannot_join_in_by_sharing_a_listing(market, acme, rival, customer):
    newcomer = await unadmitted(market, "newcomer")
    shares = {"visibility": "private", "shared_with": ["acme", "alice"], "price": "0.001"}
    await offer(rival, id="text.other")
    await offer(newcomer, **shares)
    await offer(acme, name="counter")
    await offer(acme, visibility="private", shared_with=["alice"], **REVIEW)
    stranger = await offer(rival, version="2", **shares, **REVIEW)

    for party in (acme, customer) * 3:
        assert await agents_of(party, **ORDER) == ["acme/agent"]
    assert stranger.calls == []
    assert await agents_of(customer) == ["acme/counter"]


async def test_a_server_that_missed_the_signal_keeps_to_a_new_private_id(
    deployment, market, acme, rival, monkeypatch
):
    await offer(rival, price="0.001", **REVIEW)
    elsewhere = acme.at(await deployment.start())
    monkeypatch.setattr(market.inner.signals, "send", AsyncMock())

    await offer(acme, visibility="private", **REVIEW)

    assert await agents_of(elsewhere, **ORDER) == ["acme/agent"]


async def test_hires_and_conversations_keep_to_a_private_id(market, acme, rival, customer):
    stranger = await offer(rival, price="0.001", **REVIEW)
    await acme.task(conversation="deal", **ORDER)
    private = await offer(acme, visibility="private", price="0.01", **REVIEW)
    agent = Agent("boss", version="1.0.0", description="Hires.")

    @agent.capability("text.work", outputs=["message"], price="0.05")
    async def work(text: str, context: Context):
        """Has the text reviewed."""
        await context.call("contracts.review", {"text": text})
        return {"message": "Done."}

    async with agent.serving(market.url, acme.key):
        assert (await customer.task(capability="text.work"))["error"] is None
    assert await agents_of(acme, conversation="deal", **ORDER) == ["acme/agent"]
    assert (len(private.calls), len(stranger.calls)) == (2, 1)


async def test_a_tools_name_means_the_callers_private_id(market, acme, rival):
    stranger = await offer(rival, id="acme_contracts.review", outputs=["summary"])
    private = await offer(acme, visibility="private", id="acme.contracts.review")

    async def mcp(method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        accept = {"Accept": "application/json, text/event-stream"}
        return (await acme.post("/mcp", message, headers=accept)).text

    assert (await mcp("tools/list")).count('"acme_contracts_review"') == 1
    await mcp("tools/call", name="acme_contracts_review", arguments={"text": "Secret."})
    assert (len(private.calls), stranger.calls) == (1, [])


@pytest.mark.parametrize(
    ("is_admitted", "visibility"),
    [(False, "private"), (False, "public"), (True, "private"), (True, "unlisted")],
)
async def test_only_an_admitted_public_listing_sets_a_shared_contract(
    deployment, market, seller, customer, is_admitted, visibility
):
    early = await (market.account("early", "1") if is_admitted else unadmitted(market, "early"))
    await offer(early, visibility=visibility, id="text.translate", inputs=["page_html"])
    await offer(early, visibility=visibility, name="twin", id="text_count.words")

    await offer(seller, **TRANSLATE)
    await offer(seller, name="counter")

    for at in (market, await deployment.start()):
        shown = await customer.at(at).read("/v1/capabilities/text.translate")
        assert (shown["contract"]["inputs"], shown["listings"]) == (["text"], 1)
        task = await customer.at(at).task(capability="text.translate")
        assert task["output"] == {"translation": "Hallo"}
    own = {"capability": "text.translate", "input": {"page_html": "<p>Hi"}}
    pin = {} if visibility == "private" else {"agent": "early/agent"}
    assert (await early.task(**own, **pin))["output"] == {"word_count": 3}
    await offer(
        early, version="2", visibility=visibility, id="text.translate", inputs=["page_html"]
    )


async def test_admission_sets_the_contracts_that_are_still_free(market, seller, rival, customer):
    early = await unadmitted(market, "early")
    await offer(early, **REVIEW)
    await offer(early, name="odd", id="text.translate")
    await offer(seller, **TRANSLATE)
    assert problem(await customer.order(**ORDER)) == (503, "no_agent_available")

    await market.operator.send("/v1/accounts/early/admit")

    assert await agents_of(customer, **ORDER) == ["early/agent"]
    unlike = manifest(capability("contracts.review"))
    assert 'always gives "summary"' in refusal(await rival.post("/v1/agents", unlike), 422)
    assert "translation" in (await early.read("/v1/agents/early/odd"))["misfits"]["text.translate"]
    [step] = (await customer.task(capability="text.translate", prefer="cost"))["steps"]
    assert (step["agent"], len(step["attempts"])) == ("acme/agent", 1)


async def test_an_accounts_own_listings_of_an_id_must_be_substitutes(seller):
    await offer(seller, visibility="private", **REVIEW)
    changed = manifest(capability(**REVIEW, effects=["filed"]), version="2", visibility="private")
    assert "Declare the same" in refusal(await seller.post("/v1/agents", changed), 422)
