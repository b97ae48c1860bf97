"""Billing details, an automatic top-up, its receipt, and leaving, in a browser."""

from zipfile import ZipFile

from playwright.async_api import expect

from tests.harness import ok
from tests.harness.accessibility import assert_accessible
from tests.harness.statements import pdf_text
from tests.harness.stripe import paying
from tests.harness.waiting import eventually

stripe, market, payer = paying.stripe, paying.market, paying.payer


async def downloaded(page, link):
    async with page.expect_download() as download:
        await page.get_by_role("link", name=link).click()
    return await (await download.value).path()


async def test_a_customer_tops_up_automatically_and_later_leaves(
    stripe, market, payer, seller, browse
):
    await seller.sell(ok(word_count=3))
    page = await browse(market, payer)
    main = page.get_by_role("main")
    await page.goto("/billing")
    await page.get_by_label("Legal name").fill("Alice <i>Ltd</i>")
    await page.get_by_label("Address").fill("1 High Street\nLondon")
    await page.get_by_role("button", name="Save details").click()
    await expect(page.get_by_text("Your billing details are saved.")).to_be_visible()
    for label, amount in {"is below": "2", "Amount to add": "10", "Monthly limit": "25"}.items():
        await page.get_by_label(label).fill(amount)
    await page.get_by_role("button", name="Continue to Stripe").click()
    await expect(main).to_contain_text("must be given before a card is charged")
    await page.get_by_label("I allow").check()
    await page.route(f"{stripe.url}/**", lambda route: route.fulfill(body="Stripe"))
    await page.get_by_role("button", name="Continue to Stripe").click()
    await page.wait_for_url(f"{stripe.url}/**")
    stripe.saved_cards.save(page.url)
    await page.goto("/billing")
    await expect(main).to_contain_text("It is on, with your Visa ending in 4242.")
    await assert_accessible(page)

    async def is_paid():
        return await paying.available(payer) == "10.000000"

    await eventually(is_paid)
    await page.goto("/wallet")
    receipt = await downloaded(page, "Receipt 1")
    assert "Alice <i>Ltd</i> 1 High Street London" in pdf_text(receipt.read_bytes())
    contest = await payer.send(f"/v1/tasks/{(await payer.task())['id']}/contest", {"reason": "No"})
    await page.goto("/leave")
    await expect(main).to_contain_text("It has an open dispute.")
    await assert_accessible(page)
    await market.operator.send(f"/v1/contests/{contest['id']}/reject", {"reason": "It is right."})
    await page.goto("/statements/wallet/current")
    await expect(page.get_by_role("row", name="acme/agent 1 call")).to_contain_text("$0.10")
    await expect(main).to_contain_text("Alice <i>Ltd</i>")
    await assert_accessible(page)

    await page.goto("/leave")
    await expect(page.get_by_label("I give up $9.90 of unused money.")).not_to_be_checked()
    await assert_accessible(page)
    assert "tasks.jsonl" in ZipFile(await downloaded(page, "Download my data")).namelist()
    await page.get_by_role("button", name="Refund $9.90").click()
    await expect(page.get_by_text("$9.90 is on its way back")).to_be_visible()
    await page.goto("/home")
    await expect(main).to_contain_text("dispute was rejected. The operator wrote: It is right.")
    await expect(main).to_contain_text("Your automatic top-up has stopped.")
    await assert_accessible(page)
    await page.goto("/leave")
    await page.get_by_label("Type alice").fill("alice")
    await page.get_by_role("button", name="Close my account").click()
    await expect(page.get_by_text("Your account is closed.")).to_be_visible()
    await page.goto("/wallet")
    assert "/sign-in" in page.url
