"""Imports at a marketplace: going live at once, and importing again."""

import json

from tests.cli.terminal import says
from tests.harness import manifest, ok
from tests.harness.imports import (
    INTEGER,
    TEXT,
    api,
    ask_import,
    imported,
    upstream,
)
from tests.harness.refusals import refusal

SEARCH = ("search", {"query": TEXT}, {"hits": INTEGER})


def ids(draft):
    return [each["id"] for each in draft["manifest"]["capabilities"]]


async def test_two_sellers_who_import_search_are_each_reached_and_paid(
    market, seller, rival, customer, folder
):
    async with upstream(hits=1) as ours, upstream(hits=2) as theirs:
        ours.document = api(SEARCH, url=ours.url)
        said = await says(seller, f"import openapi {ours.url}/openapi.json --price 0.10")
        second = await imported(rival, api(SEARCH, url=theirs.url), choices={"price": "0.20"})

        assert "acme/books 1.0.0 is live" in said
        refusal(await rival.get("/v1/imports/acme/books"), 404)

        first = await customer.task(capability="acme.books.search", input={"query": "a"})
        last = await customer.task(capability=ids(second)[0], input={"query": "b"})

    assert (first["output"], last["output"]) == ({"hits": 1}, {"hits": 2})
    assert [each.requests[0].query["query"] for each in (ours, theirs)] == ["a", "b"]
    assert [(await each.balance())["earnings"] for each in (seller, rival)] == [
        "0.085000",
        "0.170000",
    ]
    assert (await market.operator.read("/v1/proposals"))["items"] == []


async def test_an_operation_offered_as_a_capability_competes_with_native_agents(
    seller, rival, customer
):
    await rival.sell(ok(word_count=3), price="0.50")
    async with upstream(n="7") as served:
        document = api(("count", {"body": TEXT}, {"n": TEXT}), url=served.url)
        choices = {"offer_as": {"count": "text.count_words"}, "price": "0.01"}

        unmapped = await ask_import(seller, document, choices=choices)
        choices["fields"] = {"body": "text", "count:n": "word_count"}
        mapped = await ask_import(seller, document, choices=choices)
        task = await customer.task(max_price="0.05")

    assert "--map" in refusal(unmapped, 400)
    assert (mapped.status_code, mapped.json()["listing"]["status"]) == (201, "live")
    assert (task["output"], task["steps"][0]["agent"]) == ({"word_count": 7}, "acme/books")


async def test_a_reimport_keeps_published_edits_and_its_id(seller):
    first = await imported(seller, api(SEARCH), choices={"price": "0.30"})
    edited = first["manifest"] | {"version": "1.0.1", "description": "In my own words."}
    await seller.send("/v1/agents", edited)

    same = await imported(seller, api(SEARCH))
    grown = api(("search", {"query": TEXT, "shelf": INTEGER}, {"hits": INTEGER}))
    preview = await imported(seller, grown, dry_run=True)
    assert (preview["listing"], (await seller.read("/v1/proposals"))["items"]) == (None, [])
    later = await imported(seller, grown)

    assert (same["changes"], same["manifest"], same["listing"]["status"]) == ([], edited, "live")
    listing = await seller.read("/v1/agents/acme/books")
    [offer] = listing["capabilities"]
    assert (listing["version"], listing["description"]) == ("1.0.2", "In my own words.")
    assert (offer["id"], offer["price"]["base"]) == ("acme.books.search", "0.300000")
    assert (ids(later), offer["inputs"]) == (["acme.books.search"], ["query", "shelf"])


async def test_mapping_a_field_later_keeps_its_callers_and_refuses_prose_as_a_number(
    seller, customer
):
    async with upstream(hits=1, note="None left.") as served:
        search = ("search_search_get", {"query": TEXT}, {"hits": INTEGER, "note": TEXT})
        document = api(search, url=served.url)
        document["paths"]["/search"] = document["paths"].pop("/search_search_get")
        await imported(seller, document)
        wrong = await ask_import(seller, document, choices={"fields": {"note": "word_count"}})
        fields = {"query": "text", "hits": "word_count"}
        mapped = await imported(seller, document, choices={"fields": fields})
        again = await imported(seller, document)
        for name in ("query", "text"):
            task = await customer.task(capability="acme.books.search", input={name: "a"})
            assert task["output"] == {"hits": 1, "word_count": 1, "note": "None left."}

    assert "has the type string" in refusal(wrong, 400)
    assert (again["changes"], again["manifest"]) == ([], mapped["manifest"])


async def test_an_import_in_approved_fields_keeps_their_names(market, seller):
    """Imports used to propose such fields, and the baseline had them as the dictionary's."""
    fields = [{"name": "books_query", "description": "What to look for.", "schema": TEXT}]
    await market.operator.send("/v1/dictionary", {"fields": fields})
    first = await imported(seller, api(SEARCH), choices={"fields": {"query": "books_query"}})
    earlier = first["baseline"]["operations"]["search"]
    [slot] = earlier["slots"]["input"].values()
    slot["field"] = "books_query"
    del earlier["fields"]["query"]
    again = {"edited": first["manifest"], "baseline": first["baseline"]}

    same = await imported(seller, api(SEARCH), **again)
    changed = await imported(seller, api(("search", {"query": INTEGER}, {"hits": INTEGER})))

    assert (same["changes"], same["manifest"]) == ([], first["manifest"])
    [offer] = changed["manifest"]["capabilities"]
    assert (offer["id"], offer["inputs"]) == ("acme.books.search", ["books_query"])
    assert offer["fields"][0]["schema"] == INTEGER


async def test_an_import_replaces_no_other_listing(seller):
    await seller.send("/v1/agents", manifest(name="native"))
    await imported(seller, api(SEARCH))
    unrelated = api(("count", {"text": TEXT}, {"word_count": INTEGER}))

    assert "--name" in refusal(await ask_import(seller, api(SEARCH, title="Native")), 409)
    assert "--name" in refusal(await ask_import(seller, unrelated), 409)


async def test_an_import_that_cannot_be_published_leaves_nothing_behind(deployment):
    market = await deployment.start(allow_private_endpoints=False)
    seller = await market.account("acme")
    reader = await seller.new_key(scopes=["read"])
    async with upstream() as served:
        refused = [
            (await ask_import(seller, source_url=f"{served.url}/x"), 400, "not public"),
            (await ask_import(seller, api(SEARCH, url=served.url)), 422, "not public"),
            (await ask_import(seller, api(SEARCH) | {"servers": []}), 422, "--url"),
            (await ask_import(seller, json.loads("[" * 150 + "]" * 150)), 413, "nest"),
            (await ask_import(seller), 400, "source_url or a document"),
            (await ask_import(reader, api(SEARCH)), 403, "sell"),
        ]

    for response, status, cause in refused:
        assert cause in refusal(response, status)
    assert served.requests == []
    assert [(await seller.read(f"/v1/{list}"))["items"] for list in ("proposals", "imports")] == [
        [],
        [],
    ]
