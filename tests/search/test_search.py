"""Searching the catalog by words, fields, price and score."""

from tests.harness import capability, eventually, failure, manifest, ok

READER = capability(
    "page.extract",
    "0.30",
    description="Returns the title of an article. 提取网页的标题。",
    use_when="You have a café's menu.",
    inputs=["page_html"],
    optional_inputs=["page_url"],
    outputs=["page_title"],
)
DIGEST = capability(
    "text.summarize", "0.20", description="Shortens articles, and extracts.", outputs=["summary"]
)
COUNTER = capability(price="0.10", description="Counts, as a page editor would. 统计字数。")


async def found(party, **query):
    page = await party.read("/v1/search", params=query)
    return [hit["capability"] for hit in page["items"]]


async def test_plurals_agent_nouns_and_the_names_of_languages_are_found(market, seller):
    described = {
        "code.one": "Wraps an API in C++17.",
        "code.two": "Can classify C# code.",
        "code.three": "Lints C and R.",
    }
    offered = (capability(id, description=text) for id, text in described.items())
    await seller.send("/v1/agents", manifest(*offered))

    for query, expected in [
        ("APIs", "code.one"),
        ("classifier", "code.two"),
        ("C++", "code.one"),
        ("c#", "code.two"),
        ("C", "code.three"),
        ("R", "code.three"),
    ]:
        assert await found(market.stranger, q=query) == [expected], query


async def test_words_and_filters(market, seller, rival):
    await seller.send("/v1/agents", manifest(READER, DIGEST, name="bookworm"))
    await rival.send("/v1/agents", manifest(COUNTER, name="abacus", description="Wooden beads."))
    reader, digest, counter = READER["id"], DIGEST["id"], COUNTER["id"]

    for query, expected in [
        ({"q": "extraction"}, [reader, digest]),
        ({"q": "Summaries of the articles"}, [digest, reader]),
        ({"q": "text.count_words"}, [counter, digest]),
        ({"q": "pages"}, [reader, counter]),
        ({"q": "CAFE"}, [reader]),
        ({"q": "tldr"}, [digest]),
        ({"q": "abacus"}, [counter]),
        ({"q": "wood wooden"}, [counter]),
        ({"q": "网页标题"}, [reader]),
        ({"q": "字"}, [counter]),
        ({"q": "zeppelin"}, []),
        ({"q": "the '; -- % \\"}, []),
        ({"sort": "price"}, [counter, digest, reader]),
        ({"q": "page", "sort": "price"}, [counter, reader]),
        ({"q": "extract page title html", "sort": "price"}, [reader]),
        ({"capability": digest}, [digest]),
        ({"input": "page_url"}, [reader]),
        ({"input": "plain_text", "output": "num_words"}, [counter]),
        ({"q": "page", "account": "rival"}, [counter]),
        ({"max_price": "0.20", "sort": "price"}, [counter, digest]),
        ({"max_price": "0.099999"}, []),
    ]:
        assert await found(market.stranger, **query) == expected, query

    [hit] = (await market.stranger.read("/v1/search?q=menu"))["items"]
    assert (hit["listing"], hit["description"]) == ("acme/bookworm", READER["description"])
    assert (hit["inputs"], hit["outputs"]) == (["page_html"], ["page_title"])
    assert (hit["price"]["base"], hit["scores"]["samples"]) == ("0.300000", 0)

    await market.operator.request("PATCH", "/v1/fields/summary", json={"aliases": ["gist"]})
    assert await found(market.stranger, q="gist", output="gist") == [digest]


async def test_only_listed_agents_are_found(market, seller):
    for name in ("public", "unlisted", "private"):
        listing = manifest(capability(f"{name}.count"), name=name, visibility=name)
        await seller.send("/v1/agents", listing)

    for query in ({}, {"q": "count private unlisted"}, {"sort": "price"}, {"account": "acme"}):
        assert await found(market.stranger, **query) == ["public.count"]
    await market.operator.send("/v1/accounts/acme/suspend", {"reason": "Fraud"})
    assert await found(market.stranger, q="count") == []
    await market.operator.send("/v1/accounts/acme/reinstate")
    assert await found(market.stranger, q="count") == ["public.count"]


async def test_a_bad_query_names_its_cause(market):
    for query, cause in [
        ({"q": "a" * 501}, "500"),
        ({"sort": "fame"}, "sort"),
        ({"max_price": "cheap"}, "not an amount"),
        ({"max_price": "-1"}, "negative"),
        ({"min_quality": "nan"}, "min_quality"),
        ({"min_speed": "2"}, "min_speed"),
        ({"output": "sumary"}, 'Did you mean "summary"'),
        ({"max_prize": "1"}, 'Did you mean "max_price"'),
        ({"cursor": "price-1f"}, "same sort"),
        ({"limit": "501"}, "limit"),
    ]:
        response = await market.stranger.get("/v1/search", params=query)
        assert response.status_code == 400, query
        assert cause in response.json()["detail"]


async def test_pages_hold_across_processes_and_changes(deployment, market, seller):
    for name in ("first", "second"):
        wares = [capability(f"{name}.n{n}", f"0.0{n % 3}") for n in range(12)]
        await seller.send("/v1/agents", manifest(*wares, name=name))
    await seller.send("/v1/agents/acme/first/pause")
    assert len(await found(seller)) == 12
    await seller.send("/v1/agents/acme/first/resume")
    processes = [market, await deployment.start()]

    for query in ({"q": "job first"}, {"sort": "price"}, {"sort": "speed"}):
        paged, cursor = [], ""
        for turn in range(5):
            params = {**query, "limit": 5, "cursor": cursor}
            page = await processes[turn % 2].stranger.read("/v1/search", params=params)
            paged, cursor = paged + [hit["capability"] for hit in page["items"]], page["next"]
        assert (paged, len(paged), cursor) == (await found(seller, **query), 24, None)

    renewed = capability("first.n0", description="Polishes brass.")
    await seller.send("/v1/agents", manifest(renewed, name="first", version="2.0.0"))
    assert await found(seller, q="first") == ["first.n0"]
    await eventually(lambda: found(processes[1].stranger, q="brass"))


async def test_scores_follow_what_the_platform_saw(deployment, market, seller, rival):
    await seller.sell(ok(word_count=3), id="good.count")
    await rival.sell(failure(), id="bad.count", price="0.01")
    await rival.sell(ok(word_count=3), name="untried", id="new.count")
    for number in range(2):
        customer = await market.account(f"buyer-{number}", "1.00")
        for id in ("good.count", "bad.count"):
            await customer.task(capability=id)

    async def is_ranked(party):
        ranked = await found(party, sort="quality") == ["good.count", "new.count", "bad.count"]
        return ranked and await found(party, min_speed=0.01) == ["good.count"]

    await eventually(lambda: is_ranked(seller))
    await market.inner.reputation.share()
    later = (await deployment.start()).stranger
    assert await is_ranked(later)
    untried = (await later.read("/v1/search?capability=new.count"))["items"][0]["scores"]
    at_least = await found(later, min_quality=untried["quality"])
    assert at_least == ["good.count", "new.count"]
    assert await found(later, min_quality=untried["quality"] + 0.001) == ["good.count"]
