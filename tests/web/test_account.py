"""A customer's pages: the overview, the wallet, keys, subscriptions, spending and statements."""

from playwright.async_api import expect

from piecework.server.web.account import transactions
from tests.harness import Party, eventually, ok
from tests.harness.clocks import SkippingClock
from tests.harness.posting import HOSTILE, post_twice
from tests.harness.stripe import fake_stripe

DAY = 86_400


async def plan_of(seller, name, price, calls=10):
    plan = {"agent": "agent", "name": name, "price": price, "included_calls": calls}
    return (await seller.send("/v1/plans", plan))["id"]


def cells(reader, column, within="main"):
    return [cell.text(strip=True) for cell in reader.html.css(f"{within} td:nth-child({column})")]


async def test_a_customer_makes_a_key_subscribes_and_reads_the_bill(
    market, seller, customer, browse
):
    await seller.sell(ok(word_count=3))
    starter = await plan_of(seller, "Starter", "0.30")
    page = await browse(market, customer, viewport={"width": 390, "height": 800})
    await page.get_by_role("link", name="Open the playground").wait_for()

    await page.goto("/keys")
    await page.get_by_label("Name").fill(HOSTILE)
    await page.get_by_label("Budget (USD)").fill("0,25")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Budget (USD)")).to_be_focused()
    await expect(page.get_by_label("Name")).to_have_value(HOSTILE)
    await page.get_by_label("Budget (USD)").fill("0.25")
    await page.keyboard.press("Enter")
    key = Party(market, "alice", await page.get_by_label("The key").inner_text())
    await key.task()
    await page.wait_for_url("/keys")
    await page.reload()
    await expect(page.get_by_text("$0.15 left of $0.25 a month")).to_be_visible()
    assert key.key not in await page.content()

    await page.goto(f"/subscriptions/plans/{starter}")
    await page.get_by_role("button", name="Pay $0.30 and subscribe").dblclick()
    await expect(page.get_by_role("status")).to_have_text("You are subscribed.")
    await key.task()
    await page.get_by_role("button", name="Cancel subscription").click()
    await expect(page.get_by_text("Ending", exact=True)).to_be_visible()
    await expect(page.get_by_label("Calls used")).to_have_attribute("value", "1")
    assert (await customer.balance())["available"] == "0.600000"

    await page.goto("/usage?by=key")
    await expect(page.get_by_role("row").last).to_have_text(f"{HOSTILE} $0.10 $0.00 100% 2 $0.10")
    assert await page.evaluate("document.documentElement.scrollWidth") == 390
    await page.goto("/statements")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="CSV of the wallet").click()
    rows = (await (await download.value).path()).read_bytes()
    assert rows == (await customer.get("/v1/statements/wallet/current/csv")).content

    await page.goto("/keys")
    await page.get_by_role("button", name=f"Revoke {HOSTILE}").click()
    await expect(page.get_by_role("status")).to_contain_text("revoked")
    assert (await key.get("/v1/balance")).status_code == 401


async def test_a_top_up_leads_to_stripe_and_back(deployment, outside_files, read):
    async with fake_stripe(outside_files) as stripe:
        stripe.clock = clock = SkippingClock()
        market = await deployment.start(clock, **stripe.settings)
        payer, seller = await market.account("alice"), await market.account("acme")
        await seller.sell(ok(word_count=3), price="4")
        reader, other = await read(market, payer), await read(market, seller)
        await reader.open("/wallet")
        assert await reader.submit("/wallet/topups", amount="2") == 400
        assert reader.html.css_first("[aria-invalid]").attributes["value"] == "2"

        answers = await post_twice(reader, "/wallet/topups", amount="10")

        [topup] = (await payer.read("/v1/topups"))["items"]
        assert all(f'content="0; url={topup["url"]}"' in each.text for each in answers)
        back = stripe.cards.session(topup)["success_url"]
        await reader.open(back)
        assert (reader.path, "No payment of $10.00" in reader.text) == ("/wallet", True)
        stripe.cards.pay(topup)
        clock.seconds += 5
        assert await other.open(back) == 404
        await reader.open(back)
        assert "$10.00 has been added" in reader.text

        await payer.task()
        operator = await read(market, market.operator)
        await operator.open("/operate/accounts/alice")
        await post_twice(operator, f"/operate/topups/{topup['id']}/refund", amount="1")
        stripe.cards.dispute(topup, 900)
        await stripe.deliver(market)
        await reader.open("/home")
        assert "You owe $4.00" in reader.text
        await reader.open("/wallet/topups")
        assert cells(reader, 3) == ["$10.00$1.00refunded$9.00disputed"]


async def test_plans_change_and_the_overview_warns(deployment, read):
    market = await deployment.start(clock := SkippingClock(), price_notice_days=7)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    await seller.sell(ok(word_count=3))
    small, large = await plan_of(seller, HOSTILE, "0.30"), await plan_of(seller, "Large", "0.90")
    dear = await plan_of(seller, "Dear", "1.25")
    reader = await read(market, customer)
    await reader.open(f"/subscriptions/plans/{dear}")
    assert "$0.25 short" in reader.text

    await reader.http.post("/subscriptions", data=reader.fields("/sign-out") | {"plan": small})
    assert (await customer.balance())["available"] == "1.000000"
    await reader.open(f"/subscriptions/plans/{small}")
    [path] = {each.url.path for each in await post_twice(reader, reader.path)}
    assert (await customer.balance())["available"] == "0.700000"
    await reader.open("/playground?capability=text.count_words")
    await reader.submit("/playground")
    assert "Your subscription covers base fees while it has calls left. Nothing" in reader.text
    await reader.open(f"/subscriptions/plans/{dear}")
    assert await reader.submit(f"{path}/change", when="now") == 402
    await reader.submit(f"{path}/change", when="renewal")
    assert "as Dear$1.25" in reader.text
    await reader.submit(f"{path}/cancel")
    await reader.open(f"/subscriptions/plans/{small}")
    await reader.submit(reader.path)
    assert (HOSTILE in reader.text, reader.html.css("main img")) == (True, [])
    await reader.open(f"/subscriptions/plans/{large}")
    await post_twice(reader, f"{path}/change", when="now")
    subscription = await customer.read(f"/v1{path}")
    left = (await customer.balance())["available"]
    assert (subscription["plan"]["id"], 0.09 <= float(left) <= 0.1) == (large, True)
    assert await (await read(market, seller)).open(path) == 404

    clock.seconds += 32 * DAY
    await market.inner.renewals.run_once()
    await seller.sell(ok(word_count=3), version="1.1.0", price="0.20")
    await market.inner.price_rises.run_once()
    reader = await read(market, customer)
    assert "Your plan on acme/agent could not be renewed" in reader.text
    assert "from $0.10 to $0.20 a call" in reader.text
    await reader.open("/subscriptions")
    assert "Renewal failed" in reader.text


async def test_the_books_and_webhooks_are_ones_own(deployment, read, monkeypatch):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    await seller.sell(ok(word_count=3))
    reader, other = await read(market, customer), await read(market, seller)
    await reader.open("/keys/webhooks")
    assert await reader.submit("/keys/webhooks", url="javascript:alert(1)") == 400
    listener = market.host(ok())
    await reader.submit("/keys/webhooks", url=listener.url, events=["task.completed"])
    assert "whsec_" in reader.text
    for _ in range(2):
        await (await customer.new_key(name=HOSTILE)).task()
    await eventually(lambda: len(listener.requests) == 2)

    [webhook] = (await customer.read("/v1/webhooks"))["items"]
    path = f"/keys/webhooks/{webhook['id']}"
    await reader.open(path)
    assert reader.text.count("task.completed") == 2
    assert await other.open(path) == 404
    await other.open("/keys")
    for action in (f"{path}/delete", "/keys/key_0/revoke"):
        assert (await other.http.post(action, data=other.fields("/keys"))).status_code == 404
    await reader.open("/keys/webhooks")
    await reader.submit(f"{path}/delete")
    assert "No webhooks yet" in reader.text

    monkeypatch.setattr(transactions, "_ENTRIES", 3)
    await reader.open("/wallet")
    assert "takes no card payments" in reader.text
    assert cells(reader, 3) == ["\N{MINUS SIGN}$0.10"] * 2
    await reader.open(reader.html.css_first("a[rel=next]").attributes["href"])
    assert cells(reader, 3) == ["+$1.00"]
    for by, totals in {"day": ["$0.20"], "key": ["$0.10"] * 2, "agent": ["$0.20"]}.items():
        await reader.open(f"/usage?by={by}&days=7")
        assert (cells(reader, 6), reader.html.css("main img")) == (totals, [])
    for wrong in ("/usage?by=mood", "/usage?days=0", "/wallet?cursor=x", "/statements/revenue/x"):
        assert await reader.open(wrong) == 400

    month = f"{clock.now():%Y-%m}"
    clock.seconds += 32 * DAY
    await market.operator.send("/v1/statements/close")
    developer = await read(market, seller)
    await developer.open("/statements")
    assert "closed at $0.17" in developer.text
    await developer.open(f"/statements/earnings/{month}")
    amounts = cells(developer, 3, "[aria-label=Transactions]")
    assert (amounts, HOSTILE in developer.text) == (["+$0.085"] * 2, False)
    pdf = await developer.http.get(f"/statements/earnings/{month}/pdf")
    assert pdf.content.startswith(b"%PDF")
    assert f"acme-earnings-{month}.pdf" in pdf.headers["content-disposition"]
