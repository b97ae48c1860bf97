"""A stream on a task's page, and its log on the attempt's."""

import asyncio

from playwright.async_api import expect

from tests.harness import failure, ok
from tests.harness.streams import ORDER, WRITER, delta, lines, progress

HOSTILE = '<img src=x onerror="alert(1)">'


async def test_the_text_grows_on_the_page_until_the_result_replaces_it(
    market, seller, customer, browse
):
    fail, more, end = asyncio.Event(), asyncio.Event(), asyncio.Event()
    log = {"status": "log", "message": HOSTILE}
    answers = [
        lines(progress("Thinking"), delta("Wrong"), log, fail, failure(retryable=True)),
        lines(delta(HOSTILE), more, delta(" and more"), end, ok(reply=f"{HOSTILE} and more.")),
    ]
    await seller.sell(lambda call: answers.pop(0)(call), **WRITER)
    task = await customer.task(wait=0.01, **ORDER)
    page = await browse(market, customer)
    await page.goto(f"/tasks/{task['id']}")
    live, text = page.locator("#live"), page.locator("#live .value-text")
    await expect(live).to_contain_text("acme/agent: Thinking")
    for shown, go_on in (("Wrong", fail), (HOSTILE, more), (f"{HOSTILE} and more", end)):
        await expect(text).to_have_text(shown)
        go_on.set()
    await expect(page.locator("#output")).to_contain_text(f"{HOSTILE} and more.")
    await expect(live).to_be_hidden()

    failed = (await customer.wait_for(task))["steps"][0]["attempts"][0]["id"]
    page = await browse(market, seller)
    await page.goto(f"/sell/listings/agent/attempts/{task['id']}/{failed}")
    await expect(page.get_by_role("region", name="Log")).to_have_text(HOSTILE)
