"""A developer's pages: publishing, importing, looking after a listing, and being paid."""

import asyncio

import yaml
from playwright.async_api import expect

from piecework.server.tasks.attempt_sums import AttemptSums
from piecework_schemas import limits
from tests.harness import eventually, failure, ok, problem
from tests.harness.accessibility import assert_accessible
from tests.harness.clocks import SkippingClock
from tests.harness.imports import INTEGER, SECRET_KEY, TEXT, api, described, upstream
from tests.harness.instances import raw_instance
from tests.harness.payouts import WAIT, Town
from tests.harness.stripe import fake_stripe

HOSTILE = '"><script>alert(1)</script>{{ 7 * 7 }}'
CREDENTIAL = "sk-a-key-that-no-page-may-hold"
MANIFEST = """\
name: counter
version: 1.0.0
description: Counts words.
runtime: {{kind: http, url: "{url}"}}
capabilities:
  - id: text.count_words
    description: Counts words.
    inputs: [{input}]
    outputs: [word_count]
    price: {{base: 0.10}}
"""
LISTING = "/sell/listings/agent"
TABS = ("", "/attempts", "/ranking", "/versions", "/plans", "/connection")


def rows(reader, label):
    found = reader.html.css(f'[aria-label="{label}"] tbody tr')
    return [" ".join(row.text(separator=" ").split()) for row in found]


async def test_a_developer_publishes_and_looks_after_a_listing(market, seller, customer, browse):
    endpoint, page = market.host(ok(word_count=3)), await browse(market, seller)
    await page.goto("/sell/listings")
    await page.get_by_role("link", name="Publish a manifest").click()
    mistyped = MANIFEST.format(url=endpoint.url, input="txet").encode("utf-16")
    file = {"name": "counter.yaml", "mimeType": "text/plain", "buffer": mistyped}
    await page.get_by_label("Or upload a file").set_input_files(file)
    await page.get_by_role("button", name="Publish").click()

    await expect(page.get_by_role("alert")).to_contain_text("line 8: capabilities[0].inputs")
    await page.get_by_role("textbox", name="Manifest").focus()
    await page.keyboard.type("    inputs: [text]")
    await page.get_by_role("button", name="Publish").click()
    secret = await page.get_by_role("region", name="Signing secret").inner_text()
    assert secret.startswith("whsec_")

    await customer.task()
    endpoint.answer = ok(word_count=HOSTILE)
    await customer.task()
    await page.get_by_role("link", name="Go to the listing").click()
    failures = page.get_by_role("region", name="Attempts")
    await expect(failures).to_contain_text("word_count")
    assert secret not in await page.content()
    await failures.get_by_role("link").first.click()
    await expect(page.get_by_role("region", name="Output")).to_contain_text("<script>")

    await page.goto("/sell/listings/counter/plans")
    await page.get_by_label("Name").fill(HOSTILE)
    await page.get_by_label("Price a month").fill("20")
    await page.get_by_label("Calls included").fill("500")
    await page.get_by_role("button", name="Create plan").click()
    await expect(page.get_by_role("region", name="Plans")).to_contain_text(HOSTILE)
    await page.get_by_role("button", name="Retire").click()
    await expect(page.get_by_text("No plans yet")).to_be_visible()
    await page.get_by_role("button", name="Pause").click()
    await expect(page.get_by_role("status")).to_have_text("counter is paused.")
    assert problem(await customer.order())[0] == 503
    await page.get_by_role("button", name="Resume").click()
    await expect(page.get_by_text("Available", exact=True)).to_be_visible()


async def test_an_import_is_reviewed_before_it_is_published(deployment, browse, read, sql):
    market = await deployment.start(secret_key=SECRET_KEY)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    page = await browse(market, seller)
    async with upstream(n=3, shelf="B") as served:
        served.document = api(
            ("fetch_page", {"url": described("The address of a web page.")}, {"n": INTEGER}),
            ("count", {"text": TEXT}, {"n": INTEGER, "shelf": described(HOSTILE)}),
            (HOSTILE, {"text": TEXT}, {"secret": TEXT}),
            url=served.url,
        )
        await page.goto("/sell/import")
        await page.get_by_label("Its address", exact=True).fill(f"{served.url}/openapi.json")
        await page.get_by_label("Price of a call").fill("0.02")
        await page.get_by_label("Credential").fill(CREDENTIAL)
        await page.get_by_role("button", name="Review the import").click()

        await page.get_by_role("radio", name="page_url").check()
        review = page.url
        await page.get_by_role("checkbox", name="script").uncheck()
        await page.get_by_label("Who can find it").select_option("public")
        other_field = page.get_by_role("region", name="count").get_by_label("for the output n")
        await other_field.fill("Word Count")
        await page.get_by_role("button", name="Apply changes").click()
        await expect(page.get_by_role("alert")).to_contain_text('"Word Count": expected')
        await other_field.fill("word_count")
        await page.get_by_role("button", name="Publish").click()
        await expect(page.get_by_role("status")).to_contain_text("Look it over")
        assert (await seller.read("/v1/imports"))["items"] == []

        own, stranger = await read(market, seller), await read(market, customer)
        assert await stranger.open(review) == 404
        await own.open(f"{review}/manifest")
        assert "page_url" in own.text
        stored = await sql.fetchval("SELECT import_reviews::text FROM import_reviews")
        assert CREDENTIAL.encode().hex() not in stored
        await own.open(review)
        assert CREDENTIAL not in own.answer.text
        await page.get_by_role("button", name="Publish").click()
        await page.wait_for_url("**/sell/listings/books")
        await own.submit(own.path, publish="yes")
        assert own.path == "/sell/listings/books"
        task = await customer.task(capability="acme.books.count")
        assert (task["output"]["word_count"], task["charge"]["total"]) == (3, "0.020000")
        assert served.last_key == f"Bearer {CREDENTIAL}"
        assert len((await seller.read("/v1/agents/acme/books"))["capabilities"]) == 2

        await own.open("/sell/listings/books/connection")
        await own.submit("/sell/listings/books/credential", credential="another-key")
        await customer.task(capability="acme.books.count")
        assert (served.last_key, "another-key" in own.answer.text) == ("Bearer another-key", False)
        await own.submit("/sell/listings/books/credential/remove")
        assert "None is set" in own.text

    await own.open("/sell/import")
    for content in (b"", b"\x89PNG\xff\0", b"[1, 2"):
        file = {"file": ("api.json", content)}
        assert await own.submit("/sell/import", files=file, credential=CREDENTIAL) == 400
        assert CREDENTIAL not in own.answer.text
    await own.submit("/sell/import", files={"file": ("api.json", b'{"openapi": 3}')})
    assert "nothing to publish" in own.text


async def test_the_review_can_make_every_edit_that_it_advises(deployment, browse, monkeypatch):
    monkeypatch.setattr(limits, "OWN_FIELD_PATTERNS", 0)
    market = await deployment.start(secret_key=SECRET_KEY)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    page = await browse(market, seller)
    async with upstream(n=3) as served:
        inputs = {"text": TEXT, "api_key": TEXT}
        rejected = {"code": TEXT | {"pattern": "^[a-z]+$"}}
        served.document = api(
            ("count", inputs, {"n": INTEGER}), ("find", rejected, {"n": INTEGER}), url=served.url
        )
        await page.goto("/sell/import")
        await page.get_by_label("Its address", exact=True).fill(f"{served.url}/openapi.json")
        await page.get_by_role("button", name="Review the import").click()

        skipped = page.get_by_role("region", name="Skipped operations")
        await expect(skipped).to_contain_text('give "query.code=FIELD" under “More mappings”')
        await page.get_by_label("More mappings").fill("query.code=search_query")
        await page.get_by_label("Credential", exact=True).fill(CREDENTIAL)
        await page.get_by_label("Price of a call").fill("0.02")
        await page.get_by_role("button", name="Apply changes").click()
        await expect(page.get_by_role("region", name="find")).to_contain_text("search_query")
        await expect(page.locator("main")).to_contain_text("may be your key")
        await expect(page.locator("main")).not_to_contain_text("--")
        await assert_accessible(page)

        await page.get_by_role("link", name="Edit the manifest").click()
        editor = page.get_by_role("textbox", name="Manifest")
        manifest = yaml.safe_load(await editor.input_value())
        await editor.fill("name: [")
        await page.get_by_role("button", name="Apply changes").click()
        await expect(page.get_by_role("alert")).to_contain_text("line 1")
        count = manifest["capabilities"][0]
        count["inputs"].remove("api_key")
        del count["mapping"]["api_key"]
        count["fields"] = [each for each in count["fields"] if each["name"] != "api_key"]
        manifest["runtime"]["auth"] = {"scheme": "query", "name": "api_key"}
        await editor.fill(yaml.safe_dump(manifest))
        await page.get_by_role("button", name="Apply changes").click()
        await page.get_by_label("Who can find it").select_option("public")
        await page.get_by_role("button", name="Apply changes").click()
        await page.get_by_role("button", name="Publish").click()
        assert (
            await page.locator("[role=alert], [role=status]").inner_text()
            == "acme/books is imported."
        )

        task = await customer.task(capability="acme.books.count", input={"text": "a"})
        assert task["charge"]["total"] == "0.020000"
        assert dict(served.requests[-1].query) == {"text": "a", "api_key": CREDENTIAL}
        await customer.task(capability="acme.books.find", input={"search_query": "b"})
        assert served.requests[-1].query["code"] == "b"


async def test_activity_is_the_same_before_and_after_it_is_summed(deployment, read, sql):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", credit="9")
    endpoint, release = await seller.sell(ok(word_count=3)), asyncio.Event()
    sums, path = AttemptSums(market.inner.database, clock), "/v1/agents/acme/agent"

    async def retried_slowly(_):
        if len(slow.calls) == 1:
            return failure(message=HOSTILE, retryable=True)
        await release.wait()
        return ok(word_count=3)

    async def seen(listing=path, only="all"):
        listed, query = [], {"limit": 2, "only": only}
        while query.get("cursor", True):
            page = await seller.read(f"{listing}/attempts", params=query)
            listed, query["cursor"] = listed + page["items"], page["next"]
        return (await seller.read(f"{listing}/activity"))["total"], listed

    slow = await seller.sell(retried_slowly, name="slow", timeout_seconds=3600)
    for answer in (ok(word_count=3), ok(word_count="many"), ok(word_count=3), failure()):
        endpoint.answer = answer
        await customer.task(agent="acme/agent")
        clock.seconds += 3600
    unfinished = await customer.task(agent="acme/slow", wait=0)
    await eventually(lambda: len(slow.calls) == 2)
    total, listed = before = await seen()
    assert total["outcomes"] == {"verified": 2, "rejected": 1, "error": 1}
    assert [each["outcome"] for each in listed] == ["error", "verified", "rejected", "verified"]

    clock.seconds += 20
    await asyncio.gather(sums.catch_up(), sums.catch_up())
    assert await sql.fetchval("SELECT sum(attempts) FROM attempt_sums") == 4
    assert await seen() == before
    assert (await seen(only="failed"))[1] == listed[::2]
    release.set()
    await customer.wait_for(unfinished)
    before = await seen("/v1/agents/acme/slow")
    await sums.catch_up()
    assert await sql.fetchval("SELECT sum(attempts) FROM attempt_sums") == 6
    assert await seen("/v1/agents/acme/slow") == before
    assert before[0]["outcomes"] == {"error": 1, "verified": 1}
    assert before[0]["p50_seconds"] == before[1][0]["seconds"]

    reader = await read(market, seller)
    await reader.open("/sell/listings/slow/attempts?only=errors")
    assert (HOSTILE in rows(reader, "Attempts")[0], reader.html.css("main script")) == (True, [])
    for query in ("?period=year", "/attempts?only=x", "/attempts?cursor=x", "/versions?cursor=x"):
        assert await reader.open(LISTING + query) == 400


async def test_instances_and_fields_are_their_owners_alone(market, seller, rival, read):
    own, other = await read(market, seller), await read(market, rival)
    async with raw_instance(seller, capacity=2) as instance:
        await instance.beat(2, running=["attempt_a", "attempt_b"])
        path = "/v1/agents/acme/agent"

        async def full():
            found = (await seller.read(f"{path}/instances"))["items"]
            return [each for each in found if each["status"] == "full"]

        assert [each["running"] for each in await eventually(full)] == [2]
        await own.open(LISTING)
        assert "Full 1.0.0 2 of 2" in rows(own, "Instances")[0]
        await instance.beat(0)
    for tab in TABS:
        assert (await own.open(LISTING + tab), await other.open(LISTING + tab)) == (200, 404)
    assert "Offline" in own.text
    for part in ("instances", "activity", "attempts"):
        assert problem(await rival.get(f"{path}/{part}")) == (404, "not_found")
    await market.operator.send("/v1/accounts/rival/withdraw-admission")
    await other.open("/sell/listings")
    assert ("not admitted" in other.text, "piecework run" in other.text) == (True, True)
    token = {"_token": other.fields("/sign-out")["_token"]}
    assert (await other.http.post(f"{LISTING}/pause", data=token)).status_code == 404

    await own.open("/sell/fields")
    typed = {"name": "count_of_words", "description": HOSTILE, "type": "Whole number"}
    assert await own.submit("/sell/fields", **typed, schema="{no") == 400
    assert own.html.css_first("[aria-invalid]").attributes["name"] == "schema"
    await own.submit("/sell/fields", schema="")
    assert ("word_count" in own.text, (await seller.read("/v1/proposals"))["items"]) == (True, [])
    await own.submit("/sell/fields")
    assert "In review" in own.html.css_first(".selling-proposal").text()
    await market.operator.send("/v1/fields/count_of_words/reject", {"reason": f"No {HOSTILE}"})
    await own.submit("/sell/fields", name="shoe_size", description="An EU shoe size.")
    assert (f"No {HOSTILE}" in own.text, own.html.css("main script")) == (True, [])
    await market.operator.send("/v1/fields/shoe_size/approve")
    await asyncio.gather(own.open("/sell/fields/approved"), other.open("/sell/fields"))
    assert rows(own, "Approved fields") == ["shoe_size Approved An EU shoe size."]
    assert "count_of_words" not in other.text


async def test_earnings_wait_and_are_paid_by_hand(deployment, read):
    town = await Town.found(deployment, SkippingClock())
    developer = await town.due()
    await town.earn(developer)
    payment = {"amount": "17.00", "reference": HOSTILE}
    payout = await town.operator.send("/v1/accounts/acme/payouts", payment, headers=town.once())
    reader, other = await read(town.market, developer), await read(town.market, town.customer)

    await reader.open("/sell/earnings")
    figures = [each.text() for each in reader.html.css(".stat dt + dd")]
    assert figures == ["$0.0085", "$17.01", "$17.02"]
    assert rows(reader, "By listing") == ["Agent 2 $34.02"]
    await reader.open("/sell/earnings?days=7")
    assert rows(reader, "By capability") == ["Count words 1 $17.01"]
    await reader.open("/sell/payouts")
    assert ("pays you directly" in reader.text, HOSTILE in reader.text) == (True, True)
    await reader.open(path := f"/sell/payouts/{payout['id']}")
    *_, fee, dust = rows(reader, "Items")
    assert fee.startswith("Verified result $17.01")
    assert dust.startswith("Carried over \N{MINUS SIGN}$0.0085")
    assert await other.open(path) == 404


async def test_a_developer_goes_to_stripe_and_comes_back(outside_files, deployment, read):
    async with fake_stripe(outside_files) as stripe:
        stripe.clock = SkippingClock()
        town = await Town.found(deployment, stripe.clock, stripe)
        await town.earn(developer := await town.developer(onboarded=False))
        stripe.clock.seconds += WAIT
        reader = await read(town.market, developer)
        await reader.open("/sell/payouts")
        assert await reader.submit("/sell/payouts", email="dev@example.com", country="USA") == 400
        await reader.submit("/sell/payouts", country="us")

        [link] = stripe.all("v2.core.account_link")
        assert reader.html.css_first("main a").attributes["href"].endswith(link["id"])
        await reader.open(back := link["use_case"]["account_onboarding"]["return_url"])
        assert "Finish at Stripe" in reader.text
        stripe.connect.set_status(link["account"], "active")
        await town.pay(developer)
        await reader.open(back)
        assert "Ready" in reader.text
        assert "Paid $17.00 Through Stripe" in rows(reader, "Payouts")[0]
