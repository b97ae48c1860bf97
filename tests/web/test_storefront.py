"""The pages that anyone may read."""

import ast
import asyncio
import json
import os
import re
import sys

import pytest
from playwright.async_api import expect

from piecework.server.search.index import Indexer
from piecework.server.web.storefront import store
from tests.harness import capability, eventually, manifest, ok

HOSTILE = (
    "<script>alert(1)</script>\"'$(echo ran)`echo ran`\\ {{ 7*7 }} \N{RIGHT-TO-LEFT OVERRIDE}汉"
)
METERED = {
    "base": "0.10",
    "per_second": "0.002",
    "per_tool_call": "0.005",
    "meters": {"tokens": {"price": "0.01", "per": 1000, "included": 2000, "cap": 10_000}},
}


@pytest.fixture
async def market(deployment):
    return await deployment.start(price_notice_days=7)


def code(reader, label):
    return reader.html.css_first(f'pre[aria-label="{label}"]').text()


def texts(reader, selector):
    return [" ".join(node.text().split()) for node in reader.html.css(selector)]


async def add_field(market, name, schema, **more):
    field = {"name": name, "description": f"About {name}.", "schema": schema} | more
    await market.operator.send("/v1/dictionary", {"fields": [field]})


async def run(party, *command):
    environment = {"PATH": os.environ["PATH"], "PIECEWORK_API_KEY": party.key}
    process = await asyncio.create_subprocess_exec(
        *command, env=environment, stdout=asyncio.subprocess.PIPE
    )
    printed, _ = await process.communicate()
    assert process.returncode == 0
    return printed.decode()


async def test_a_visitor_searches_compares_and_reads_a_listing_on_a_phone(
    market, seller, rival, customer, browse
):
    described = {"description": "Counts the words of a text.", "not_for": HOSTILE}
    await seller.sell(ok(word_count=3), name="counter", price=METERED, **described)
    await rival.sell(ok(word_count=3), name="tally", price="0.02", **described)
    await rival.sell(ok(summary="Short."), name="brief", id="text.shorten", outputs=["summary"])
    await customer.task(agent="acme/counter")
    page = await browse(market, viewport={"width": 390, "height": 800})

    async def follow(name):
        await page.get_by_role("link", name=name).first.click()
        await page.wait_for_load_state()
        assert await page.evaluate("document.documentElement.scrollWidth") == 390

    await page.goto("/")
    await expect(page.locator(".store-card")).to_have_count(3)
    await page.get_by_text("Filter and sort").click()
    await page.get_by_label("Sort by").select_option("price")
    await page.get_by_label("Gives the field").fill("word_count")
    await page.get_by_role("searchbox").fill("counting")
    await page.keyboard.press("Enter")
    await expect(page.locator(".store-card .store-fee")).to_have_text(["$0.02", "$0.10 + usage"])

    await follow("Count words")
    await follow("Compare with rivals")
    await expect(page.locator(".store-plot circle")).to_have_count(3)
    await expect(page.locator(".store-plot .untried")).to_have_count(1)
    await expect(page.locator(".store-plot text").get_by_text("$0.10").first).to_be_visible()
    await follow("By speed")
    await expect(page.locator("tbody a")).to_have_text(["Counter", "Tally"])

    await follow("Counter")
    await expect(page.get_by_text(HOSTILE)).to_be_visible()
    await expect(page.get_by_label("Measured record")).to_contain_text("100% completed")
    await expect(page.get_by_label("Measured record")).to_contain_text("Not checked for accuracy")
    await expect(page.get_by_role("region", name="Python")).to_be_hidden()
    await page.get_by_role("radio", name="curl").focus()
    await page.keyboard.press("ArrowRight")
    await expect(page.get_by_role("region", name="Python")).to_contain_text("client.call(")
    await follow("word_count")
    await expect(page.get_by_role("link", name="Counter")).to_be_visible()


async def test_the_calls_on_a_listing_run_as_shown(market, seller, customer, read):
    example = {"input": {"text": f"{HOSTILE}\n\x1b[2J"}}
    agent = await seller.sell(ok(word_count=3), examples=[example], requires=["paid_up"])
    await eventually(lambda: agent.calls)  # The marketplace runs a new listing's example once.
    agent.calls.clear()
    reader = await read(market)
    await reader.open("/agents/acme/agent")

    printed = await run(customer, "sh", "-c", code(reader, "curl"))
    assert json.loads(printed)["output"] == {"word_count": 3}
    scripts = [code(reader, "Python"), code(reader, "MCP")]
    assert all(line.isprintable() for line in "".join([code(reader, "curl"), *scripts]).split("\n"))

    await add_field(market, "lot", {"type": "integer", "minimum": 10, "multipleOf": 25})
    inputs = ["lot", "page_url", "currency_code", "competitor_profiles", "sentiment"]
    guessed = await seller.sell(ok(word_count=4), name="guessed", id="lot.count", inputs=inputs)
    await reader.open("/agents/acme/guessed")
    printed = await run(customer, sys.executable, "-c", "\n".join([*scripts, code(reader, "MCP")]))

    by_python, by_general_tool, by_own_tool = printed.splitlines()
    assert by_python == "completed {'word_count': 3} 0.100000"
    assert ast.literal_eval(by_general_tool)["output"] == {"word_count": 3}
    assert by_own_tool == "{'word_count': 4}"
    assert [call["input"] for call in agent.calls] == [example["input"]] * 3
    assert set(guessed.calls[0]["input"]) == set(inputs)

    await add_field(market, "plate", {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{4}$"})
    await seller.sell(ok(), name="cars", id="car.find", inputs=["plate", "image_file"])
    await reader.open("/agents/acme/cars")
    assert "First write a value of your own for plate." in reader.text
    assert "/v1/files" in code(reader, "Upload a file")


async def test_an_example_shows_no_file_that_it_merely_names(market, seller, customer, read):
    upload = await customer.request("POST", "/v1/files?name=secret.png", content=b"x")
    secret = upload.json()["id"]
    files = {"inputs": ["image_file"], "outputs": ["banner_file"], "title": HOSTILE[:30]}
    example = {"input": {"image_file": secret}, "output": {"banner_file": secret}}
    await seller.sell(ok(), id="image.crop", examples=[example], **files)
    reader = await read(market)
    await reader.open("/agents/acme/agent")
    assert "Written by the seller" in reader.text
    assert not re.search(f"{secret}|secret.png", reader.answer.text)
    assert '"image_file": "FILE_ID"' in code(reader, "curl")
    assert await reader.open(f"/agents/acme/agent/examples/image.crop/{secret}") == 404

    rival = await market.account("later")
    await rival.sell(ok(), id="image.crop", **files | {"title": "Buy from us"})
    await reader.open("/capabilities/image.crop")
    assert texts(reader, "h1") == [HOSTILE[:30]]


async def test_a_listing_shows_its_prices_and_plans_and_hides_what_the_api_hides(
    market, seller, rival, customer, read
):
    await seller.sell(ok(word_count=3), price=METERED, description=HOSTILE, use_when=HOSTILE)
    await (await market.account("bob", "1")).task()
    dearer = METERED | {"base": "0.25"}
    agent = await seller.sell(ok(), version="1.1.0", price=dearer, description=HOSTILE)
    plan = {"agent": "agent", "name": HOSTILE, "price": "0.50", "included_calls": 9}
    plan = await seller.send("/v1/plans", plan)
    stranger, buyer, owner = [await read(market, party) for party in (None, customer, seller)]

    await stranger.open("/agents/acme/agent")
    assert texts(stranger, "aside h3 + .store-terms dd") == [
        "$0.10",
        "$0.21$0.10 + $0.11",
        "$0.56$0.10 + $0.46",
        "$0.00",
    ]
    assert "52 s, 20 tool calls, 4,000 tokens" in stranger.text
    assert "Base fee$0.25" in texts(stranger, "aside .notice")[0]
    assert HOSTILE in stranger.text
    assert not stranger.html.css("main script")
    for reader in (buyer, owner, operator := await read(market, market.operator), stranger):
        await reader.open("/agents/acme/agent")
        assert (agent.url in reader.answer.text) == (reader is owner)
    assert buyer.fields("/subscriptions")["plan"] == plan["id"]
    assert stranger.html.css('.store-plan a[href="/sign-in?next=/agents/acme/agent"]')

    secret = manifest(capability("acme.secret"), name="secret", visibility="private")
    await seller.send("/v1/agents", secret | {"shared_with": ["alice"]})
    await seller.send("/v1/agents", manifest(name="quiet", visibility="unlisted"))
    other = await read(market, rival)
    for path in (
        "/agents/acme/secret",
        "/agents/acme/secret/versions",
        "/capabilities/acme.secret",
    ):
        readers = (stranger, other, buyer, owner, operator)
        assert [await each.open(path) for each in readers] == [404, 404, 200, 200, 200]
    assert await stranger.open("/agents/acme/quiet") == 200
    for path in ("/", "/?sort=price", "/capabilities", "/capabilities/text.count_words"):
        assert await other.open(path) == 200
        assert not re.search("secret|quiet", other.text)
        assert HOSTILE in other.text

    await market.operator.send("/v1/accounts/alice/suspend", {"reason": "For a test"})
    assert await buyer.open("/agents/acme/secret") == 404

    await seller.send("/v1/agents", secret | {"version": "2.0.0", "visibility": "public"})
    for path in ("/agents/acme/secret", "/agents/acme/secret/versions"):
        await stranger.open(path)
        assert ("2.0.0" in stranger.text, "1.0.0" in stranger.text) == (True, False)


async def test_the_store_is_paged_and_fresh_and_needs_no_index(
    deployment, market, seller, read, monkeypatch
):
    monkeypatch.setattr(store, "_CARDS", 2)
    reader = await read(await deployment.start())
    await reader.open("/")
    assert "No agents yet" in reader.text
    many = [capability(f"job.number_{number:03}") for number in range(500)]
    await seller.send("/v1/agents", manifest(*many, name="many"))
    await seller.send("/v1/agents", manifest(name="newer"))
    newcomer = await market.account("newcomer")
    await market.operator.send("/v1/accounts/newcomer/withdraw-admission")
    await newcomer.send("/v1/agents", manifest(name="newest"))

    await reader.open("/")
    assert texts(reader, ".store-card h3") == ["Newer", "Many"]
    assert "An agent for a test. Count words$0.10Does a job for a test." in reader.text
    await reader.open(reader.html.css_first("a[rel=next]").attributes["href"])
    assert texts(reader, ".store-card h3") == ["Newest"]
    await reader.open("/agents/acme/many?capability=job.number_499")
    assert texts(reader, ".store-id") == ["job.number_499"]
    assert (len(texts(reader, ".store-rows li")), len(texts(reader, "option"))) == (20, 500)

    assert await reader.open("/", params={"q": HOSTILE, "max_price": "cheap"}) == 400
    assert texts(reader, "[role=alert]")[0].startswith('Base fee at most: "cheap" is not an amount')
    assert reader.html.css_first("[name=q]").attributes["value"] == HOSTILE
    for path in ("/", "/capabilities", "/dictionary", "/agents/acme/many/versions"):
        assert await reader.open(path, params={"cursor": HOSTILE}) == 400
    assert await reader.open("/agents/acme/many?capability=job.other") == 404
    assert await reader.open("/capabilities/job.number_001?sort=luck") == 400

    monkeypatch.setattr(Indexer, "catch_up", lambda _: asyncio.Event().wait())
    for path in ("/", "/?q=job"):
        await reader.open(path)
        assert texts(reader, ".store-card h3") == ["Newer", "Many"]
    assert "Search is still starting" in reader.text


async def test_the_dictionary_puts_schemas_in_words(market, seller, read):
    size = {"type": "number", "minimum": 15}
    await add_field(market, "shoe_size", size, aliases=["foot_size"], description=HOSTILE)
    await add_field(market, "boot_size", size, replaced_by="shoe_size")
    part = {"type": ["string", "null"], "maxLength": 1200, "description": HOSTILE}
    keys = {"label": {"$ref": "#/$defs/part"}, "fit": {"enum": ["wide", 2]}, "any": True}
    box = {"type": "object", "required": ["label"], "properties": keys}
    await add_field(market, "boxes", {"type": "array", "items": box, "$defs": {"part": part}})
    await seller.send("/v1/fields", {"name": "heel", "description": "Mine.", "schema": size})
    await seller.send("/v1/agents", manifest(capability(inputs=["boot_size"])))
    reader, proposer = await read(market), await read(market, seller)

    await reader.open("/dictionary?q=FOOT+size")
    assert texts(reader, ".store-rows li > div:first-child") == ["Shoe sizeshoe_size"]
    found = await market.stranger.read("/v1/fields?q=FOOT+size")
    assert [field["name"] for field in found["items"]] == ["shoe_size"]
    await reader.open("/dictionary/foot_size")
    assert texts(reader, ".facts dd") == ["shoe_size", "Number", "at least 15", "foot_size"]
    assert HOSTILE in reader.text
    await reader.open("/dictionary/boot_size")
    assert "now stands for shoe_size" in reader.text
    assert texts(reader, ".store-rows li") == ["Agent Count words Takes it"]
    await reader.open("/dictionary/boxes")
    assert sorted(texts(reader, ".store-keys li")) == [
        "anyany value",
        'fitchoice "wide", 2',
        f"labeltext or nullrequired {HOSTILE} up to 1,200 characters",
    ]
    assert [await each.open("/dictionary/heel") for each in (reader, proposer)] == [404, 200]


async def test_the_reference_has_every_route_and_leads_nowhere_else(market, read):
    document, reader = await market.stranger.read("/openapi.json"), await read(market)
    await reader.open("/reference")
    assert market.url in reader.text
    routes, shapes = set(), set()
    for link in reader.html.css(".store-contents a")[1:]:
        assert await reader.open(link.attributes["href"]) == 200
        routes |= set(texts(reader, ".store-operation h2"))
        shapes |= {each.attributes["href"] for each in reader.html.css(".store-kind a")}

    assert routes == {f"{m.upper()} {path}" for path, at in document["paths"].items() for m in at}
    assert {each.rpartition("/")[2] for each in shapes} <= document["components"]["schemas"].keys()
    await reader.open("/reference/shapes/TaskRequest")
    assert "max_priceamount or null" in texts(reader, ".store-keys .row")
    assert await reader.open("/reference/task") == await reader.open("/reference/shapes/No") == 404
