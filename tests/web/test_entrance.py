"""Signing up and in, and what guards every form."""

import asyncio

from playwright.async_api import expect

from tests.harness import problem
from tests.harness.browsers import PASSWORD, link_for
from tests.harness.clocks import SkippingClock


async def sign_up(reader, name="carol", **more):
    await reader.open("/sign-up")
    return await reader.submit("/sign-up", name=name, **{"password": PASSWORD} | more)


async def sign_in(reader, name="carol", password=PASSWORD, page="/sign-in"):
    await reader.open(page)
    return await reader.submit("/sign-in", name=name, password=password)


async def is_signed_in(reader):
    await reader.open("/account")
    return reader.path == "/account"


async def test_a_newcomer_signs_up_by_keyboard_and_comes_back(market, browse, sql):
    page = await browse(market)
    await page.goto("/playground?goal=&have=text")
    await page.get_by_role("link", name="Create an account").click()
    await page.get_by_role("heading", name="Create an account").wait_for()
    await page.get_by_label("Account name").fill("Carol ")
    await page.get_by_label("Password").fill("short")
    await page.keyboard.press("Enter")

    await expect(page.get_by_role("alert")).to_contain_text("10 to 200 characters")
    await expect(page.get_by_label("Account name")).to_have_value("Carol ")
    await expect(page.get_by_label("Password")).to_be_focused()
    await page.keyboard.type(PASSWORD + "\n")
    await page.wait_for_url("/playground?goal=&have=text")
    [cookie] = [each for each in await page.context.cookies() if "session" in each["name"]]
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert (await sql.fetchval("SELECT password_hash FROM logins")).startswith("$argon2id$")
    assert not await sql.fetchval("SELECT admitted FROM accounts WHERE name = 'carol'")

    await page.goto("/account")
    await page.get_by_role("button", name="Sign out").click()
    await page.wait_for_url("/")
    await page.goto("/account")
    await page.get_by_label("Email or account name").fill("carol")
    await page.get_by_label("Password").fill(PASSWORD)
    await page.get_by_role("button", name="Sign in").click()
    await page.get_by_label("Time zone").fill("Asia/Tokyo")
    await page.get_by_role("button", name="Save settings").click()
    await expect(page.get_by_role("status")).to_have_text("Your settings are saved.")


async def test_the_operator_can_close_sign_up(market, customer, read):
    reader = await read(market)
    await reader.open("/")
    await reader.open(reader.html.css_first(".top a.primary").attributes["href"])
    closed = {"json": {"open": False}}
    assert problem(await customer.request("PUT", "/v1/sign-up", **closed)) == (403, "forbidden")
    assert await reader.submit("/sign-up", name="alice", password=PASSWORD) == 409
    assert await reader.submit("/sign-up", name="carol", email="a@b.c\nBcc: x") == 400

    await market.operator.request("PUT", "/v1/sign-up", **closed)

    assert await reader.submit("/sign-up", name="carol", email="", password=PASSWORD) == 403
    assert "Sign-up is closed" in reader.text
    await reader.open("/")
    assert not reader.html.css('a[href^="/sign-up"]')


async def test_guesses_are_throttled_over_all_processes(deployment, read):
    clock = SkippingClock()
    markets = [await deployment.start(clock) for _ in range(2)]
    await sign_up(await read(markets[0]))
    readers = [await read(market) for market in markets * 6]

    answers = await asyncio.gather(*(sign_in(reader, password="a guess") for reader in readers))

    assert sorted(answers) == [401] * 10 + [429] * 2
    clock.seconds += 15 * 60
    await sign_in(readers[0], page="/sign-in?next=//elsewhere.example/")
    assert (readers[0].path, await is_signed_in(readers[0])) == ("/", True)
    clock.seconds += 14 * 86_400
    assert not await is_signed_in(readers[0])


async def test_a_form_must_be_our_own(market, customer, seller, read):
    reader, other = await read(market, customer), await read(market, seller)
    await asyncio.gather(reader.open("/account"), other.open("/account"))
    fields = reader.fields("/account") | {"time_zone": "Asia/Tokyo"}

    for changes, headers in [
        ({"_token": ""}, {}),
        ({"_token": other.fields("/account")["_token"]}, {}),
        ({}, {"Origin": "http://127.0.0.1:1"}),
        ({}, {"Sec-Fetch-Site": "same-site"}),
    ]:
        refused = await reader.http.post("/account", data=fields | changes, headers=headers)
        assert refused.status_code == 403
    assert (await customer.read("/v1/account"))["time_zone"] == "UTC"
    assert (await reader.http.get("/v1/balance")).status_code == 401
    assert "default-src 'none'" in reader.answer.headers["content-security-policy"]

    for heading in (b"form-data; name*", b"(" * 3_000, b"form-data" + b";a" * 25_000):
        body = b"--a\r\nContent-Disposition: %s\r\n\r\nx\r\n--a--" % heading
        headers = {"Content-Type": "multipart/form-data; boundary=a"}
        refused = await reader.http.post("/sign-in", content=body, headers=headers)
        assert refused.status_code in (400, 403)

    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    refused = await reader.http.post("/account", content=b"time_zone=caf%E9", headers=headers)
    assert (refused.status_code, "not text in UTF-8" in refused.text) == (400, True)

    typed = '"><script>alert(1)</script>'
    assert await reader.submit("/account", time_zone=typed) == 400
    assert reader.fields("/account")["time_zone"] == typed
    assert reader.html.css("main script") == []
    assert (await reader.open("/no/such/page"), "Nothing here" in reader.text) == (404, True)


async def test_a_link_signs_in_once_and_resets_a_password(market, customer, read):
    thief = await read(market)
    await sign_up(thief)
    for key in (
        customer,
        await market.operator.new_key(scopes=["manage"]),
        await market.operator.new_key(budget={"amount": "1", "period": "day"}),
    ):
        assert problem(await key.post("/v1/sign-in-links", {"account": "carol"}))[0] == 403
    await thief.open("/account")
    assert await thief.submit("/account/password", present="wrong", password="x" * 10) == 403
    link = (await market.operator.send("/v1/sign-in-links", {"account": "carol"}))["url"]

    owner = await read(market)
    await owner.open(link, headers={"Sec-Fetch-Site": "cross-site"})
    assert "Sign in as carol" in owner.text
    await owner.open(link)
    await owner.open("/account")
    await owner.submit("/account/password", password="a fresh password")

    assert (await is_signed_in(owner), await is_signed_in(thief)) == (True, False)
    assert await thief.open(link) == 410
    assert await sign_in(thief) == 401
    await market.operator.send("/v1/accounts/carol/suspend", {"reason": "For a test"})
    assert (await owner.open("/account"), "For a test" in owner.text) == (403, True)
    await owner.open(await link_for(customer))
    assert "It signs you out of carol" in owner.text
