"""`piecework import --dry-run`, with no marketplace."""

import json
from pathlib import Path

import pytest
import yaml

from piecework_schemas import limits
from tests.cli.terminal import as_json, piecework
from tests.harness.imports import INTEGER, TEXT, api, described, tool

pytestmark = pytest.mark.usefixtures("folder")
NUMBER = {"type": "number"}


def drafted(document, options="", kind="mcp"):
    Path("shop.json").write_text(json.dumps(document))
    return as_json(f"import {kind} shop.json --dry-run {options}")


def refusal(document, options):
    Path("shop.json").write_text(json.dumps(document))
    return piecework(f"import mcp shop.json --dry-run {options}", exits=1).stderr


def offers(draft):
    return {each["id"].partition(".")[2]: each for each in draft["manifest"]["capabilities"]}


def edit(change):
    manifest = yaml.safe_load(Path("m.yaml").read_text())
    change(manifest, offers({"manifest": manifest}))
    Path("m.yaml").write_text(yaml.safe_dump(manifest))


@pytest.mark.parametrize(
    ("name", "schema", "field", "basis"),
    [
        ("pageTitle", TEXT, "page_title", "name"),
        ("title_of_page", TEXT, "page_title", "name"),
        ("raw-html", TEXT, "page_html", "alias"),
        ("text", described("The text to translate."), "text", "name"),
        ("product_weight", described("Its mass, in kilograms.", NUMBER), "product_weight", "name"),
    ],
)
def test_a_sure_match_is_applied(name, schema, field, basis):
    draft = drafted([tool("work", {name: schema}, {"done": INTEGER})])

    match = draft["matches"][0]
    work = offers(draft)["work"]
    meant = {each["name"]: each.get("same_as") for each in work["fields"]}
    assert [meant.get(each, each) for each in work["inputs"]] == [field] == [match["field"]]
    assert (match["basis"], match["confidence"] >= 0.9) == (basis, True)


@pytest.mark.parametrize(
    ("name", "schema", "field", "doubt"),
    [
        ("url", TEXT, "page_url", "formats"),
        ("writer", described("Who wrote the web page."), "page_author", "names differ"),
        ("message", described("The commit message."), "message", "commit message"),
        ("language", TEXT, "language", "formats"),
        ("word_count", TEXT, "word_count", "type is string"),
        ("sentiment", {"type": "string", "enum": ["up", "down"]}, "sentiment", "different values"),
        ("product_weight", described("In grams.", NUMBER), "product_weight", "grams"),
        ("max_words", INTEGER, "max_words", "minimum of 1"),
        ("latitude", NUMBER, "latitude", "minimum of -90"),
        ("product_price", NUMBER, "product_price", "currency"),
        ("product_rating", NUMBER | {"maximum": 10}, "product_rating", "ranges"),
    ],
)
def test_a_doubtful_match_is_listed_and_applied_only_when_accepted(name, schema, field, doubt):
    tools = [tool("read_page", {name: schema}, {"done": INTEGER})]

    draft, accepted = drafted(tools), drafted(tools, f"--accept {name}")

    best = draft["matches"][0]["suggestions"][0]
    assert (best["field"], doubt in best["doubt"], best["confidence"] < 0.9) == (field, True, True)
    assert offers(draft)["read_page"]["inputs"] == [name]
    assert offers(accepted)["read_page"]["inputs"] == [field]
    declared = {it["name"]: it.get("same_as") for it in offers(accepted)["read_page"]["fields"]}
    assert declared == {"done": None, "other_text": None} | ({name: field} if name != field else {})


def test_an_accepted_match_converts_the_agents_type_and_unit():
    tools = [tool("weigh", {"product_weight": described("Mass in grams.")})]

    mapping = offers(drafted(tools, "--accept product_weight"))["weigh"]["mapping"]

    assert mapping["product_weight"] == {
        "path": "product_weight",
        "unit": "grams",
        "type": "string",
    }


def test_each_operation_keeps_its_own_names_whatever_their_types():
    draft = drafted(
        [
            tool(
                "a", {"owner": described("Who owns the repository."), "user_id": TEXT, "id": TEXT}
            ),
            tool("b", {"owner": described("Who owns this repository"), "userId": TEXT, "id": TEXT}),
            tool("c", {"owner": described("A pet's keeper."), "user_id": INTEGER, "名前": TEXT}),
        ]
    )

    a, b, c = (offers(draft)[name] for name in "abc")
    assert a["inputs"] == b["inputs"] == ["owner", "user_id", "id"]
    assert c["inputs"][:2] == ["owner", "user_id"]
    assert [each["fields"][1]["schema"] for each in (b, c)] == [TEXT, INTEGER]


def test_ids_are_distinct_and_owe_nothing_to_order_or_newcomers():
    names = ["api-search", "api search", "apiSearch", "搜索", "查找", "x" * 100, "x" * 101, "list"]
    tools = [tool(name, {"q": TEXT}) for name in names]

    forwards, backwards = drafted(tools, "--manifest m.yaml"), drafted(tools[::-1])
    later = drafted([tool("List", {}), tool("api_search", {}), *tools], "--manifest m.yaml")

    assert forwards["manifest"] == backwards["manifest"]
    routes = forwards["manifest"]["runtime"]["tools"]
    assert sorted(routes.values()) == sorted(names)
    assert routes.items() < later["manifest"]["runtime"]["tools"].items()


def test_what_changes_things_has_effects():
    document = api(("find", {}, {"count": INTEGER}))
    document["paths"]["/find"]["delete"] = {"operationId": "burn", "responses": {}}

    found = offers(drafted(document, kind="openapi"))

    assert (found["find"]["effects"], found["burn"]["effects"]) == ([], ["books.burn:ran"])


def test_tokens_are_billed_once_they_have_a_price():
    Path("chat.json").write_text(json.dumps({"model": "small", "messages": []}))
    line = "import openai chat.json --dry-run --model small --price 0"

    free, metered = as_json(line), as_json(f"{line} --meter tokens=0.002/1000")

    assert any("--meter tokens=" in warning for warning in free["warnings"])
    price = metered["manifest"]["capabilities"][0]["price"]
    meter = price["meters"]["tokens"]
    assert (price["base"], meter["price"], meter["per"]) == ("0.000000", "0.002000", 1000)


def test_a_reimport_keeps_edits_and_choices_and_shows_what_changed():
    look = {"url": TEXT, "depth": INTEGER, "mode": TEXT, "old": TEXT}
    before = [
        tool("look", look, optional=("depth", "mode", "old"), description="Looks."),
        tool("count", {"text": TEXT}, description="Counts."),
        *(tool(name, {}) for name in ("gone", "unwanted")),
    ]
    drafted(before, "--manifest m.yaml --price 0.05 --map url=page_url")

    def by_hand(manifest, found):
        manifest["capabilities"].remove(found["unwanted"])
        found["look"] |= {
            "id": "page.look",
            "description": "Mine.",
            "optional_inputs": ["shop_old"],
        }
        found["look"]["mapping"] = {"page_url": "url", "shop_old": "old", "text": "$text"}
        manifest["runtime"]["tools"]["page.look"] = manifest["runtime"]["tools"].pop("shop.look")

    edit(by_hand)
    look = {"url": TEXT, "depth": INTEGER, "mode": TEXT, "fast": {"type": "boolean"}}
    after = [
        tool("look", look, optional=("depth", "fast"), description="Looks harder."),
        tool("count", {"text": TEXT}, description="Counts better."),
        *(tool(name, {}) for name in ("unwanted", "new")),
    ]
    draft = drafted(after, "--manifest m.yaml")

    look, count = offers(draft)["look"], offers(draft)["count"]
    assert (look["id"], look["description"], count["description"]) == (
        "page.look",
        "Mine.",
        "Counts better.",
    )
    assert (look["inputs"], look["optional_inputs"]) == (["page_url", "mode"], ["fast"])
    assert [each["name"] for each in draft["skipped"]] == ["new", "unwanted"]
    changes = {(each["action"], each["detail"]) for each in draft["changes"]}
    assert changes == {
        ("removed", 'the operation "gone"'),
        ("removed", 'the input "old"'),
        ("added", 'the input "fast"'),
        ("added", 'the input "mode"'),
        ("changed", 'description: "Counts." is now "Counts better."'),
        ("kept", "description: your edit, though the source changed"),
    }
    assert as_json("check m.yaml") == draft["manifest"]
    assert drafted(after, "--manifest m.yaml")["changes"] == []
    added = offers(drafted(after, "--manifest m.yaml --include new"))
    assert {each["price"]["base"] for each in added.values()} == {"0.050000"}


def test_comments_stay_with_their_entries():
    tools = [tool("look", {}, description="Looks.\n# Usage\nAt #1"), tool("old", {})]
    drafted(tools, "--manifest m.yaml")
    written = Path("m.yaml").read_text().replace("- id: shop.old", "# Going.\n- id: shop.old")
    Path("m.yaml").write_text(written.replace('"0.010000"', '"0.02"  # Agreed.', 1) + "# End.")

    draft = drafted([tools[0], tool("add", {})], "--manifest m.yaml --name store")

    written = Path("m.yaml").read_text()
    assert '    # Agreed.\n    base: "0.020000"' in written.partition("id: store.add")[0]
    assert "# Going.\ncapabilities:" in written
    assert [written.count(each) for each in ("# Edit this", "# Usage", "#1", "# End.")] == [1] * 4
    assert as_json("check m.yaml") == draft["manifest"]


def test_a_file_does_not_move_the_endpoint_that_the_publisher_gave():
    document = api(("find", {}, {"count": INTEGER}))
    drafted(document, "--manifest m.yaml --url https://mine.example", kind="openapi")

    again = drafted(document, "--manifest m.yaml", kind="openapi")

    assert again["manifest"]["runtime"]["url"] == "https://mine.example"


def test_an_agent_too_large_for_one_manifest_is_imported_in_parts():
    count = limits.CAPABILITIES_PER_MANIFEST + 20
    tools = [
        tool(f"tool_{n:03}", {}, description="1e3" if n else "Long. " * 900) for n in range(count)
    ]
    wordy = [each | {"description": "长" * limits.DESCRIPTION_CHARS} for each in tools[:400]]

    for document in (tools, wordy):
        Path("m.yaml").unlink(missing_ok=True)
        draft = drafted(document, "--manifest m.yaml")
        assert len(offers(draft)) + len(draft["skipped"]) == len(document)
        assert "--only" in draft["skipped"][0]["reason"]
        assert as_json("check m.yaml") == draft["manifest"]
    assert len(offers(drafted(tools, "--only 'tool_51*' --exclude tool_519"))) == 9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--only serch", 'Did you mean "search"?'),
        ("--map qery=text", 'Did you mean "query"?'),
        ("--map query=keywords", 'has the type string, but "keywords" has array'),
        ("--accept zork", "nothing is suggested"),
        ("--price -1", "cannot be negative"),
        ("--price 1,50", "not an amount"),
        ("--meter tokens=1", "counts nothing"),
        ("--name 'My Shop'", "lower-case"),
        ("--url https://me:hunter2@shop.example", "Give it as the credential"),
        ("--url http://[", "well-formed"),
        ("--manifest shop.json", ".yaml"),
    ],
)
def test_a_wrong_choice_is_told_its_cause(options, cause):
    assert cause in refusal([tool("search", {"query": TEXT, "zork": TEXT})], options)
