"""What pages say is true and can be read: figures, errors, money lists and sums before acting."""

import asyncio
import csv

import pytest
from aiohttp import web
from playwright.async_api import expect

from piecework.examples import LISTINGS, able_to_work
from piecework.server.web.amounts import shown_amount
from piecework.server.web.forms import in_page_words
from piecework_schemas.money import Money
from tests.harness import ok
from tests.harness.imports import INTEGER, SECRET_KEY, TEXT, api, upstream
from tests.harness.stripe import fake_stripe
from tests.harness.stripe.paying import open_topup

LISTING = "/sell/listings/agent"


def texts(reader, selector):
    return [" ".join(each.text(separator=" ").split()) for each in reader.html.css(selector)]


@pytest.mark.parametrize(
    ("amount", "currency", "shown"),
    [
        ("37.043336", "USD", "$37.04"),
        ("-1234.565", "USD", "\N{MINUS SIGN}$1,234.57"),
        ("0.015", "USD", "$0.015"),
        ("0.004472", "USD", "$0.0045"),
        ("0.000001", "USD", "$0.000001"),
        ("0", "USD", "$0.00"),
        ("120.4", "JPY", "¥120"),
        ("0.25", "JPY", "¥0.25"),
    ],
)
def test_money_reads_in_cents(amount, currency, shown):
    assert shown_amount(Money.parse(amount), currency) == shown


def test_an_error_loses_the_terms_of_the_api_and_keeps_what_was_typed():
    said = '"<b>max_price 1.000000" costs 37.043336, over max_price. Then run: piecework audit'
    worded = in_page_words(said, "USD")
    assert worded.striptags() == (
        '"<b>max_price 1.000000" costs $37.04, over “Price limit”. Then open Audit.'
    )
    assert ('title="$37.043336"' in worded, "<b>" in worded) == (True, False)
    assert in_page_words("91.507351 is over 90.", "USD", "invalid_input") == "91.507351 is over 90."


def test_an_example_that_needs_a_model_is_on_sale_only_with_one(monkeypatch):
    monkeypatch.delenv("PIECEWORK_AGENT_MODEL", raising=False)
    assert {*LISTINGS} - {*able_to_work(LISTINGS)} == {"helpdesk/todo-assistant"}
    monkeypatch.setenv("PIECEWORK_AGENT_MODEL", "any")
    assert able_to_work(LISTINGS) == [*LISTINGS]


async def test_an_error_appears_once_in_the_forms_words(market, seller, customer, read):
    await seller.sell(ok(word_count=3))
    reader = await read(market, seller)
    await reader.open(f"{LISTING}/plans")
    await reader.submit(f"{LISTING}/plans", name="Small", price="1", included_calls="0")
    assert texts(reader, "[role=alert]") == ["Enter a whole number of 1 or more."]
    assert reader.html.css_first("[aria-invalid]").attributes["name"] == "included_calls"

    reader = await read(market, customer)
    await reader.open("/playground?capability=text.count_words")
    await reader.submit("/playground", max_price="0.005")
    [error] = texts(reader, "[role=alert]")
    assert ("“Price limit” is $0.005" in error, "max_price" in error) == (True, False)


async def test_every_page_gives_the_same_measured_record(market, seller, customer, read):
    async def broken(_):
        return web.Response(status=500, text="KeyError: shelf")

    endpoint = await seller.sell(ok(word_count=3))
    reader = await read(market, seller)
    public = ("/", "/agents/acme/agent", "/capabilities/text.count_words")

    async def health():
        said = set()
        for path in (*public, "/home", "/sell/listings", LISTING):
            await reader.open(path)
            said |= {"Available", "Failing", "Not tried yet", "By name only"} & {
                *texts(reader, ".badge")
            }
        said.add(
            (await seller.read("/v1/agents/acme/agent"))["health"].replace("_", " ").capitalize()
        )
        await reader.open(f"{LISTING}/ranking")
        return said, "It leads" in reader.text

    assert await health() == ({"Not tried yet"}, False)
    working, endpoint.answer = endpoint.answer, broken
    await customer.task()
    assert await health() == ({"Failing"}, False)
    await reader.open("/home")
    assert texts(reader, ".selling-to-do a") == ["Agent: failing"]
    assert "Listings at work0 of 1" in reader.text
    await reader.open(LISTING)
    await reader.open(reader.html.css_first(".selling-started a").attributes["href"])
    assert texts(reader, "[aria-label=Output]") == ["KeyError: shelf"]
    assert '"attempt_id"' in texts(reader, '[aria-label="An assignment"]')[0]

    endpoint.answer = working
    assert (await (await market.account("bob", credit="1")).task())["status"] == "completed"
    assert await health() == ({"Available"}, True)
    share = f"{int(1000 / len(endpoint.calls)) / 10:g}%"
    for path in (*public[1:], "/sell/listings", LISTING, f"{LISTING}/ranking"):
        await reader.open(path)
        assert share in reader.text, path
    assert "average bill $0.10 " in reader.text
    await market.operator.send("/v1/accounts/acme/withdraw-admission")
    assert await health() == ({"By name only"}, False)


async def test_earnings_and_transactions_add_up_filter_and_export(market, seller, customer, read):
    await seller.sell(ok(word_count=3))
    task = await customer.task()
    plan = {"agent": "acme/agent", "name": "Small", "price": "0.40", "included_calls": 5}
    plan = await seller.send("/v1/plans", plan)
    await customer.send("/v1/subscriptions", {"plan": plan["id"]})
    await customer.send(f"/v1/tasks/{task['id']}/contest", {"reason": "Wrong."})
    operator = await read(market, market.operator)
    await operator.open(path := f"/tasks/{task['id']}")
    await operator.submit(f"{path}/refunds", reason="It was wrong.")
    [dispute] = (await customer.read("/v1/contests"))["items"]
    assert (dispute["status"], dispute["refunded"]) == ("upheld", "0.100000")

    reader = await read(market, seller)
    await reader.open("/sell/earnings?kind=subscriptions")
    assert texts(reader, ".selling-sum dd") == ["$0.085", "$0.34", "\N{MINUS SIGN}$0.085", "$0.34"]
    assert texts(reader, "[aria-label=Transactions] td.number") == ["+ $0.34"]
    assert "You keep 85% of each sale" in reader.text
    assert "once they reach $10.00" in reader.text
    await reader.open("/home")
    assert texts(reader, ".stat dt + dd")[:3] == ["$0.34", "1", "$0.34"]
    assert texts(reader, ".selling-to-do a") == ["Agent: finish its store page"]
    assert "First steps" not in reader.text
    await reader.open(f"{LISTING}/attempts")
    assert texts(reader, "td:last-child") == ["$0.00 $0.10 refunded"]

    reader = await read(market, customer)
    await reader.open("/wallet?kind=tasks")
    assert texts(reader, "[aria-label=Transactions] td.number") == ["\N{MINUS SIGN}$0.10"]
    await reader.open(reader.html.css_first("a[download]").attributes["href"])
    exported = [(row["kind"], row["amount"]) for row in csv.DictReader(reader.answer.iter_lines())]
    assert exported == [("fee", "-0.085000"), ("cut", "-0.015000")]
    await reader.open("/wallet?from=2001-01-01&to=2001-01-31")
    assert "No transactions" in reader.text
    assert await reader.open("/transactions/revenue/csv") == 403


async def test_typing_is_kept_all_is_copied_and_a_sum_is_shown(market, seller, customer, browse):
    long = " ".join(f"word{number}" for number in range(4000))
    is_open = asyncio.Event()

    async def summarize(_):
        await is_open.wait()
        return ok(summary=long)

    await seller.sell(summarize, id="text.summarize", outputs=["summary"])
    task = await customer.task(capability="text.summarize", wait=0)
    page = await browse(market, customer, permissions=["clipboard-read", "clipboard-write"])
    await page.goto(f"/tasks/{task['id']}")
    is_open.set()
    await page.locator("#output").get_by_role("button", name="Copy").first.click()
    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert await page.evaluate("navigator.clipboard.readText()") == long
    await page.get_by_text("Dispute this task").click()
    await page.get_by_label("What was wrong?").fill("It is too long.")
    await page.get_by_label("2 out of 5").check(force=True)
    await page.get_by_role("button", name="Rate").click()
    await expect(page.get_by_role("heading", name="Your rating")).to_be_visible()
    await expect(page.get_by_label("What was wrong?")).to_have_value("It is too long.")

    page, asked = await browse(market, market.operator), []
    page.on("dialog", lambda dialog: asked.append(dialog.message))
    await page.goto("/operate/accounts/alice")
    await page.get_by_label("Credit (USD)").fill("2500")
    await page.get_by_label("What it is for").fill("Invoice 17")
    await page.get_by_role("button", name="Grant credit").click()
    await expect(page.get_by_role("status")).to_contain_text("is credited")
    assert asked[0].startswith("Grant $2,500.00 to alice?")


async def test_any_top_up_can_be_refunded_and_shows_its_sum(deployment, outside_files, read):
    async with fake_stripe(outside_files) as stripe:
        market = await deployment.start(**stripe.settings)
        payer, topups = await market.account("alice"), []
        for _ in range(11):
            topups.append(await open_topup(payer, "10"))
            stripe.cards.pay(topups[-1])
            await stripe.deliver(market)
        operator = await read(market, market.operator)
        await operator.open("/operate/accounts/alice")
        await operator.open(operator.html.css_first("#topups [rel=next]").attributes["href"])
        assert operator.fields(f"/operate/topups/{topups[0]['id']}/refund")["amount"] == "10"


async def test_a_review_is_listed_and_keeps_its_ticks(deployment, read):
    market = await deployment.start(secret_key=SECRET_KEY)
    reader = await read(market, await market.account("acme"))

    def ticked():
        return texts(reader, "label:has([name=import][checked]) strong")

    async with upstream(n=3) as served:
        names = ("count_a", "count_b", "other")
        operations = [(name, {"text": TEXT}, {"n": INTEGER}) for name in names]
        served.document = api(*operations, url=served.url)
        await reader.open("/sell/import")
        await reader.submit("/sell/import", source_url=f"{served.url}/openapi.json")
        review = reader.path
        shown = reader.fields(review)["import"]
        await reader.submit(review, shown=shown, **{"import": shown[1:]})
        for only, left in (("count_*", ["count_b"]), ("o*", ["other"]), ("", [*names[1:]])):
            await reader.submit(review, shown=shown, only=only)
            assert ticked() == left
        await reader.submit(review, untick_all="yes")
        assert ticked() == []
    await reader.open("/sell/listings")
    assert reader.html.css_first(f'a[href="{review}"]')
