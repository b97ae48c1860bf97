"""The operator's pages."""

import re

from playwright.async_api import expect

from piecework.server.web import operating
from tests.harness import Party, failure, ok, problem
from tests.harness.clocks import SkippingClock
from tests.harness.payouts import Town, owed
from tests.harness.posting import HOSTILE, post_twice
from tests.harness.stripe import fake_stripe
from tests.harness.stripe.paying import open_topup
from tests.tasks.test_effects import sell_with_undo


async def propose(seller, name, description=HOSTILE, **keys):
    proposal = {"name": name, "description": description, "schema": {"type": "boolean"}}
    await seller.send("/v1/fields", proposal | keys)


async def test_the_operator_clears_what_waits(market, seller, customer, browse):
    await seller.sell(ok(word_count=3))
    task = await customer.task()
    await customer.send(f"/v1/tasks/{task['id']}/contest", {"reason": HOSTILE})
    await market.operator.send("/v1/accounts/acme/withdraw-admission")
    known = await seller.read("/v1/fields/word_count")
    await propose(seller, "count_of_words", "A total.", schema=known["schema"], unit=known["unit"])
    await propose(seller, "is_waterproof")
    page = await browse(market, market.operator)
    note = page.get_by_role("status")

    await page.get_by_role("link", name="1 Sellers to admit").click()
    await page.get_by_role("button", name="Admit acme").click()
    await expect(note).to_have_text("acme is admitted.")

    await page.get_by_role("link", name="Field queue").click()
    await page.get_by_role("button", name="Tick those with no duplicate").click()
    await page.get_by_role("button", name="Approve ticked").click()
    await expect(note).to_have_text("1 field is approved.")
    await page.get_by_role("link", name="Review count_of_words").click()
    await page.get_by_role("button", name="Merge into this").first.click()
    await expect(note).to_have_text("count_of_words now stands for word_count.")

    goodwill = {"reason": "Goodwill", "amount": "0.01"}
    await market.operator.send(f"/v1/tasks/{task['id']}/refunds", goodwill)
    await page.get_by_role("link", name="Moderation").click()
    await expect(page.get_by_text("You have already refunded $0.01 of it.")).to_be_visible()
    await expect(page.get_by_label("Refund (USD)")).to_have_attribute("placeholder", "0.09")
    await expect(page.get_by_role("blockquote")).to_have_text(HOSTILE)
    await page.get_by_text("Accept…").press("Enter")
    await page.get_by_label("Refund (USD)").fill("5")
    await page.get_by_label("Why it is accepted").fill("Half was usable")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_be_visible()
    await page.get_by_label("Refund (USD)").fill("0.03")
    await page.keyboard.press("Enter")
    await expect(note).to_have_text("The dispute is accepted, and alice has $0.04 back.")

    await page.get_by_role("link", name="Revenue").click()
    await expect(page.get_by_text("Revenue after fees$0.009")).to_be_visible()
    await page.get_by_role("link", name="Audit").click()
    await page.get_by_role("button", name="Run the audit").click()
    await expect(note).to_contain_text("The books balance.")
    assert (await customer.task(want=["count_of_words"]))["output"]["count_of_words"] == 3


async def test_accounts_and_cases_are_the_operators_alone(deployment, market, customer, read, sql):
    outsider, reader = await read(market, customer), await read(market, market.operator)
    form = outsider.fields("/sign-out") | {"_page": ""}
    for route in operating.ROUTES:
        [method], [path] = route.http_methods, route.paths
        answer = await outsider.http.request(method, re.sub("{.*?}", "x", path), data=form)
        assert answer.status_code == 403, path
    assert problem(await customer.get("/v1/accounts/alice/balance")) == (403, "forbidden")

    await reader.open("/operate/accounts")
    await reader.submit("/operate/sign-up")
    assert await market.operator.read("/v1/sign-up") == {"open": False}
    assert await reader.submit("/operate/accounts", name="alice") == 409
    await reader.submit("/operate/accounts", name="a_b", admitted=[])
    link, key = (each.text() for each in reader.html.css(".secret code"))
    seller, owner = Party(market, "a_b", key), await read(market)
    await owner.open(link)
    assert "Signed in as a_b" in owner.text
    await sell_with_undo(seller, "room", ok(summary="Room."), undo=failure())
    await seller.sell(failure(), requires=["room_booked"])
    for query in ("name=A_", "waiting=true"):
        found = await market.operator.read(f"/v1/accounts?{query}")
        assert [each["name"] for each in found["items"]] == ["a_b"]

    await reader.open(here := "/operate/accounts/a_b")
    await post_twice(reader, f"{here}/credits", amount="2", reason=HOSTILE)
    assert (await market.operator.read("/v1/accounts/a_b/balance"))["available"] == "2.000000"
    assert await reader.submit(f"{here}/take-rate", take_percent="101") == 400
    await reader.submit(f"{here}/take-rate", take_percent="7.5")
    await reader.submit(f"{here}/listings/room/suspend", reason=HOSTILE)
    assert (await seller.read("/v1/agents/a_b/room"))["suspension"] == HOSTILE
    await reader.submit(f"{here}/listings/room/reinstate")
    await reader.submit(f"{here}/suspend", reason=HOSTILE)
    assert (await owner.open("/home"), reader.html.css("main img")) == (403, [])
    await reader.submit(f"{here}/reinstate")
    await reader.submit(f"{here}/admit")
    assert ("Take rate7.5%" in reader.text, "Suspended a_b/room" in reader.text) == (True, True)

    steps = [{"capability": "room.book"}, {"capability": "text.count_words"}]
    task = await customer.task(workflow=steps, on_failure="rollback")
    contest = await customer.send(f"/v1/tasks/{task['id']}/contest", {"reason": "It stands."})
    await reader.open("/operate/cases")
    await reader.submit(f"/operate/cases/{contest['id']}/reject", reason="It was delivered.")
    await reader.open("/operate/cases?status=rejected")
    assert "It was delivered." in reader.text
    await reader.open("/operate/cases/undos")
    await reader.submit(f"/operate/cases/undos/{task['steps'][0]['id']}/resolve")
    assert "Nothing is left to undo" in reader.text

    deployment.is_sabotaged = True
    await sql.execute("UPDATE wallets SET balance = balance + 1")
    await reader.open("/operate/books")
    await reader.submit("/operate/books/audit")
    shown = [each.text() for each in reader.html.css(".operating-findings li")]
    assert shown == (await market.audit())["problems"] != []


async def test_only_the_proposal_that_was_read_is_approved(market, seller, rival, read):
    await propose(seller, "glaze")
    await propose(rival, "is_waterproof")
    reader = await read(market, market.operator)
    await reader.open("/operate/fields?proposer=acme")
    assert "Review is_waterproof" not in reader.text
    assert await reader.submit("/operate/fields") == 400
    await reader.open("/operate/fields/glaze")
    await seller.delete("/v1/proposals/glaze")
    changed = {"name": "glaze", "description": "A switch.", "schema": {"type": "string"}}
    digest = (await seller.send("/v1/fields", changed))["digest"]

    assert await reader.submit("/operate/fields/glaze/approve") == 409
    assert (await market.operator.post("/v1/fields/glaze/approve")).status_code == 409
    await market.operator.send(f"/v1/fields/glaze/approve?digest={digest}")

    waiting = (await market.operator.read("/v1/proposals"))["items"]
    assert [each["name"] for each in waiting] == ["is_waterproof"]
    await reader.open(here := "/operate/fields/is_waterproof")
    assert await reader.submit(f"{here}/merge", replaced_by="text") == 409
    assert (await rival.read("/v1/fields/is_waterproof"))["status"] == "proposed"
    await reader.submit(f"{here}/approve")
    await propose(seller, "came_later")
    merged = await market.operator.send(
        "/v1/fields/came_later/merge", {"replaced_by": "is_waterproof"}
    )
    assert (merged["status"], await reader.open(here)) == ("deprecated", 404)
    await propose(rival, "is_shiny")
    await reader.open("/operate/fields/is_shiny")
    await reader.submit("/operate/fields/is_shiny/reject", reason="Too vague.")
    assert (await rival.read("/v1/fields/is_shiny"))["reason"] == "Too vague."


async def test_only_chosen_developers_are_paid(deployment, outside_files, read):
    async with fake_stripe(outside_files) as stripe:
        stripe.clock = clock = SkippingClock()
        town = await Town.found(deployment, clock, stripe)
        acme, rival = await town.due("acme"), await town.due("rival")
        distant = await town.due("distant", onboarded=False)
        stripe.available["usd"] = 2_000
        reader = await read(town.market, town.operator)
        await reader.open("/operate/payouts")
        await reader.submit("/operate/payouts/preview")
        assert "only $20.00 is available at Stripe" in reader.text
        stripe.available["usd"] = 100_000
        assert await reader.submit("/operate/payouts/run") == 400
        await reader.submit("/operate/payouts/preview")

        await post_twice(reader, "/operate/payouts/run", accounts=["rival"])

        assert (town.sent_to(acme), town.sent_to(rival)) == ([], [1_700])
        await reader.open(reader.html.css_first('a[href$="#record"]').attributes["href"])
        await post_twice(reader, "/operate/payouts/manual", reference=HOSTILE)
        assert await owed(distant) == "0.008500"
        [payout] = (await distant.read("/v1/payouts"))["items"]
        await reader.open("/operate/payouts")
        await reader.submit(f"/operate/payouts/{payout['id']}/return", amount="2", reason="Fees")
        assert f"By hand · {HOSTILE} · $2.00 came back" in reader.text

        stripe.cards.pay(topup := await open_topup(town.customer), fee=59)
        await reader.open("/operate/books")
        assert topup["id"] not in reader.text
        await reader.submit("/operate/books/reconciliation")
        assert ("Fixed" in reader.text, topup["id"] in reader.text) == (True, True)
        await reader.open("/operate/revenue/year")
        assert "Revenue after fees$8.41" in reader.text
