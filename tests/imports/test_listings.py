"""Imports at a marketplace: waiting for fields, going live, and importing again."""

import json

from piecework_schemas import limits
from tests.cli.terminal import at_terminal, says
from tests.harness import manifest, ok
from tests.harness.imports import (
    INTEGER,
    SECRET_KEY,
    TEXT,
    api,
    approved,
    ask_import,
    imported,
    reaches,
    upstream,
)
from tests.harness.refusals import refusal
from tests.harness.webhooks import listen

SEARCH = ("search", {"query": TEXT}, {"hits": INTEGER})


def ids(draft):
    return [each["id"] for each in draft["manifest"]["capabilities"]]


async def test_two_sellers_who_import_search_are_each_reached_and_paid(
    deployment, market, seller, rival, customer, folder
):
    listener, other = await listen(seller), await deployment.start(secret_key=SECRET_KEY)
    async with upstream(hits=1) as ours, upstream(hits=2) as theirs:
        ours.document = api(SEARCH, url=ours.url)
        said = await says(seller, f"import openapi {ours.url}/openapi.json --price 0.10")
        second = await imported(rival, api(SEARCH, url=theirs.url), choices={"price": "0.20"})

        assert "goes live once the operator approves 2 fields" in said
        refusal(await customer.get("/v1/agents/acme/books"), 404)
        refusal(await rival.get("/v1/imports/acme/books"), 404)
        refusal(await seller.post("/v1/proposals/approve", {"names": ["books_query"]}), 403)
        assert "rival/books" in await says(market.operator, "imports list")
        async with at_terminal(market.operator.at(other), "imports approve acme/books") as review:
            await review.shows("books_query")
            await review.answers("fields?", "y")
            await review.shows("Approved")
        await reaches(seller, "acme/books", "live")
        await approved(rival, second)

        first = await customer.task(capability="acme.books.search", input={"books_query": "a"})
        last = await customer.task(capability=ids(second)[0], input={"books_search_query": "b"})

    assert (first["output"], last["output"]) == ({"books_hits": 1}, {"books_search_hits": 2})
    assert [each.requests[0].query["query"] for each in (ours, theirs)] == ["a", "b"]
    assert [(await each.balance())["earnings"] for each in (seller, rival)] == [
        "0.085000",
        "0.170000",
    ]
    [notice] = await listener.notices(1)
    assert (notice["type"], notice["data"]["name"]) == ("listing.live", "acme/books")
    assert len(await listener.deliveries()) == 1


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


async def test_a_reimport_keeps_published_edits_and_outgrows_its_contract(seller):
    first = await imported(seller, api(SEARCH), choices={"price": "0.30"})
    await approved(seller, first)
    edited = first["manifest"] | {"version": "1.0.1", "description": "In my own words."}
    await seller.send("/v1/agents", edited)

    same = await imported(seller, api(SEARCH))
    grown = api(("search", {"query": TEXT, "shelf": INTEGER}, {"hits": INTEGER}))
    preview = await imported(seller, grown, dry_run=True)
    assert (preview["listing"], (await seller.read("/v1/proposals"))["items"]) == (None, [])
    later = await imported(seller, grown)

    assert (same["changes"], same["manifest"], same["listing"]["status"]) == ([], edited, "live")
    assert [each["name"] for each in later["proposed_fields"]] == ["books_shelf"]
    assert (await seller.read("/v1/agents/acme/books"))["version"] == "1.0.1"
    await approved(seller, later)
    listing = await seller.read("/v1/agents/acme/books")
    [offer] = listing["capabilities"]
    assert (listing["version"], listing["description"]) == ("1.0.2", "In my own words.")
    assert (offer["id"], offer["price"]["base"]) == ("acme.books.search-v2", "0.300000")
    assert ids(await imported(seller, grown)) == ["acme.books.search-v2"]


async def test_a_rejected_field_stalls_the_listing_until_it_is_imported_again(market, seller):
    operator, listener = market.operator, await listen(seller)
    document = api(SEARCH, ("weigh", {"isbn": TEXT}, {"hits": INTEGER}))
    await imported(seller, document)
    await operator.send("/v1/fields/books_hits/approve")
    await operator.send("/v1/fields/books_query/reject", {"reason": "Use text."})
    stalled = await reaches(seller, "acme/books", "stalled")
    await operator.send("/v1/fields/books_isbn/reject", {"reason": "Not here."})

    again = await imported(seller, document, choices={"fields": {"query": "text"}})

    assert '"books_query" was rejected: "Use text."' in stalled["problem"]
    assert (await listener.notices(1))[0]["type"] == "listing.stalled"
    assert (again["listing"]["status"], ids(again)) == ("live", ["acme.books.search"])
    assert "Not here." in again["skipped"][0]["reason"]
    mended = await imported(seller, document, choices={"fields": {"isbn": "product_sku"}})
    assert ids(mended) == ["acme.books.search", "acme.books.weigh"]


async def test_a_field_that_the_operator_merges_serves_only_if_its_schema_fits(market, seller):
    operator = market.operator
    fields = [{"name": "search_words", "description": "What to look for.", "schema": TEXT}]
    await operator.send("/v1/dictionary", {"fields": fields})
    await imported(seller, api(SEARCH))
    await imported(seller, api(SEARCH, title="Films"))
    await operator.send("/v1/proposals/approve", {"names": ["books_hits", "films_hits"]})

    for field, alias in (("search_words", "books_query"), ("keywords", "films_query")):
        await operator.request("PATCH", f"/v1/fields/{field}", json={"aliases": [alias]})

    await reaches(seller, "acme/books", "live")
    assert 'is now "keywords"' in (await reaches(seller, "acme/films", "stalled"))["problem"]
    assert (await imported(seller, api(SEARCH)))["proposed_fields"] == []
    await says(seller, "imports withdraw films --yes")
    refusal(await seller.get("/v1/imports/acme/films"), 404)
    assert "pause" in refusal(await seller.delete("/v1/imports/acme/books"), 409)


async def test_an_import_replaces_no_other_listing(market, seller):
    await seller.send("/v1/agents", manifest(name="native"))
    waiting = await imported(seller, api(SEARCH))
    unrelated = api(("count", {"text": TEXT}, {"word_count": INTEGER}))

    assert "--name" in refusal(await ask_import(seller, api(SEARCH, title="Native")), 409)
    assert "--name" in refusal(await ask_import(seller, unrelated), 409)
    await seller.send("/v1/agents", manifest(name="books", version="2.0.0"))
    names = [each["name"] for each in waiting["proposed_fields"]]
    await market.operator.send("/v1/proposals/approve", {"names": names})

    assert "Another version" in (await reaches(seller, "acme/books", "stalled"))["problem"]
    assert (await seller.read("/v1/agents/acme/books"))["version"] == "2.0.0"


async def test_an_import_that_cannot_be_published_leaves_nothing_behind(deployment):
    market = await deployment.start(allow_private_endpoints=False)
    seller = await market.account("acme")
    reader = await seller.new_key(scopes=["read"])
    too_many = range(limits.PROPOSALS_PER_ACCOUNT // 50 + 1)
    wide = [(f"o{n}", {f"f_{n}_{m}": TEXT for m in range(50)}, {"n": TEXT}) for n in too_many]
    async with upstream() as served:
        refused = [
            (await ask_import(seller, source_url=f"{served.url}/x"), 400, "not public"),
            (await ask_import(seller, api(SEARCH, url=served.url)), 422, "not public"),
            (await ask_import(seller, api(SEARCH) | {"servers": []}), 422, "--url"),
            (await ask_import(seller, api(*wide)), 413, "--only"),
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
