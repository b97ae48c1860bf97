"""From a proposal to an approved field."""

from tests.harness import capability, manifest
from tests.harness.clocks import SkippingClock
from tests.harness.models import error, scripted_model
from tests.harness.refusals import refusal

SHOE = {"name": "shoe_size", "description": "An EU shoe size.", "schema": {"type": "number"}}
PATH = "/v1/fields/shoe_size"


async def trail(party):
    events = (await party.read(f"{PATH}/history"))["items"]
    return [(event["action"], event["by"]) for event in reversed(events)]


async def alike(party, **proposal):
    answer = await party.send("/v1/fields", SHOE | proposal)
    return {each["name"]: each["alike_in"] for each in answer["near_duplicates"]}


async def test_a_proposal_is_rejected_mended_and_approved(market, seller):
    operator, fitter = market.operator, manifest(capability("shoe.fit", inputs=["foot_size"]))
    assert (await seller.send("/v1/fields", SHOE))["status"] == "proposed"
    assert "already" in refusal(await seller.post("/v1/fields", SHOE), 409)
    refusal(await seller.post(f"{PATH}/approve"), 403)
    refusal(await seller.post(f"{PATH}/reject", {"reason": "No."}), 403)
    [waiting] = (await operator.read("/v1/proposals"))["items"]
    assert (waiting["name"], waiting["proposed_by"]) == ("shoe_size", "acme")

    await operator.send(f"{PATH}/reject", {"reason": "Give it a minimum."})

    assert (await operator.read("/v1/proposals"))["items"] == []
    [rejected] = (await seller.read("/v1/proposals"))["items"]
    assert (rejected["status"], rejected["reason"]) == ("rejected", "Give it a minimum.")
    refusal(await operator.post(f"{PATH}/approve"), 409)
    mended = SHOE | {"schema": {"type": "number", "minimum": 15}, "aliases": ["foot_size"]}
    await seller.send("/v1/fields", mended)
    refusal(await seller.post("/v1/agents", fitter), 422)

    for _ in range(2):
        assert (await operator.send(f"{PATH}/approve"))["status"] == "approved"

    await seller.send("/v1/agents", fitter)
    assert (await market.stranger.read("/v1/fields/foot_size"))["schema"] == mended["schema"]
    assert "Deprecate" in refusal(await operator.post(f"{PATH}/reject", {"reason": "No."}), 409)
    proposed, approved = ("proposed", "acme"), ("approved", "operator")
    whole = [proposed, ("rejected", "operator"), proposed, approved]
    assert await trail(seller) == await trail(operator) == whole
    assert await trail(market.stranger) == [approved]


async def test_a_bad_proposal_is_refused_with_its_cause(market, seller):
    for changes, status, words in [
        ({"name": "text"}, 409, "exists already"),
        ({"name": "tldr"}, 409, 'means the field "summary"'),
        ({"aliases": ["sku"]}, 409, 'means the field "product_sku"'),
        ({"aliases": ["shoe_size"]}, 400, "aliases"),
        ({"name": "Shoe Size"}, 400, "lower-case"),
        ({"schema": {"type": "shoe"}}, 400, "schema"),
    ]:
        assert words in refusal(await seller.post("/v1/fields", SHOE | changes), status)
    refusal(await market.operator.post(f"{PATH}/approve"), 404)

    await seller.send("/v1/fields", SHOE | {"aliases": ["size"]})
    await seller.send("/v1/fields", SHOE | {"name": "hat_size", "aliases": ["size"]})
    await market.operator.send(f"{PATH}/approve")
    assert '"size"' in refusal(await market.operator.post("/v1/fields/hat_size/approve"), 409)


async def test_a_proposal_is_secret_and_holds_its_name_only_for_a_while(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, rival = await market.account("acme"), await market.account("rival")
    await seller.send("/v1/fields", SHOE | {"description": "A secret plan."})

    for party in (rival, market.stranger):
        for path in (PATH, f"{PATH}/history", f"{PATH}/usage"):
            refusal(await party.get(path), 404)
        assert (await party.read("/v1/fields?status=proposed"))["items"] == []
    assert (await rival.read("/v1/proposals"))["items"] == []
    assert "shoe_size" not in (await rival.get("/v1/dictionary")).text
    assert "acme" not in refusal(await rival.post("/v1/fields", SHOE), 409)
    assert await alike(rival, name="shoe_sizes") == {}
    first, second = (await market.operator.read("/v1/proposals"))["items"]
    assert (first["name"], second["near_duplicates"][0]["name"]) == ("shoe_size", "shoe_size")

    clock.seconds += 14 * 86_400
    refusal(await seller.post("/v1/fields", SHOE), 409)
    assert (await rival.send("/v1/fields", SHOE))["proposed_by"] == "rival"

    assert await trail(seller) == [("proposed", "acme"), ("displaced", None)]
    assert await trail(rival) == [("proposed", "rival")]
    refusal(await seller.get(PATH), 404)


async def test_a_proposal_is_shown_its_near_duplicates(market, seller):
    text, count = {"type": "string"}, {"type": "integer", "minimum": 0}
    moods = {"type": "string", "enum": ["mixed", "neutral", "negative", "positive"]}
    tally = {"description": "The many words in a text.", "schema": count, "unit": "words"}

    assert await alike(seller) == {}
    assert (await alike(seller, name="prodcut_title", schema=text))["product_title"] == [
        "name",
        "type",
    ]
    assert await alike(seller, name="count_of_words") == {"word_count": ["name"]}
    assert (await alike(seller, name="brand_names"))["product_brand"] == ["alias"]
    assert await alike(seller, name="mood", schema=moods) == {"sentiment": ["type"]}
    found = await alike(seller, name="tally", **tally)
    assert next(iter(found.items())) == ("word_count", ["meaning", "type"])

    await seller.send("/v1/fields", SHOE | {"name": "xie_ma", "description": "欧洲标准的鞋子尺码"})
    await market.operator.send("/v1/fields/xie_ma/approve")
    assert (
        "meaning" in (await alike(seller, name="chi", description="鞋子尺码，欧洲标准"))["xie_ma"]
    )


async def test_embeddings_find_a_meaning_that_shares_no_word(deployment):
    synonyms = ("A digest.", "The main points of a longer text")
    async with scripted_model() as model:
        model.vector = lambda text: [1, 0] if text.startswith(synonyms) else [0, 1]
        market = await deployment.start(**model.settings(embedding_model="scripted"))
        seller = await market.account("acme")

        assert await alike(seller, name="gist", description="A digest.") == {"summary": ["meaning"]}

        model.vector = lambda _: error(400)
        assert await alike(seller, name="count_of_words") == {"word_count": ["name"]}
        await market.stop()
