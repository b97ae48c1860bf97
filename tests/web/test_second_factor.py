"""Two-factor authentication, signing in by email, and the mail that tells of a changed login."""

import asyncio
import re

from playwright.async_api import expect
from pyotp import TOTP

from tests.cli.terminal import data
from tests.harness import ok, problem
from tests.harness.accessibility import assert_accessible
from tests.harness.apps import App
from tests.harness.browsers import PASSWORD, link_for
from tests.harness.clocks import SkippingClock
from tests.harness.markets import Party
from tests.web import test_sessions
from tests.web.test_entrance import is_signed_in, sign_in, sign_up
from tests.web.test_sessions import ask_for_reset, change_email, post

mailing = test_sessions.mailing
SETUP = "/account/two-factor"
RECOVERY_CODE = r"\w{4}(?:-\w{4}){3}"
ADDRESS = "carol@example.com"


class Phone:
    """An authenticator app. Each code is a later one, as the server's clock is moved on for it."""

    def __init__(self, market, key):
        self.totp, self.clock = TOTP("".join(key.split())), market.inner.clock

    def code(self):
        self.clock.seconds += 30
        return self.totp.at(self.clock.now())

    def wrong_code(self):
        near = {self.totp.at(self.clock.now(), counter_offset=step) for step in range(-3, 4)}
        return next(code for digit in "01234567" if (code := digit * 6) not in near)


async def enrol(market, reader):
    """Returns the phone and the recovery codes."""
    await reader.open(SETUP)
    phone = Phone(market, reader.html.css_first("main pre").text())
    assert await reader.submit(SETUP, present=PASSWORD, code=phone.code()) == 200, reader.text
    return phone, re.findall(RECOVERY_CODE, reader.html.css_first("main pre").text())


async def confirmed(reader, mailbox, name="carol", **more):
    await sign_up(reader, name, email=ADDRESS, **more)
    await reader.open(await mailbox.next_link(ADDRESS, "confirm"))


async def new_key(market, reader, scopes=("read", "buy", "sell", "manage")):
    await reader.open("/keys")
    assert await reader.submit("/keys", name="Laptop", scopes=list(scopes)) == 200, reader.text
    return Party(market, None, re.search(r"pw_[0-9a-f]{64}", reader.answer.text)[0])


async def test_a_person_sets_it_up_and_signs_in_by_email_and_code(mailing, browse, read, sql):
    market, mailbox = mailing
    await confirmed(other_browser := await read(market), mailbox)
    page = await browse(market)

    async def sign_in_by_email():
        await page.goto("/account")
        await page.get_by_label("Email or account name").fill("Carol@Example.com ")
        await page.get_by_label("Password").fill(PASSWORD)
        await page.get_by_role("button", name="Sign in").click()

    await sign_in_by_email()
    await page.get_by_role("link", name="Set up two-factor authentication").click()
    await expect(page.get_by_alt_text("A QR code")).not_to_have_js_property("naturalWidth", 0)
    await assert_accessible(page)
    phone = Phone(market, await page.get_by_role("region", name="The key").inner_text())
    for code in (phone.wrong_code(), phone.code()):
        await page.get_by_label("Six-digit code").fill(code)
        await page.get_by_label("Current password").fill(PASSWORD)
        await page.get_by_role("button", name="Turn on").click()
    codes = (await page.get_by_role("region", name="Recovery codes").inner_text()).split()
    await assert_accessible(page)
    await page.get_by_role("link", name="I have saved them").click()

    assert (len(set(codes)), await is_signed_in(other_browser)) == (10, False)
    await mailbox.letter(ADDRESS, "turned on")
    stored = await sql.fetchrow("SELECT secret, recovery_digests FROM second_factors")
    stored = b"".join([stored["secret"], *stored["recovery_digests"]])
    for secret in (phone.totp.secret, codes[0], codes[0].replace("-", "")):
        assert secret.encode() not in stored

    await page.get_by_role("button", name="Sign out").click()
    await page.wait_for_url("/")
    await sign_in_by_email()
    await page.get_by_label("Two-factor code").fill(codes[0].upper())
    await assert_accessible(page)
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="Manage two-factor authentication").click()
    await expect(page.get_by_text("You have 9 left")).to_be_visible()
    await assert_accessible(page)
    await page.get_by_label("Current password").last.fill(PASSWORD)
    await page.get_by_label("Two-factor code").last.fill(phone.code())
    await page.get_by_role("button", name="Turn off").click()
    await expect(page.get_by_role("status")).to_have_text("Two-factor authentication is off.")
    for subject in ("recovery code was used", "turned off"):
        assert '"carol"' in await mailbox.letter(ADDRESS, subject)


async def test_every_way_in_asks_for_the_code(mailing, read):
    market, mailbox = mailing
    await confirmed(carol := await read(market), mailbox)
    key, app = await new_key(market, carol), await App.register(market)
    phone, _ = await enrol(market, carol)
    await (by_mail := await read(market)).open("/reset")
    await by_mail.submit("/reset", name=ADDRESS, link="sign_in")
    mailed = await mailbox.next_link(ADDRESS, "sign-in")
    await by_mail.open(mailed)
    await by_mail.submit(mailed)
    await sign_in(by_password := await read(market))
    by_operator = await read(market)
    await by_operator.open(await link_for(market.operator, account="carol"))

    for reader in (by_mail, by_password, by_operator, await read(market, key)):
        for path in (app.link(), SETUP, "/keys"):
            await reader.open(path)
            assert reader.path == "/two-factor"
        for action in ("/account/password", "/keys", "/oauth/authorize", SETUP, f"{SETUP}/off"):
            assert await post(reader, action, name="x", password="the thief's own") == 401
        before = dict(reader.http.cookies)
        await reader.submit("/two-factor", code=phone.code())
        assert (reader.path, dict(reader.http.cookies) != before) == ("/keys", True)

    await ask_for_reset(elsewhere := await read(market), ADDRESS)
    await elsewhere.open(reset := await mailbox.next_link(ADDRESS, "reset"))
    assert await elsewhere.submit(reset, password="a fresh password") == 400
    assert await is_signed_in(carol)
    await elsewhere.submit(reset, password="a fresh password", code=phone.code())
    assert (await is_signed_in(elsewhere), await is_signed_in(carol)) == (True, False)
    await mailbox.letter(ADDRESS, "password was changed")
    await change_email(elsewhere, "new@example.com", "a fresh password")
    await mailbox.letter(ADDRESS, "email address was changed")


async def test_a_code_works_once_and_guesses_are_limited(mailing, read):
    market, mailbox = mailing
    await confirmed(carol := await read(market), mailbox)
    phone, recovery = await enrol(market, carol)

    async def tries(*codes):
        readers = [await read(market) for _ in codes]
        for reader in readers:
            await sign_in(reader)
        sent = (r.submit("/two-factor", code=c) for r, c in zip(readers, codes, strict=True))
        return sorted(await asyncio.gather(*sent))

    assert await tries(*[phone.code()] * 2) == [200, 400]
    assert await tries(*[recovery[0]] * 2) == [200, 400]
    assert await tries(*[phone.wrong_code()] * 6) == [400] * 5 + [429]
    assert await tries(phone.code()) == [429]
    await mailbox.letter(ADDRESS, "Too many wrong")
    for _ in range(3):
        phone.clock.seconds += 15 * 60
        assert await tries(*[phone.wrong_code()] * 5) == [400] * 5
    phone.clock.seconds += 15 * 60
    assert [await tries(code) for code in (phone.code(), recovery[1])] == [[429], [200]]

    await carol.open(SETUP)
    assert await carol.submit(f"{SETUP}/off", present=PASSWORD, code=phone.wrong_code()) == 400
    await carol.submit(f"{SETUP}/recovery-codes", present=PASSWORD, code=phone.code())
    renewed = re.search(RECOVERY_CODE, carol.text)[0]
    assert [await tries(code) for code in (recovery[2], renewed)] == [[400], [200]]


async def test_the_operator_requires_it_and_resets_it(deployment, read):
    market = await deployment.start(SkippingClock())
    await sign_up(carol := await read(market))
    key, operator = await new_key(market, carol), await read(market, market.operator)
    helpdesk = await market.operator.new_key()

    await data(market.operator, "settings set require_second_factor operators --reason Policy")
    await operator.open("/operate/accounts")
    assert (operator.path, await is_signed_in(carol)) == (SETUP, True)
    await enrol(market, operator)
    await data(market.operator, "settings set require_second_factor everyone --reason Policy")
    await carol.open((await App.register(market)).link())
    assert (carol.path, (await key.get("/v1/balance")).status_code) == (SETUP, 200)
    await post(carol, "/keys", name="Another", scopes="read")
    assert len((await key.read("/v1/keys"))["items"]) == 1
    await (by_key := await read(market)).open(await link_for(key))
    thiefs_phone = Phone(market, by_key.html.css_first("main pre").text())
    assert await by_key.submit(SETUP, present="a guess", code=thiefs_phone.code()) == 403
    await enrol(market, carol)

    [member] = await data(market.operator, "members list --account carol")
    own = "/v1/members/account_operator/second-factor"
    assert member["has_second_factor"]
    assert problem(await key.delete(f"/v1/members/{member['id']}/second-factor"))[0] == 403
    assert problem(await helpdesk.delete(own))[0] == 403
    await operator.open("/operate/accounts/carol")
    await operator.submit(f"/operate/members/{member['id']}/reset-second-factor")
    assert ("Reset second factor" in operator.text, await is_signed_in(carol)) == (True, False)
    await sign_in(carol)
    assert carol.path == SETUP
    await data(market.operator, "members reset-second-factor account_operator --yes")
    assert (await read(market, market.operator)).path == SETUP


async def test_one_address_may_have_several_accounts(mailing, read):
    market, mailbox = mailing
    squatter, password = await read(market), "the squatter's own"
    await sign_up(squatter, "squatter", email=ADDRESS, password=password)
    await mailbox.next_link(ADDRESS, "confirm")
    reader = await read(market)

    async def squatters_statuses():
        return [await sign_in(browser, ADDRESS, password) for browser in (squatter, reader)]

    assert await squatters_statuses() == [200, 401]
    assert "sign in with your name" in reader.text
    for name, own in (("carol", PASSWORD), ("shop", PASSWORD), ("lab", "another password")):
        await confirmed(await read(market), mailbox, name, password=own)

    assert await squatters_statuses() == [200, 401]
    assert (await sign_in(reader, ADDRESS), "names: carol, shop" in reader.text) == (409, True)
    await sign_in(reader, ADDRESS, "another password")
    await reader.open("/account")
    assert "You sign in as lab" in reader.text
    await ask_for_reset(reader, ADDRESS)
    links = [await mailbox.next_link(ADDRESS, "reset") for _ in range(3)]
    market.inner.clock.seconds += 3_601
    assert (await reader.open(links[0]), "Get a new link" in reader.text) == (410, True)


async def test_closing_gives_up_credit_only_knowingly_and_tells_both_parties(mailing, read):
    market, mailbox = mailing
    await confirmed(carol := await read(market), mailbox)
    operator = await read(market, market.operator)
    await operator.open("/account")
    await change_email(operator, "desk@market.example")
    await operator.open(await mailbox.next_link("desk@market.example", "confirm"))
    await market.operator.send("/v1/accounts/carol/credits", {"amount": "250", "reason": "Bank"})

    await carol.open("/leave")
    assert "I give up $250.00 of credit." in carol.text
    assert await carol.submit("/leave/close", name="carol") == 409
    await market.operator.send("/v1/accounts/carol/debits", {"amount": "200", "reason": "Repaid"})
    await carol.submit("/leave/close", name="carol", forfeit="50")

    assert "It gave up 50.00 USD" in await mailbox.letter(ADDRESS, "Your account is closed")
    assert "may want to repay" in await mailbox.letter("desk@market.example", "carol closed")
    await operator.open("/operate/accounts/carol")
    assert "It gave up $50.00 of your credit" in operator.text


async def test_a_form_keeps_its_text_through_signing_in_again(deployment, read):
    market = await deployment.start(clock := SkippingClock())
    await sign_up(carol := await read(market))
    phone, _ = await enrol(market, carol)
    await carol.open("/sell/publish")
    pasted = '<p>Café & "crème"</p>\n' * 5_000 + "The end"
    clock.seconds += 14 * 86_400

    assert await carol.submit("/sell/publish", manifest=pasted) == 401
    assert await carol.submit("/sign-in", name="carol", password="a slip") == 401
    await carol.submit("/sign-in", name="carol", password=PASSWORD)
    assert await carol.submit("/two-factor", code=phone.wrong_code()) == 400
    await carol.submit("/two-factor", code=phone.code())

    assert "this form was not sent" in carol.text
    assert carol.fields("/sell/publish")["manifest"] == pasted
    assert await carol.submit("/sell/publish") in (400, 422)
    assert await is_signed_in(carol)


async def test_the_playground_keeps_its_text_and_a_used_link_says_so(market, seller, browse, read):
    await seller.sell(ok(word_count=3))
    await sign_up(await read(market))
    page = await browse(market)
    await page.goto(link := await link_for(market.operator, account="carol"))
    await page.goto("/playground?capability=text.count_words")
    await (text := page.locator("main textarea").first).fill("<p>A pasted page</p>")
    await page.context.clear_cookies()
    await page.locator("main form[method=post] button.primary").click()

    await expect(page.get_by_text("What you typed is kept")).to_be_visible()
    await assert_accessible(page)
    await page.get_by_label("Email or account name").fill("carol")
    await page.get_by_label("Password").fill(PASSWORD)
    await page.keyboard.press("Enter")
    await expect(text).to_have_value("<p>A pasted page</p>")
    await expect(page.get_by_role("alert")).to_contain_text("this form was not sent")

    await page.goto(link)
    await expect(page.get_by_role("heading", level=1)).to_contain_text("has expired")
    await assert_accessible(page)
