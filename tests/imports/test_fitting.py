"""Imports that fit together: matches, opportunities, sample calls and fields in common."""

import json
import sys
from hashlib import sha256
from pathlib import Path

import yaml
from aiohttp import web

from tests.cli.terminal import says
from tests.connectors.test_bridge import TELLER, bridge, until_logged
from tests.harness import ok
from tests.harness.browsers import reading
from tests.harness.imports import INTEGER, TEXT, api, ask_import, described, imported, upstream
from tests.harness.markets import capability
from tests.harness.refusals import refusal

FETCH = [str(Path(sys.executable).with_name("mcp-server-fetch"))]
FETCH += ["--ignore-robots-txt", "--allow-private-ips"]
COUNT = ("count_words", {"body": TEXT}, {"n": INTEGER})


def offered(found):
    return [each["id"] for each in found]


async def test_a_summary_is_derived_through_the_real_fetch_server(seller, rival, customer, folder):
    async def page(_):
        return web.Response(text="Otters hold hands while they sleep.")

    summarize = capability("text.summarize", inputs=["text"], outputs=["summary"])
    endpoint = await rival.sell(ok(summary="Otters."), summarize)
    options = "--read-only fetch --manifest web.yaml --accept fetch:feed:text.summarize"
    said = await says(seller, f"import mcp --name web {options} -- {' '.join(FETCH)}")
    published = yaml.safe_load(Path("web.yaml").read_text())
    runner = web.ServerRunner(web.Server(page), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/otters"
    try:
        async with bridge(seller, folder, published, FETCH) as process:
            await until_logged(process, "Serving acme/web")
            wanted = await says(customer, f"want summary page_url={url} --json")
            direct = await customer.task(capability="acme.web.fetch", input={"url": url})
    finally:
        await runner.cleanup()

    task = json.loads(wanted)
    assert "is live" in said
    assert [each["capability"] for each in task["steps"]] == ["acme.web.fetch", "text.summarize"]
    assert task["output"]["summary"] == "Otters."
    assert "hold hands" in endpoint.calls[-1]["input"]["text"]
    assert "hold hands" in direct["output"]["text"]


async def test_a_sure_synonym_joins_the_dictionary_and_keeps_the_sources_name(
    seller, rival, customer
):
    city = described("The city.")
    async with upstream(city="Oslo") as finder, upstream(topic="Gales") as weather:
        await imported(
            seller,
            api(("locate", {"zip": described("Postal code")}, {"city": city}), url=finder.url),
        )
        await imported(
            rival, api(("wind", {"town": described("A city.")}, {"topic": TEXT}), url=weather.url)
        )
        own = await customer.task(capability="acme.books.locate", input={"zip": "0150"})
        derived = json.loads(await says(customer, "want topic_name postal_code=0150 --json"))

    assert own["output"]["city"] == "Oslo"
    assert (derived["output"]["topic_name"], weather.requests[0].query["town"]) == ("Gales", "Oslo")


async def test_one_acceptance_makes_a_live_listing_a_rival(market, seller, rival, customer):
    await rival.sell(ok(word_count=3), price="0.50")
    async with upstream(n=3) as served:
        document = api(COUNT, ("other", {}, {"n": INTEGER}), url=served.url)
        [chance] = (await imported(seller, document))["opportunities"]
        assert chance["id"] in await says(seller, "imports opportunities books")
        refusal(await rival.get("/v1/agents/acme/books/opportunities"), 404)
        await says(seller, f"imports accept books {chance['id']}")
        shared = await customer.task(max_price="0.05")
        own = await customer.task(capability="acme.books.count_words", input={"body": "a b c"})
    again = await imported(seller, document, choices={"accept": [chance["id"]]})
    without = await imported(seller, document, choices={"exclude": ["count_words"]})

    assert (chance["kind"], chance["target"]) == ("compete", "text.count_words")
    assert chance["fields"] == {"body": "text", "n": "word_count"}
    assert (shared["steps"][0]["agent"], shared["output"]) == ("acme/books", {"word_count": 3})
    assert own["output"] == {"n": 3}
    assert "text.count_words" in offered(again["manifest"]["capabilities"])
    assert offered(without["manifest"]["capabilities"]) == ["acme.books.other"]


async def test_a_common_field_is_promoted_and_adopted_without_breaking_a_caller(
    market, seller, rival, customer
):
    size = described("An EU shoe size.", INTEGER)
    secret = ("hide", {"vault_code": TEXT}, {"done": INTEGER})
    async with upstream(stock=2) as served:
        ours = api(
            ("find", {"shoe_size": size | {"minimum": 20}}, {"stock": INTEGER}), url=served.url
        )
        await imported(seller, ours)
        await imported(
            rival, api(("fit", {"sizeOfShoe": size, "vault_code": TEXT}, {"result": INTEGER}))
        )
        await imported(seller, api(("sum", {}, {"result": INTEGER}), title="Sums"))
        await imported(seller, api(secret, title="Vault"), choices={"visibility": "private"})

        [common] = (await market.operator.read("/v1/common-fields"))["items"]
        refusal(await seller.get("/v1/common-fields"), 403)
        stale = await market.operator.post("/v1/common-fields/shoe_size/promote", {"digest": "0"})
        await says(market.operator, "fields promote shoe_size --name eu_shoe_size")
        [chance] = (await seller.read("/v1/agents/acme/books/opportunities"))["items"]
        await seller.send("/v1/agents/acme/books/opportunities", {"accept": [chance["id"]]})
        for name in ("shoe_size", "eu_shoe_size"):
            task = await customer.task(capability="acme.books.find", input={name: 40})
            assert (task["output"], served.requests[-1].query["shoe_size"]) == ({"stock": 2}, "40")

    refusal(stale, 409)
    assert (common["schema"], common["sellers"]) == (INTEGER, sorted([seller.name, rival.name]))
    assert chance["id"] == "find:adopt:eu_shoe_size"
    assert (await imported(seller, ours))["changes"] == []
    assert "No two sellers" in await says(market.operator, "fields common")


async def test_a_sample_types_an_undescribed_body_and_later_answers_arrive_whole(seller, customer):
    async with upstream(wind=3, gusty=False) as served:
        document = api(("wind", {"spot": TEXT}, {}), url=served.url)
        operation = document["paths"]["/wind"]["get"]
        operation["responses"]["200"]["content"]["application/json"]["schema"] = {}
        document["paths"]["/burn"] = {"post": operation | {"operationId": "burn"}}
        burning = await ask_import(seller, document, choices={"samples": {"burn": {"spot": "a"}}})
        lacking = await ask_import(seller, document, choices={"samples": {"wind": {}}})
        await imported(seller, document, choices={"samples": {"wind": {"spot": "a"}}})
        again = await imported(seller, document)
        assert (again["changes"], len(served.requests)) == ([], 1)

        first = await customer.task(capability="acme.books.wind", input={"spot": "a"})
        served.answer = {"wind": 2.5, "gusty": {"at": "noon"}, "rain": 1}
        later = await customer.task(capability="acme.books.wind", input={"spot": "a"})

    assert "--sample-effects" in refusal(burning, 400)
    assert 'needs a value for "spot"' in refusal(lacking, 400)
    assert (first["output"]["wind"], first["output"]["gusty"]) == (3, False)
    assert later["output"] == {"http_status": 200, "response_body": served.answer, "wind": 2.5}


async def test_a_sample_names_the_parts_of_json_that_comes_as_text(seller, customer, folder):
    typed = '{"type": "object", "properties": {"context": {"type": "string"}}}'
    Path("teller.py").write_text(Path(TELLER[1]).read_text().replace('{"type": "object"}', typed))
    command = [sys.executable, str(folder / "teller.py")]
    options = """--read-only tell --sample 'tell={"context": "hi"}' --manifest t.yaml"""
    await says(seller, f"import mcp --name teller {options} -- {' '.join(command)}")
    published = yaml.safe_load(Path("t.yaml").read_text())
    async with bridge(seller, folder, published, command) as process:
        await until_logged(process, "Serving acme/teller")
        task = await customer.task(capability="acme.teller.tell", input={"context": "hi"})

    whole = json.loads(task["output"]["text"])
    assert [task["output"][key] for key in ("pid", "environment")] == [
        whole["pid"],
        whole["environment"],
    ]


async def test_the_web_app_samples_once_and_accepts_and_promotes(market, seller, rival):
    await rival.sell(ok(word_count=3))
    await imported(rival, api(("tally", {"shelf_mark": TEXT}, {"hits": INTEGER})))
    async with upstream(n=3) as served, reading(market, seller) as reader:
        served.document = api(COUNT, ("wind", {"shelf_mark": TEXT}, {}), url=served.url)
        await reader.open("/sell/import")
        await reader.submit("/sell/import", kind="openapi", source_url=f"{served.url}/openapi.json")
        assert "could compete as" in reader.text
        wind = f"operation-{sha256(b'wind').hexdigest()[:16]}"
        sample = {"sample": wind, f"{wind}-sample": '{"shelf_mark": "a"}'}
        await reader.submit(review := reader.path, **sample)
        await reader.submit(review, publish="yes")
        await reader.open(tab := "/sell/listings/books/opportunities")
        await reader.submit(tab, accept="count_words:compete:text.count_words")
    async with reading(market, market.operator) as reader:
        await reader.open("/operate/common-fields")
        await reader.submit("/operate/common-fields/shelf_mark/promote")

    count, wind, shared = (await seller.read("/v1/agents/acme/books"))["capabilities"]
    assert (count["id"], shared["id"]) == ("acme.books.count_words", "text.count_words")
    assert ("n" in wind["optional_outputs"], len(served.requests)) == (True, 1)
    assert (await seller.read("/v1/fields/shelf_mark"))["status"] == "approved"
