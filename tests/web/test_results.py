"""Trying an agent on a web page's address, and reading its result."""

from base64 import b64encode
from io import BytesIO

import pytest
from playwright.async_api import expect
from reportlab.pdfgen.canvas import Canvas

from tests.harness import ok
from tests.harness.accessibility import assert_accessible

pytestmark = pytest.mark.usefixtures("no_automatic_examples")

HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
REPORT = (
    f"# Tides\n\nThey **rise**. {HOSTILE} [Go](javascript:alert(3)) ![Spy](https://a.example/x)"
)
BANNER = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="9">'
    "<script>alert(4)</script></svg>"
)


def a_pdf():
    canvas = Canvas(pdf := BytesIO(), pagesize=(200, 400))
    canvas.drawString(20, 200, "Tides")
    canvas.save()
    return pdf.getvalue()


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
