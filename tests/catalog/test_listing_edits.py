"""What a seller changes with no new version: words, icon and prices. Also deleting a listing."""

import asyncio
from base64 import b64encode
from io import BytesIO

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from piecework import Agent
from piecework.sdk.agent import instance
from tests.harness.endpoints import ok
from tests.harness.imports import INTEGER, TEXT, api, imported, upstream
from tests.harness.markets import capability, manifest
from tests.harness.waiting import eventually

AGENT = "/v1/agents/acme/agent"
PRICE = f"{AGENT}/prices/text.count_words"


def image(kind="PNG", size=(300, 200), **options):
    Image.new("RGB", size, "teal").save(content := BytesIO(), kind, **options)
    return content.getvalue()


def encoded(content):
    return b64encode(content).decode()


def publisher(seller, endpoint):
    async def publish(base="0.10", version="1.0.0", **keys):
        runtime = {"kind": "http", "url": endpoint.url}
        sent = manifest(capability(price={"base": base}), version=version, runtime=runtime, **keys)
        return await seller.send("/v1/agents", {k: v for k, v in sent.items() if v is not None})

    return publish


async def patch(party, path, status=200, **body):
    response = await party.request("PATCH", path, json=body)
    assert response.status_code == status, response.text
    return response.json()


async def paid(customer, **request):
    return (await customer.task(**request))["charge"]["total"]


async def test_words_change_without_a_version_and_a_restart_does_not_undo_an_edit(market):
    acme, other = await market.account("acme"), await market.account("other")
    publish = publisher(acme, market.host(ok(word_count=3)))
    words = {"title": "Tally Ho", "readme": "Knows **limericks**.", "categories": ["text"]}
    first = await publish(version=None, **words)
    assert words.items() <= first.items()

    async def found(**query):
        hits = await market.stranger.read("/v1/search", params=query)
        return [hit["title"] for hit in hits["items"]]

    assert await found(q="limerick") == await found(q="tally", category="text") == ["Tally Ho"]
    assert await found(category="web") == []
    [listed] = (await market.stranger.read("/v1/agents?category=text"))["items"]
    assert (listed["title"], "readme" in listed) == ("Tally Ho", False)
    assert (await market.stranger.read("/v1/agents?category=web"))["items"] == []
    assert (await market.stranger.get("/v1/agents?category=txet")).status_code == 400

    await patch(other, AGENT, 404, title="Mine")
    await patch(acme, AGENT, title="Edited", categories=None)
    again = await publish(version=None, **words | {"readme": "Knows sonnets."})
    assert (again["version"], again["title"]) == (first["version"], "Edited")
    assert (again["readme"], again.get("categories")) == ("Knows sonnets.", None)
    assert (await found(q="limerick"), await found(q="sonnet")) == ([], ["Edited"])
    last = await publish(version=None, title="From the code")
    assert (last["title"], last.get("readme")) == ("From the code", None)
    assert len((await acme.read(f"{AGENT}/versions"))["items"]) == 1
    for bad in ({"title": " "}, {"title": "a\u202eb"}, {"readme": "x" * 20_001}, {"tilte": "x"}):
        await patch(acme, AGENT, 400, **bad)


async def test_an_icon_is_checked_and_only_its_pixels_are_served(market):
    acme = await market.account("acme")
    (note := PngInfo()).add_text("Comment", "SECRET")
    content = image(pnginfo=note) + b"<script>SECRET</script>"
    publish = publisher(acme, market.host(ok(word_count=3)))
    url = (await publish(icon=f"data:image/png;base64,{encoded(content)}"))["icon_url"]
    served = await market.stranger.get(url)
    assert served.headers["content-type"] == "image/png"
    assert served.headers["x-content-type-options"] == "nosniff"
    assert b"SECRET" not in served.content
    assert Image.open(BytesIO(served.content)).size == (128, 128)
    for kind, size in (("JPEG", (64, 64)), ("WEBP", (1, 1)), ("GIF", (2048, 1))):
        assert (await patch(acme, AGENT, icon=encoded(image(kind, size))))["icon_url"] != url
    for icon, cause in {
        encoded(b"<svg onload='alert(1)'/>"): "not a whole PNG",
        encoded(image()[:-200]): "not a whole PNG",
        encoded(image("BMP", (8, 8))): "not a whole PNG",
        encoded(image(size=(2049, 1))): "2,048 pixels",
        encoded(image() + bytes(300_000)): "262,144 bytes",
        "https://example.com/icon.png": "not its address",
        "": "not a whole PNG",
    }.items():
        assert cause in (await patch(acme, AGENT, 400, icon=icon))["detail"]
    assert "icon_url" not in await patch(acme, AGENT, icon=None)
    assert (await market.stranger.get(url)).status_code == 404


async def test_examples_say_whether_their_output_was_really_produced(market):
    acme = await market.account("acme")
    examples = [
        {"input": {"text": "a b c"}},
        {"input": {"text": "a b"}, "output": {"word_count": 2}},
    ]
    await acme.sell(ok(word_count=3), examples=examples)
    await acme.send(f"{AGENT}/trial")
    shown = (await market.stranger.read(f"{AGENT}/examples"))["items"]
    assert [(each["output"], bool(each["produced_at"])) for each in shown] == [
        ({"word_count": 3}, True),
        ({"word_count": 2}, False),
    ]


async def test_a_set_price_has_notice_and_lasts_until_a_manifest_names_another(market, customer):
    acme = await market.account("acme")
    publish = publisher(acme, market.host(ok(word_count=3)))
    await publish()
    quote = {"capability": "text.count_words", "input": {"text": "a b c"}}
    quoted = await customer.send("/v1/quotes", quote)
    await patch(acme, PRICE, base="0.30")
    assert await paid(customer, quote=quoted["id"]) == "0.100000"
    assert await paid(customer) == "0.300000"

    assert (await patch(acme, PRICE, base="0.05"))["version"] == "1.0.0"
    await publish()
    assert await paid(customer) == "0.050000"
    assert "price_rises" not in await publish(version="2")
    assert await paid(customer) == "0.050000"

    [rise] = (await patch(acme, PRICE, base="0.08"))["price_rises"]
    assert (rise["old_price"]["base"], rise["new_price"]["base"]) == ("0.050000", "0.080000")
    assert await paid(customer) == "0.050000"
    await publish("0.04", version="3")
    assert await paid(customer) == "0.040000"
    [rise] = (await publish("0.10", version="4"))["price_rises"]
    assert rise["new_price"]["base"] == "0.100000"

    await patch(customer, PRICE, 404, base="0")
    await patch(acme, f"{AGENT}/prices/other", 404, base="1")
    for bad in ({"base": "-1"}, {"included_seconds": -1}, {"meters": {"tokens": "1"}}):
        await patch(acme, PRICE, 400, **bad)

    # Deleting the listing and publishing it again is no way around the notice.
    await acme.delete(AGENT)
    await publish("0.50")
    assert await paid(customer, agent="acme/agent") == "0.040000"


async def test_a_deleted_listing_finishes_its_work_refunds_and_keeps_its_records(market, customer):
    acme, subscriber = await market.account("acme"), await market.account("fan", "50")
    release = asyncio.Event()

    async def slowly(call):
        await release.wait()
        return ok(word_count=3)

    endpoint = await acme.sell(slowly)
    plan = {"agent": "agent", "name": "Pro", "price": "31", "included_calls": 100}
    plan = await acme.send("/v1/plans", plan)
    subscription = await subscriber.send("/v1/subscriptions", {"plan": plan["id"]})
    running = await customer.task(wait=0)
    await eventually(lambda: endpoint.calls)

    assert (await customer.delete(AGENT)).status_code == 404
    assert (await acme.delete(AGENT)).status_code == 204
    assert (await acme.get(AGENT)).status_code == (await acme.delete(AGENT)).status_code == 404
    assert (await acme.read("/v1/agents"))["items"] == []
    assert (await acme.read("/v1/search?q=words"))["items"] == []
    assert (await customer.get(f"{AGENT}~deleted-1")).status_code == 404
    assert (await acme.post(f"{AGENT}~deleted-1/resume")).status_code == 404
    assert (await customer.order()).is_client_error
    release.set()
    task = await customer.wait_for(running)
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.100000")
    ended = await subscriber.read(f"/v1/subscriptions/{subscription['id']}")
    assert (ended["status"], ended["reason"]) == ("ended", "Its listing was deleted.")
    assert 29 < float(ended["period"]["refunded"]) <= 31
    receipt = await customer.read(f"/v1/tasks/{task['id']}/receipt")
    assert receipt["steps"][0]["agent"] == "acme/agent"
    await customer.send(f"/v1/tasks/{task['id']}/contest", {"reason": "It was wrong."})

    # The operator can still act on it, and its successor shares the quarantine.
    await market.operator.send(f"{AGENT}~deleted-1/quarantine", {"reason": "Wrong counts."})
    successor = (await acme.sell(ok(word_count=3))).listing
    assert successor["id"] != endpoint.listing["id"]
    assert successor["scores"]["text.count_words"]["standing"] == "quarantined"
    assert await paid(customer, agent="acme/agent") == "0.100000"


async def test_an_import_has_its_sources_title_and_deleting_erases_its_credential(seller, sql):
    async with upstream(word_count=3) as served:
        count = ("count", {"text": TEXT}, {"word_count": INTEGER})
        document = api(count, title="Books &\nCo", url=served.url)
        await imported(seller, document, credential="a-key", choices={"name": "agent"})
        assert (await seller.read(AGENT))["title"] == "Books & Co"
        assert await sql.fetchval("SELECT count(*) FROM upstream_credentials") == 1
        await seller.delete(AGENT)
        assert await sql.fetchval("SELECT count(*) FROM upstream_credentials") == 0
        await imported(seller, document, choices={"name": "agent"})
        await seller.task(capability="acme.agent.count")
        assert served.last_key is None


async def test_a_running_agent_serves_a_new_price_and_stops_once_deleted(
    market, seller, customer, monkeypatch, caplog
):
    caplog.set_level("INFO", "piecework.agent")
    monkeypatch.setattr(instance, "_PAUSE_SECONDS", 0.05)
    agent, started, release = Agent("agent", description="Counts."), [], asyncio.Event()

    @agent.capability("text.count_words", outputs=["word_count"], price="0.10")
    async def count(text: str) -> dict[str, int]:
        """Counts words."""
        started.append(text)
        await release.wait()
        return {"word_count": 3}

    async def is_available():
        return (await seller.get(AGENT)).json().get("available")

    served = asyncio.create_task(agent.serve(market.url, seller.key))
    await eventually(is_available)
    await patch(seller, PRICE, base="0.07")
    running = await customer.task(wait=0)
    await eventually(lambda: started)
    await seller.delete(AGENT)
    await eventually(lambda: "finishes what it has begun" in caplog.text)
    release.set()
    assert (await customer.wait_for(running))["charge"]["total"] == "0.070000"
    await asyncio.wait_for(served, 30)
