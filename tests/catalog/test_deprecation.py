"""An approved field changes only in ways that break nobody."""

import asyncio

import pytest

from piecework_schemas.fields import FieldProposal, difference
from tests.harness import capability, eventually, manifest, ok
from tests.harness.refusals import refusal

TEXT = {"type": "string", "maxLength": 4_000_000}
COUNT = {"minimum": 0.0, "type": ["integer"], "title": "A count"}


async def add(market, name, schema, **keys):
    field = {"name": name, "description": "For a test.", "schema": schema, **keys}
    await market.operator.send("/v1/dictionary", {"fields": [field]})


async def deprecate(market, name, successor):
    return await market.operator.post(f"/v1/fields/{name}/deprecate", {"replaced_by": successor})


async def test_an_amendment_rewords_and_adds_aliases(market, seller, customer):
    await seller.sell(ok(word_count=3))

    async def amend(party=market.operator, **changes):
        return await party.request("PATCH", "/v1/fields/text", json=changes)

    field = (await amend(description="Any prose.", aliases=["prose"])).json()

    assert field["aliases"] == ["input_text", "plain_text", "prose"]
    assert await customer.read("/v1/fields/prose") == field
    assert (await customer.task(input={"prose": "a b c"}))["status"] == "completed"
    assert "schema" in refusal(await amend(schema={"type": "integer"}), 400)
    assert "unit" in refusal(await amend(unit="kg"), 400)
    assert '"summary"' in refusal(await amend(aliases=["tldr"]), 409)
    refusal(await amend(aliases=[f"alias_{number}" for number in range(20)]), 413)
    refusal(await amend(seller, description="Mine."), 403)
    latest, first = (await customer.read("/v1/fields/text/history"))["items"]
    assert (latest["action"], latest["field"], first["action"]) == ("amended", field, "imported")


async def test_a_deprecated_name_works_everywhere(deployment, market, seller, rival, customer):
    other = await deployment.start()
    await add(market, "body", TEXT)
    await add(market, "tally", COUNT, unit="words")
    old = await seller.sell(ok(word_count=3), price="0.01", checks={"word_count": {"min": 1}})
    quote = await customer.send(
        "/v1/quotes", {"capability": "text.count_words", "input": {"text": "a b c"}}
    )

    assert (await deprecate(market, "text", "body")).json()["replaced_by"] == "body"
    assert (await deprecate(market, "word_count", "tally")).json()["status"] == "deprecated"

    new = await rival.sell(ok(tally=3), price="0.01", inputs=["body"], outputs=["tally"])
    contract = (await customer.at(other).read("/v1/capabilities/text.count_words"))["contract"]
    assert (contract["inputs"], contract["outputs"]) == (["body"], ["tally"])
    both = {"word_count": 3, "tally": 3}
    bound = [{"capability": "text.count_words", "bind": {"text": "input.summary"}}]
    assert (await customer.task(quote=quote["id"]))["output"] == both
    for request in (
        {"agent": "acme/agent", "input": {"body": "a b c"}},
        {"agent": "rival/agent", "input": {"plain_text": "a b c"}},
        {"input": {"text": "a b c", "body": "a b c"}},
        {"want": ["word_count"]},
        {"workflow": bound, "input": {"summary": "a b c"}},
    ):
        assert (await customer.at(other).task(**request))["output"] == both
    assert {key for call in old.calls for key in call["input"]} == {"text"}
    assert {key for call in new.calls for key in call["input"]} == {"body"}
    assert (await customer.task(checks={"word_count": {"min": 9}}))["steps"][0]["flags"]
    assert "twice" in refusal(await customer.order(input={"text": "a", "body": "b"}), 422)
    old.answer = ok(word_count=0)
    assert (await customer.task(agent="acme/agent"))["status"] == "failed"

    await add(market, "total", COUNT, unit="words")
    await deprecate(market, "tally", "total")
    restarted = customer.at(await deployment.start())
    assert (await restarted.task(agent="rival/agent"))["output"] == both | {"total": 3}
    uses = (await restarted.read("/v1/fields/word_count/usage"))["items"]
    assert [(use["agent"], use["role"]) for use in uses] == [
        ("acme/agent", "produces"),
        ("rival/agent", "produces"),
    ]


async def test_a_running_task_outlives_a_deprecation(market, seller, customer):
    finish = asyncio.Event()

    async def summarise(_):
        await finish.wait()
        return ok(summary="In short.")

    await add(market, "gist", TEXT)
    first = await seller.sell(summarise, name="first", id="text.sum_up", outputs=["summary"])
    await seller.sell(ok(word_count=2), name="second", inputs=["summary"])
    ordered = asyncio.create_task(customer.task(want=["word_count"]))
    await eventually(lambda: first.calls)

    assert (await deprecate(market, "summary", "gist")).is_success
    finish.set()

    assert (await ordered)["output"] == {
        "summary": "In short.",
        "gist": "In short.",
        "word_count": 2,
    }


async def test_a_deprecation_that_would_break_something_is_refused(market, seller):
    await seller.send("/v1/agents", manifest(capability("text.sum_up", outputs=["summary"])))

    assert "acme/agent uses both" in refusal(await deprecate(market, "summary", "text"), 409)
    assert "schema differs" in refusal(await deprecate(market, "product_sku", "text"), 409)
    assert "unit differs" in refusal(await deprecate(market, "character_count", "word_count"), 409)
    assert "itself" in refusal(await deprecate(market, "text", "plain_text"), 409)
    assert "alias" in refusal(await deprecate(market, "tldr", "text"), 404)
    refusal(await deprecate(market, "text", "unheard_of"), 404)
    refusal(await seller.post("/v1/fields/translation/deprecate", {"replaced_by": "text"}), 403)
    await seller.send("/v1/agents", manifest(version="2.0.0"))
    assert "The contract of" in refusal(await deprecate(market, "summary", "text"), 409)
    assert (await seller.read("/v1/fields?status=deprecated"))["items"] == []

    for _ in range(2):
        assert (await deprecate(market, "translation", "text")).is_success
    assert "itself" in refusal(await deprecate(market, "text", "translation"), 409)
    assert "already" in refusal(await deprecate(market, "translation", "summary"), 409)


@pytest.mark.parametrize(
    ("one", "other", "differs"),
    [
        ({"enum": ["a", "b"], "description": "x"}, {"enum": ["b", "a"]}, None),
        (
            {"items": {"required": ["a", "b"], "title": "x"}},
            {"items": {"required": ["b", "a"]}},
            None,
        ),
        ({"properties": {"title": {"type": "string"}}}, {"properties": {}}, "schema"),
        ({"const": {"title": "a"}}, {"const": {"title": "b"}}, "schema"),
        ({"const": True}, {"const": 1}, "schema"),
        ({"prefixItems": [True, False]}, {"prefixItems": [False, True]}, "schema"),
    ],
)
def test_schemas_are_equivalent_apart_from_remarks_and_order(one, other, differs):
    assert difference(FieldProposal("a", "A.", one), FieldProposal("b", "B.", other)) == differs
