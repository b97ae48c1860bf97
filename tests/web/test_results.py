"""Trying an agent on a web page's address, and reading its result."""

import asyncio
import threading
from base64 import b64encode
from io import BytesIO

import pytest
from playwright.async_api import expect
from reportlab.pdfgen.canvas import Canvas
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from piecework.server.web import markdown
from tests.harness import eventually, ok, problem
from tests.harness.accessibility import assert_accessible
from tests.harness.files import upload
from tests.harness.protocols import hosted

pytestmark = pytest.mark.usefixtures("no_automatic_examples")

HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
REPORT = (
    f"# Tides\n\nThey **rise**. {HOSTILE} [Go](javascript:alert(3)) ![Spy](https://a.example/x)"
)
BANNER = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="9"><script>alert(4)</script></svg>'
)


def a_pdf():
    canvas = Canvas(pdf := BytesIO(), pagesize=(200, 400))
    canvas.drawString(20, 200, "Tides")
    canvas.save()
    return pdf.getvalue()


async def web_page(request):
    name = request.path_params["name"]
    if name == "report":
        return Response(a_pdf(), media_type="application/pdf")
    body = f"<p>{name} \N{EM DASH} 潮".encode("gb18030")
    kind = "text/html; charset=x-gbk"
    return Response(body, 404 if name == "gone" else 200, {"content-type": kind})


@pytest.fixture
async def site():
    async with hosted(Starlette(routes=[Route("/{name}", web_page)])) as site:
        yield site


async def quoted_input(customer, address):
    return (await customer.read(f"/v1/quotes/{address.rpartition('/')[2]}"))["request"]["input"]


async def test_an_address_is_fetched_in_place_of_the_sample(
    deployment, market, seller, customer, read, site
):
    await seller.sell(ok(word_count=1), inputs=["page_html"], optional_inputs=["page_url"])
    reader, url = await read(market, customer), f"{site.url}/tide"

    async def ask(visitor=reader, form="capability=text.count_words", **typed):
        await visitor.open(f"/playground?{form}")
        await visitor.submit("/playground", **{f"input.{k}": text for k, text in typed.items()})
        alerts = [each.text() for each in visitor.html.css("[role=alert]")]
        return alerts or await quoted_input(customer, visitor.path)

    fetched = {"page_html": "<p>tide — 潮", "page_url": url}
    assert await ask(page_url=url) == fetched
    assert await ask(page_html=f" {url}\n") == fetched
    assert await ask(page_html="", page_url=url) == fetched
    assert await ask(page_html="<p>Mine", page_url=url) == fetched | {"page_html": "<p>Mine"}
    wanted = "want=word_count&have=page_html"
    assert await ask(form=wanted, page_url=url) == {"page_html": fetched["page_html"]}
    [error] = await ask(form=wanted, page_url=url, page_html="<p>Mine")
    assert "not both" in error
    for name, cause in (("gone", "HTTP 404"), ("report", "not a web page")):
        [error] = await ask(page_url=f"{site.url}/{name}")
        assert cause in error
        assert reader.html.css_first("[aria-invalid]").attributes["name"] == "input.page_url"

    site.headers.clear()
    for name in ("page_urls", "pages_html"):
        [error] = await ask(form="want=word_count&have=pages_html", **{name: f"{url} " * 11})
        assert "at most 10 addresses" in error
    guarded = await read(await deployment.start(allow_private_endpoints=False), customer)
    [error] = await ask(guarded, page_url=url)
    assert ("not a public web address" in error, site.headers) == (True, [])


async def test_nobody_pays_for_an_address_that_is_sent_as_the_page(seller, customer):
    agent = await seller.sell(ok(word_count=1), inputs=["page_html"])
    before = await customer.balance()
    for address in ("https://a.example/x?y=1", "www.a.example", "./saved.html"):
        order = {"capability": "text.count_words", "input": {"html": address}}
        refusal = await customer.post("/v1/tasks", order)
        assert problem(refusal) == (422, "invalid_input")
        assert "input.page_html: this is only an address" in refusal.text
    steps = [{"capability": "text.count_words", "bind": {"page_html": "input.page_url"}}]
    order = {"workflow": steps, "input": {"page_url": "https://a.example/"}}
    task = await customer.wait_for(await customer.send("/v1/tasks", order))
    assert "only an address" in task["error"]["detail"]
    assert (agent.calls, await customer.balance()) == ([], before)
    prose = "https://a.example是一个网站。"
    assert (await customer.task(input={"page_html": prose}))["status"] == "completed"


async def test_text_that_nearly_is_an_address_or_a_list_is_read_at_once(
    market, seller, customer, read
):
    """With patterns that backtrack, these hold the event loop for minutes and for hours."""
    await seller.sell(ok(word_count=1), inputs=["pages_html"])
    task = await customer.task(input={"pages_html": ["a.aa/" * 1599 + ">"] * 500})
    assert task["status"] == "completed"
    reader, text = await read(market, customer), f"[{' ' * 1_000_000}] Smith, 2020"
    await reader.open("/playground?capability=text.count_words")
    await reader.submit("/playground", **{"input.pages_html": text})
    assert await quoted_input(customer, reader.path) == {"pages_html": [text]}


async def test_each_item_of_a_list_has_a_box_or_a_file(market, seller, customer, browse, site):
    await seller.sell(ok(word_count=1), inputs=["pages_html"], optional_inputs=["keywords"])
    page = await browse(market, customer)
    await page.goto("/playground?capability=text.count_words")
    saved = {"name": "a.html", "mimeType": "text/html", "buffer": b"<meta charset=latin1>\xe9"}
    await page.get_by_label("Or choose files").set_input_files([saved])
    await page.get_by_label("Keywords, item 1").fill('["Inkwren", "Jotharbor",]')
    await page.get_by_role("button", name="Get a quote").click()
    await expect(page.get_by_role("alert")).to_contain_text("looks like a JSON list")
    await assert_accessible(page)

    pages = page.get_by_role("group", name="Pages HTML")
    await page.get_by_label("Keywords, item 1").fill("Inkwren\nJotharbor")
    await page.get_by_label("Pages HTML, item 2").fill("Removed")
    for number, text in ((3, "<h1>One\n<p>page"), (4, f"{site.url}/mill")):
        await pages.get_by_role("button", name="Add another").click()
        await page.get_by_label(f"Pages HTML, item {number}").fill(text)
    await pages.get_by_role("button", name="Remove item 2").click()
    await page.get_by_role("button", name="Get a quote").click()
    await expect(page.get_by_role("heading", name="Your quote")).to_be_visible()
    assert await quoted_input(customer, page.url) == {
        "pages_html": ["<meta charset=latin1>é", "<h1>One\n<p>page", "<p>mill — 潮"],
        "keywords": ["Inkwren", "Jotharbor"],
    }

    await page.get_by_role("link", name="Change the request").click()
    await pages.get_by_role("button", name="Remove item 1").click()
    await page.get_by_label("Page URLs").fill(f"{site.url}/a\n{site.url}/b")
    await page.get_by_role("button", name="Get a quote").click()
    await expect(page.get_by_role("heading", name="Your quote")).to_be_visible()
    assert (await quoted_input(customer, page.url))["pages_html"] == ["<p>a — 潮", "<p>b — 潮"]


async def test_a_stored_pdf_has_a_preview_for_its_owner_alone(market, seller, customer, read):
    reader, stranger = await read(market, customer), await read(market, seller)
    for content, status in ((b"%PDF-1.7 damaged", 422), (a_pdf(), 200)):
        path = f"/files/{await upload(customer, content)}?preview=1"
        assert (preview := await reader.http.get(path)).status_code == status
    assert preview.content.startswith(b"\x89PNG")
    assert await stranger.open(path) == 404


async def test_a_result_is_readable_and_inert(market, seller, customer, browse):
    pdf = a_pdf()
    output = {
        "report_markdown": REPORT,
        "named_entities": [{"name": HOSTILE, "kind": "place"}, {"name": "Ann", "kind": "person"}],
        "page_links": [f"https://a.example/{number}" for number in range(2_000)],
        "report_pdf": b64encode(pdf).decode(),
        "banner_svg": BANNER,
    }
    await seller.sell(ok(**output), outputs=list(output))
    task = await customer.task()
    page = await browse(market, customer)
    await page.goto(f"/tasks/{task['id']}")

    result = page.locator("#output")
    await expect(result.get_by_role("heading", name="Tides")).to_be_visible()
    await expect(result.locator(".value-markdown")).to_contain_text(f"They rise. {HOSTILE}")
    await expect(
        result.locator("script, [onerror], [href^=javascript], [src*=example]")
    ).to_have_count(0)
    await expect(result.get_by_role("row")).to_have_text(
        ["NameKind", f"{HOSTILE}place", "Annperson"]
    )
    await expect(result).to_contain_text("Only the beginning is shown")
    await result.get_by_text("Show the JSON of Named entities").click()
    await expect(result.get_by_label("JSON of Named entities")).to_contain_text('"kind": "person"')
    for name, width in (("report_pdf.pdf", 600), ("banner_svg.svg", 40)):
        await (picture := result.get_by_alt_text(f"Preview of {name}")).scroll_into_view_if_needed()
        await expect(picture).to_have_js_property("naturalWidth", width)
    download = await page.request.get(f"/tasks/{task['id']}/output?field=report_pdf")
    assert await download.body() == pdf
    assert download.headers["content-disposition"].startswith(
        'attachment; filename="report_pdf.pdf"'
    )
    await page.set_viewport_size({"width": 390, "height": 800})
    assert await page.evaluate("document.documentElement.scrollWidth") == 390
    await assert_accessible(page)


async def test_slow_markdown_takes_one_thread_and_others_go_on(
    market, seller, customer, read, monkeypatch
):
    begun, may_end, render = [], threading.Event(), markdown._render

    def slowly(text, *options):
        if "Slow" in text:
            begun.append(text)
            may_end.wait(30)
        return render(text, *options)

    monkeypatch.setattr(markdown, "_render", slowly)
    await seller.sell(lambda call: ok(summary=call["input"]["text"]), outputs=["summary"])
    other = await market.account("bob", credit="1")
    slow = await customer.task(input={"text": "# Slow\n**text**"})
    quick = await other.task(input={"text": "# Quick\n**text**"})
    reader, bystander = await read(market, customer), await read(market, other)
    views = asyncio.gather(*(reader.http.get(f"/tasks/{slow['id']}") for _ in range(4)))
    try:
        await eventually(lambda: begun)
        await bystander.open(f"/tasks/{quick['id']}")
        assert (bystander.html.css_first(".value-markdown h3").text(), len(begun)) == ("Quick", 1)
    finally:
        may_end.set()
    assert {each.status_code for each in await views} == {200}
