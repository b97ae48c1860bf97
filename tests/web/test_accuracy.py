"""A quarantine in the web app: the seller's appeal, and the operator's review and refund."""

from playwright.async_api import expect

from tests.harness import ok
from tests.harness.posting import HOSTILE
from tests.harness.quarantines import catch, three_rivals
from tests.web import test_sessions

mailing = test_sessions.mailing


async def test_a_seller_appeals_and_the_operator_reviews_refunds_and_releases(market, browse, read):
    seller, _, customer = await three_rivals(market)
    pinned = await customer.task(agent="cheat/agent")
    await catch(seller, customer, word="<b>secret</b>")
    buyer = await read(market, customer)
    await buyer.open(f"/tasks/{pinned['id']}")
    assert "Checked for form only, not for accuracy" in buyer.text
    await buyer.open("/agents/cheat/agent")
    assert "in quarantine for wrong results" in buyer.text

    await seller.sell(ok(word_count=3), name="twin")
    owner = await read(market, seller)
    await owner.open("/sell/listings/twin")
    assert "It does the same work as your quarantined listing cheat/agent" in owner.text

    page = await browse(market, seller)
    await page.goto("/sell/listings/agent")
    await page.get_by_role("link", name="Accuracy").click()
    await expect(page.get_by_role("link", name="Your answer").first).to_be_visible()
    await expect(page.get_by_role("main")).not_to_contain_text("secret")
    await page.get_by_label("Your appeal").fill(HOSTILE)
    await page.get_by_role("button", name="Appeal").click()
    await expect(page.get_by_text("Your appeal is with the operator.")).to_be_visible()

    page = await browse(market, market.operator)
    await expect(page.get_by_role("main")).not_to_contain_text("Put money in your wallet")
    operator = await read(market, market.operator)
    await operator.open("/operate/accounts/cheat")
    assert "cheat/agent Quarantined" in operator.text
    assert "cheat · Owner · No confirmed email address" in operator.text
    await page.get_by_role("link", name="1 Quarantines and appeals").click()
    await page.get_by_role("link", name="Review cheat/agent").click()
    await expect(page.locator("blockquote")).to_have_text(HOSTILE)
    await expect(page.locator("mark").first).to_have_text("7")
    await expect(page.locator(".evidence-input").first).to_contain_text("<b>secret</b>")
    await page.get_by_text("Refund its customers…").click()
    await page.get_by_label("Everything since").fill("2020-01-01T00:00")
    await page.get_by_label("Why it is refunded").fill("Wrong counts")
    await page.get_by_role("button", name="Show the sum").click()
    await expect(page.get_by_text("No money has moved yet.")).to_be_visible()
    assert "refunded" not in (await customer.wait_for(pinned))["charge"]
    await page.get_by_role("button", name="Refund $").click()
    await expect(page.get_by_text("$0.00 of its earnings is frozen.")).to_be_visible()
    assert (await customer.wait_for(pinned))["charge"]["refunded"] == "0.080000"

    release = page.locator("details", has_text="Release…")
    await release.locator("summary").click()
    await release.get_by_label("Why").fill("It has paid for it")
    await release.get_by_role("button").click()
    await expect(page.get_by_text("It is not in a quarantine of its own")).to_be_visible()


async def test_the_seller_is_mailed_a_link_to_the_evidence(mailing, sql):
    market, mailbox = mailing
    await (await market.account("acme")).sell(ok(word_count=7))
    await sql.execute(
        "INSERT INTO logins (member_id, email, email_confirmed) "
        "SELECT id, 'dev@example.com', true FROM accounts WHERE name = 'acme'"
    )
    await market.operator.send("/v1/agents/acme/agent/quarantine", {"reason": "Always seven"})
    assert await mailbox.next_link("dev@example.com", "sell") == "/sell/listings/agent/accuracy"
