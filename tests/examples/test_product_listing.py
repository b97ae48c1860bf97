"""The product listing's four sellers, through the marketplace's own rules."""

from xml.etree import ElementTree

import pytest

from piecework.cli.local_run.runner import LocalRunner
from piecework.examples.product_listing import (
    banner_painter,
    buyer_desk,
    copywriter,
    product_picker,
)
from tests.harness.models import scripted_model

KETTLE = {
    "product_title": "Heron Kettle",
    "product_description": "It boils a cup in 45 seconds. Safe for induction hobs.\nWeight: 1.1 kg",
    "product_features": ["Made of steel", "Holds 1.7 l", "The lid is not removable", "两年保修"],
}


@pytest.fixture(scope="module")
def sellers():
    modules = (product_picker, copywriter, banner_painter, buyer_desk)
    return LocalRunner(*(module.agent for module in modules))


async def output(sellers, capability, **input):
    result = await sellers.call(capability, input)
    assert result.outcome == "verified", result.detail
    return result.output


async def test_the_choice_follows_profit_and_audience_and_is_never_a_loss(sellers):
    candidates = [
        {"title": "Loss", "price": 5, "cost": 6, "rating": 5, "monthly_sales": 9_000},
        {"title": "Tent for campers", "price": 20, "cost": 10, "monthly_sales": 50},
        {"title": "Lamp", "price": 30, "cost": 12.34, "monthly_sales": 100},
    ]
    chosen = await output(sellers, "product.select", product_candidates=candidates)
    assert (chosen["product_title"], chosen["product_price_tag"]) == ("Lamp", "30")
    assert "a profit of 1,766 a month" in chosen["selection_reason"]
    chosen = await output(
        sellers, "product.select", product_candidates=candidates, target_audience="a new camper"
    )
    assert chosen["product_title"] == "Tent for campers"
    bare = await output(sellers, "product.select", product_candidates=[{"title": "A"}])
    assert (bare["product_price_tag"], "the first" in bare["selection_reason"]) == ("", True)
    refused = await sellers.call("product.select", {"product_candidates": candidates[:1]})
    assert "above its cost" in refused.detail


async def test_the_copy_is_the_facts_with_no_drawback_hidden(sellers):
    copy = await output(sellers, "product.write_copy", **KETTLE)
    assert copy["product_tagline"] == "It boils a cup in 45 seconds."
    assert copy["product_copy"].split("\n\n")[2:] == [
        "Highlights\n• Holds 1.7 l\n• Made of steel\n• 两年保修",
        "Good to know\n• The lid is not removable",
    ]
    bare = await sellers.call("product.write_copy", {"product_title": "A", "product_features": []})
    assert "nothing to say" in bare.detail


@pytest.mark.parametrize("title", ['<b>&"{x}\x07', "W" * 120, "竹" * 120, "word " * 24])
async def test_a_banner_is_svg_that_holds_the_whole_title_as_text(sellers, title):
    input = {"product_title": title, "product_tagline": "</text>", "product_price_tag": "€9"}
    drawn = await output(sellers, "product.draw_banner", **input)
    file, content = sellers.stores.files[drawn["banner_file"]]
    texts = ElementTree.fromstring(content).findall("{*}text")
    assert file.media_type == "image/svg+xml"
    assert all(0 < int(each.get("y")) < 628 for each in texts)
    written = "".join(each.text for each in texts).replace(" ", "")
    assert written == title.replace(" ", "").replace("\x07", "") + "</text>€9"


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("How heavy is the kettle?", "Weight: 1.1 kg."),
        ("What's it made of?", "Made of steel."),
        ("How much does it hold?", "Holds 1.7 l."),
        ("How much is it?", "The price is £25."),
        ("Does it work on an induction hob?", "Safe for induction hobs."),
        ("Is the lid removable?", "The lid is not removable."),
        ("保修多久？", "两年保修."),
        ("Is it dishwasher safe?", None),
        ("How heavy is the lid?", None),
        ("Do you ship to Norway?", None),
        ("What colour is it?", None),
        ("?", None),
    ],
)
async def test_a_question_is_answered_from_the_facts_or_not_at_all(sellers, question, answer):
    input = KETTLE | {"buyer_questions": [question], "product_price_tag": "£25"}
    [given] = (await output(sellers, "product.answer", **input))["buyer_answers"]
    assert given["is_answered"] == bool(answer)
    assert given["answer"] == (answer or "The product's facts do not say. Please ask the seller.")


async def test_a_models_words_stand_only_on_the_facts(sellers, monkeypatch):
    async with scripted_model() as model:
        model.configure(monkeypatch)
        replies = [("Yes, steel.", "Made of steel"), ("Yes.", "Dishwasher safe")]
        model.answer = {"replies": [{"text": text, "facts": [fact]} for text, fact in replies]}
        questions = ["Is it metal?", "Can it go in the dishwasher?"]
        result = await sellers.call("product.answer", KETTLE | {"buyer_questions": questions})
        taglines = []
        for tagline in ("Tea in 45 seconds", "Tea in 10 seconds"):
            model.answer = {"product_copy": "A steel kettle.", "product_tagline": tagline}
            copy = await output(sellers, "product.write_copy", **KETTLE)
            taglines.append(copy["product_tagline"])
    assert [each["is_answered"] for each in result.output["buyer_answers"]] == [True, False]
    assert result.usage.meters["tokens"] > 0
    assert taglines == ["Tea in 45 seconds", "It boils a cup in 45 seconds."]
