"""A seller moves a listing's tasks between its versions, in a browser and by commands."""

import re

from playwright.async_api import expect

from tests.cli.terminal import says
from tests.harness import ok


async def test_a_seller_gives_a_share_promotes_and_rolls_back(market, seller, customer, browse):
    await seller.sell(ok(word_count=1))
    page = await browse(market, seller)
    await page.goto("/sell/listings/agent/versions")
    await page.get_by_label("Share for a new version").fill("10")
    await page.get_by_role("button", name="Save").click()
    await expect(page.get_by_text("A new version takes 10% of the tasks")).to_be_visible()

    await seller.sell(ok(word_count=2), version="2")
    assert re.search(r"2 +canary +10%", await says(seller, "agents versions agent"))
    assert re.search(r"2 +serving +100%", await says(seller, "agents promote agent"))

    await page.reload()
    await page.get_by_role("button", name="Roll back to this: 1.0.0").click()
    await expect(page.get_by_text("Version 1.0.0 is serving.")).to_be_visible()
    assert (await customer.task())["output"] == {"word_count": 1}
    await says(seller, "agents promote agent 2")
    assert re.search(r"1.0.0 +serving", await says(seller, "agents rollback agent"))
