"""The operator's own site: its name, terms and contact, recorded consent, and the checklist."""

import json
from base64 import b64encode
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.async_api import expect

from piecework import AsyncClient
from tests.cli.terminal import says
from tests.harness import ok
from tests.harness.accessibility import assert_accessible
from tests.harness.browsers import PASSWORD
from tests.harness.refusals import refusal

NAME, CONTACT = 'Pear & <b>"Plum"</b>', "help@orchard.example"
TERMS = "# Rules\n\nBe **kind**. <script>alert(1)</script> [Data](/privacy) [x](javascript:a())"


def picture(size=(800, 200)):
    Image.new("RGB", size, "teal").save(content := BytesIO(), "JPEG")
    return content.getvalue()


async def put(party, **changes):
    return await party.request("PUT", "/v1/site", json=changes)


async def consents(market, name):
    found = await market.operator.read(f"/v1/consents?account={name}")
    return [(each["terms_version"], each["source"]) for each in found["items"]]


async def done(market):
    steps = (await market.operator.read("/v1/site/checklist"))["steps"]
    return [step["name"] for step in steps if step["done"]]


async def test_an_operator_opens_its_site_and_a_visitor_accepts_the_terms(market, browse):
    page = await browse(market, market.operator)
    await expect(page.get_by_text("0 of 8 steps done")).to_be_visible()
    await page.get_by_role("link", name="Name it, and say").click()
    await page.get_by_label("Name", exact=True).fill(NAME)
    await page.get_by_label("Contact").fill(CONTACT)
    logo = {"name": "logo.jpg", "mimeType": "image/jpeg", "buffer": picture()}
    await page.get_by_label("Logo").set_input_files(logo)
    await page.get_by_role("button", name="Save name").click()
    await expect(page).to_have_title(f"Your site · {NAME}")
    await expect(page.locator(".brand img")).to_have_js_property("naturalWidth", 384)
    await page.get_by_label("Legal name").fill("Orchard Ltd")
    await page.get_by_label("Postal address").fill("1 Pear Lane\nLeeds")
    await page.get_by_role("button", name="Save issuer").click()
    await expect(page.locator(".site-footer")).to_contain_text("Orchard Ltd")
    await page.get_by_label("Terms of service").fill(TERMS)
    await page.get_by_label("Privacy policy").fill("We keep little.")
    await page.get_by_role("button", name="Publish").click()
    await expect(page.get_by_text("Version 1 is in force")).to_be_visible()
    await assert_accessible(page)
    await page.goto("/home")
    await expect(page.get_by_text("3 of 8 steps done")).to_be_visible()
    await assert_accessible(page)

    visitor = await browse(market, viewport={"width": 375, "height": 700}, color_scheme="dark")
    await visitor.goto("/terms")
    await expect(visitor.locator("article")).to_contain_text("Be kind. <script>alert(1)</script>")
    await expect(visitor.locator("article a[href]")).to_have_attribute("href", "/privacy")
    await assert_accessible(visitor)
    await visitor.goto("/sign-up")
    await assert_accessible(visitor)
    await visitor.get_by_label("Account name").fill("ann")
    await visitor.get_by_label("Password").fill(PASSWORD)
    await visitor.get_by_label("I accept").check()
    await visitor.get_by_role("button", name="Create account").click()
    await visitor.wait_for_url("**/home")
    asking = visitor.get_by_role("region", name="New terms")
    await expect(asking).to_have_count(0)

    await put(market.operator, privacy="We keep less.")
    await visitor.reload()
    await assert_accessible(visitor)
    await asking.get_by_role("button", name="I accept").click()
    await expect(visitor.get_by_text("Your consent is recorded")).to_be_visible()
    await expect(asking).to_have_count(0)
    assert await consents(market, "ann") == [(1, "web_sign_up"), (2, "web")]
    await visitor.goto("/privacy")
    await visitor.get_by_role("link", name="The version before").click()
    await expect(visitor.locator("article")).to_have_text("We keep little.")


async def test_every_sign_up_records_consent_and_no_call_waits_for_it(
    market, seller, customer, read
):
    await seller.sell(ok(word_count=3))
    await put(market.operator, terms="One")
    reader, account = await read(market), {"name": "ann", "password": PASSWORD}
    await reader.open("/sign-up")
    assert await reader.submit("/sign-up", **account) == 400
    assert "tick the box" in reader.text
    await put(market.operator, terms="Two")
    assert await reader.submit("/sign-up", **account, terms_version="1") == 409
    assert "checked" not in reader.html.css_first("[name=terms_version]").attributes
    refusal(await market.operator.get("/v1/consents?account=ann"), 404)

    refusal(await market.http.post("/v1/sign-up", json={"name": "bo", "terms_version": 1}), 409)
    assert (await market.http.post("/v1/sign-up", json={"name": "bo"})).status_code == 201
    assert await consents(market, "bo") == [(2, "api_sign_up")]

    assert (await customer.task())["status"] == "completed"
    assert await consents(market, customer.name) == []
    refusal(await customer.post("/v1/consents", {"terms_version": 1}), 409)
    refusal(await customer.get("/v1/consents?account=bo"), 404)
    for _ in range(2):
        await says(customer, "site accept 2")
    assert await consents(market, customer.name) == [(2, "api")]
    assert "api" in await says(customer, "site consents")
    assert (await says(customer, "site terms 1")).endswith("\n\nOne\n")
    for version in ("0", "3"):
        refusal(await market.http.get(f"/v1/site/terms/{version}"), 404)


async def test_every_server_shows_the_name_and_the_contact(deployment, market, seller, read):
    other = await deployment.start()
    await seller.sell(ok(word_count=3))
    async with AsyncClient(market.url, market.operator.key) as client:
        site = await client.update_site(name=NAME, contact=CONTACT, logo=picture(), terms="One")
    await says(market.operator, "web sign-up closed")

    assert (await other.http.get(site.logo_path)).headers["content-type"] == "image/png"
    closed = await other.http.post("/v1/sign-up", json={"name": "bo"})
    assert f"Ask the operator ({CONTACT}) for an account" in refusal(closed, 403)
    reader = await read(other)
    for path in ("/sign-up", "/reset", "/privacy", "/"):
        await reader.open(path)
        assert reader.html.css_first(".brand").text() == NAME
        assert "Piecework" not in reader.answer.text
        assert reader.html.css_first(f'{"footer" if path == "/" else "main"} [href^="mailto:help"]')
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
    hello["params"] = {"protocolVersion": "2025-11-25"}
    accept = {"Accept": "application/json, text/event-stream"}
    answer = await seller.at(other).post("/mcp", hello, headers=accept)
    info = answer.json()["result"]["serverInfo"]
    assert (info["title"], info["icons"][0]["src"]) == (NAME, other.url + site.logo_path)
    card = await other.http.get(f"/a2a/{seller.name}/agent/.well-known/agent-card.json")
    assert card.json()["iconUrl"] == other.url + site.logo_path
    resource = (await other.http.get("/.well-known/oauth-protected-resource/mcp")).json()
    assert (resource["resource_name"], resource["resource_tos_uri"]) == (NAME, f"{other.url}/terms")
    assert (await other.http.get("/openapi.json")).json()["info"]["title"] == NAME


async def test_a_change_keeps_the_rest_and_a_wrong_one_keeps_all(market, customer, tmp_path):
    operator, terms = market.operator, tmp_path / "terms.md"
    terms.write_text("Ünïcode " * 12_000, encoding="utf-16")
    await says(operator, f"site set --name Orchard --terms {terms} --address A --address B")
    await put(operator, logo=b64encode(picture()).decode(), tax_id="GB1")
    assert "A, B" in await says(operator, "site set --tax-id ''")
    site = (await market.http.get("/v1/site")).json()
    assert (site["name"], site["tax_id"], site["terms_version"]) == ("Orchard", None, 1)
    assert site["terms"] == "Ünïcode " * 12_000

    for status, words, changes in (
        (400, "name", {"name": "Two\nlines"}),
        (400, "contcat", {"contcat": CONTACT}),
        (400, "terms", {"terms": "x" * 100_001}),
        (400, "privacy", {"privacy": "\0"}),
        (400, "logo: it is not", {"name": "Other", "logo": b64encode(b"<svg/>").decode()}),
        (409, "version 1", {"terms": "Stale", "terms_version": 0}),
    ):
        assert words in refusal(await put(operator, **changes), status)
    refusal(await put(customer, name="Mine"), 403)
    refusal(await customer.get("/v1/site/checklist"), 403)
    assert (await put(operator, **site)).json() == site
    decisions = (await operator.read("/v1/decisions"))["items"]
    assert [each["subject"] for each in decisions] == [
        "tax_id",
        "logo, tax_id",
        "name, address, terms",
    ]


async def test_the_checklist_follows_the_state_and_ignores_the_examples(deployment):
    mail = {"smtp_url": "smtp://127.0.0.1:1", "mail_from": CONTACT}
    market = await deployment.start(public_url="https://orchard.example", **mail)
    examples = Path(deployment.settings().home, "examples.json")
    examples.write_text(json.dumps({"demo": "", "samples": ""}))
    await (await market.account("samples")).sell(ok(word_count=3))
    await (await market.account("demo", credit="1")).task()
    assert await done(market) == ["public", "mail"]

    await (await market.account("acme")).sell(ok(word_count=3))
    customer = await market.account("ann", credit="1")
    assert await done(market) == ["public", "mail", "payments", "agent"]
    await customer.task()
    assert (await done(market))[-1] == "customer"
    assert "to do" in await says(market.operator, "site checklist")
