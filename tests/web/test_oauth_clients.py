"""OAuth in Chromium, with the official MCP clients and with an app that runs in a page."""

import ast
import asyncio
from functools import cache, partial

import pytest
from aiohttp import web
from mcp.client.oauth import BrowserAuth
from playwright.async_api import expect

from tests.harness.apps import App
from tests.harness.browsers import PASSWORD
from tests.harness.clocks import SkippingClock
from tests.harness.gateways import count_words
from tests.harness.javascript import run_script
from tests.harness.markets import Party
from tests.manual.examples import ROOT, examples


@pytest.fixture
async def app_site():
    """An app's own site. Its `/callback` redirects to another origin, as real hosts' sites do."""
    handlers = {}

    async def answer(request):
        if request.path == "/callback":
            raise web.HTTPFound(
                request.url.with_host("localhost")
                .with_port(port)
                .with_path("/done", keep_query=True)
            )
        if handler := handlers.get(request.path):
            return web.Response(text=await handler(await request.text()))
        return web.Response(text="<title>App</title>", content_type="text/html")

    await (runner := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = runner.addresses[0][1]
    yield f"http://127.0.0.1:{port}", handlers
    await runner.cleanup()


async def test_the_manuals_python_client_connects_a_new_account(deployment, browse, monkeypatch):
    market = await deployment.start(clock := SkippingClock())
    await (await market.account("acme")).sell(count_words)
    await market.operator.request("PUT", "/v1/sign-up", json={"open": True})
    page, visits = await browse(market), []

    async def sign_up_and_allow(url):
        await page.goto(url)
        await page.get_by_role("link", name="Create an account").click()
        await page.get_by_label("Account name").fill("bob")
        await page.get_by_label("Password").fill(PASSWORD)
        await page.get_by_role("button", name="Create account").click()
        await expect(page.get_by_role("main")).to_contain_text("My script")
        await market.operator.send("/v1/accounts/bob/credits", {"amount": "9", "reason": "Test"})
        await page.get_by_label("Budget").fill("0.25")
        await page.get_by_role("button", name="Allow").click()

    async def open_url(url):
        visits.append(tasks.create_task(sign_up_and_allow(url)))

    auth = cache(partial(BrowserAuth, open_url=open_url))
    monkeypatch.setattr("mcp.client.oauth.BrowserAuth", auth)
    ((_, example),) = examples(ROOT / "docs/oauth.md")
    program = compile(example, "oauth.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    results = []
    async with asyncio.TaskGroup() as tasks:
        for _ in range(3):
            await eval(program, names := {"url": market.url})
            results.append(names["result"])
            clock.seconds += 3_601
    assert [each.is_error for each in results] == [False, False, True]
    assert "budget" in results[-1].content[0].text
    assert len(visits) == 1, "The client refreshed its expired tokens by itself."

    await page.goto("/keys")
    row = page.get_by_role("listitem").filter(has_text="My script")
    await expect(row).to_contain_text("Last used")
    await row.get_by_role("link", name="Edit").click()
    await page.get_by_label("Budget").fill("2")
    await page.get_by_role("button", name="Save").click()
    await expect(row).to_contain_text("1.80 left")
    await row.get_by_role("button", name="Revoke").click()
    await expect(row).to_have_count(0)


async def test_the_typescript_client_connects(market, seller, customer, browse, app_site):
    await seller.sell(count_words)
    page, (site, handlers) = await browse(market, customer), app_site

    async def allow(url):
        await page.goto(url)
        await page.get_by_role("button", name="Allow").click()
        await page.wait_for_url("**/done?*")
        return page.url

    handlers["/open"] = allow
    answer = await run_script("oauth.mjs", Party(market, None, ""), site)
    assert [each["word_count"] for each in answer["results"]] == [2, 3]
    assert answer["rotated"]
    grant = (await customer.read("/v1/keys"))["items"][0]
    assert (grant["name"], grant["app"]["resource"]) == ("TypeScript host", "/mcp")
    assert grant["budget"]["spent"] == "0.200000"


async def test_an_app_in_a_page_of_another_site(market, seller, customer, browse, read, app_site):
    await seller.sell(count_words)
    app, page = await App.register(market), await browse(market)
    tokens = await app.connect(await read(market, customer))
    await page.goto(app_site[0])
    fetched = """async ([url, body, token]) => {
        const headers = {"Content-Type": "application/json", Prefer: "wait=30"};
        if (token) headers.Authorization = `Bearer ${token}`;
        const post = body && {method: "POST", headers, body: JSON.stringify(body)};
        const answer = await fetch(url, post);
        return [answer.status, answer.headers.get("WWW-Authenticate")];
    }"""

    async def fetch(path, body=None, token=None):
        return await page.evaluate(fetched, [market.url + path, body, token])

    status, challenge = await fetch("/mcp", {"jsonrpc": "2.0"})
    assert (status, "resource_metadata=" in challenge) == (401, True)
    assert await fetch("/.well-known/oauth-authorization-server") == [200, None]
    assert await fetch("/oauth/register", {"redirect_uris": [app_site[0]]}) == [201, None]
    order = {"capability": "text.count_words", "input": {"text": "a"}}
    assert await fetch("/v1/tasks", order, tokens["access_token"]) == [201, None]

    foreign = {"Origin": "https://app.example", "Accept": "application/json, text/event-stream"}
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    allowed = await app.holding(tokens).post("/mcp", listing, headers=foreign)
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "*")
    for party, path in [(market.stranger, "/v1/agents"), (customer, "/v1/balance")]:
        assert "access-control-allow-origin" not in (await party.get(path, headers=foreign)).headers
