"""Sessions and links end with their key, addresses are confirmed, and guesses slow their sender."""

import asyncio
import re

import asyncpg
import pytest

from tests.db.revisions import set_up_at
from tests.harness import Party, never
from tests.harness.browsers import PASSWORD, link_for
from tests.harness.clocks import SkippingClock
from tests.harness.mail import mail_server
from tests.web.test_entrance import is_signed_in, sign_in, sign_up

NEW_OPERATOR_KEY = "the-key-that-replaces-the-first-one"


async def post(reader, action, **fields):
    """Posts with the form token of the page that is open, whether or not it has such a form."""
    token = reader.html.css_first('input[name="_token"]').attributes["value"]
    return (await reader.http.post(action, data=fields | {"_token": token})).status_code


async def works(party):
    return (await party.get("/v1/key")).status_code == 200


async def test_sessions_and_links_end_with_their_key(deployment, market, customer, read):
    stolen, other = await customer.new_key(), await deployment.start()
    thief, owner = await read(other, stolen.at(other)), await read(market, customer)
    unused = await link_for(stolen)
    await thief.open("/keys")

    await customer.delete(f"/v1/keys/{stolen.key_id}")

    assert await thief.submit("/keys", name="for later") == 401
    assert thief.text.startswith("Sign in")
    assert [key["name"] for key in (await customer.read("/v1/keys"))["items"]] == ["first key"]
    assert await (await read(market)).open(unused) == 410
    assert await is_signed_in(owner)


async def test_a_key_cannot_set_a_password_or_an_address(market, customer, read):
    for key in (customer, await market.operator.new_key()):
        thief = await read(market, key)
        await thief.open("/account")
        assert "a key cannot set a password" in thief.text
        assert await post(thief, "/account/password", password=PASSWORD) == 403
        assert await post(thief, "/account/email", email="thief@example.com") == 403
        as_reset = (await link_for(key)).replace("/sign-in/", "/reset/")
        assert await post(thief, as_reset, password=PASSWORD) == 410
        assert await sign_in(await read(market), key.name) == 401


async def test_the_operators_link_sets_a_first_password_that_outlives_its_key(deployment, read):
    market = await deployment.start(clock := SkippingClock())
    await market.account("alice")
    helpdesk, alice, idle = await market.operator.new_key(), await read(market), await read(market)
    for reader in (alice, idle):
        await reader.open((await helpdesk.send("/v1/sign-in-links", {"account": "alice"}))["url"])
    clock.seconds += 3_600
    await alice.open("/keys")
    await alice.submit("/keys", name="Production")
    await alice.open("/account")
    await alice.submit("/account/password", password=PASSWORD)

    await market.operator.delete(f"/v1/keys/{helpdesk.key_id}")

    assert (await is_signed_in(alice), await is_signed_in(idle)) == (True, False)
    await alice.open("/keys")
    assert "Production" in alice.text


async def test_a_replaced_operator_key_leaves_no_way_in(deployment, market, customer, read):
    made = await market.operator.new_key()
    with_password = await read(market, market.operator)
    await with_password.open("/account")
    await with_password.submit("/account/password", password=PASSWORD)
    by_link, by_made_key = await read(market, market.operator), await read(market, made)
    unused = (await market.operator.send("/v1/sign-in-links", {"account": "alice"}))["url"]

    async def ways_in(server):
        readers = [await read(server) for _ in range(4)]
        for reader, old in zip(readers, (with_password, by_link, by_made_key), strict=False):
            reader.http.cookies = old.http.cookies
        await sign_in(readers[-1], "operator")
        return [*[await is_signed_in(reader) for reader in readers], await works(made.at(server))]

    assert await ways_in(await deployment.start()) == [True] * 5
    replaced = await deployment.start(operator_key=NEW_OPERATOR_KEY)

    assert await ways_in(replaced) == [False] * 5
    assert await (await read(replaced)).open(unused.replace(market.url, "")) == 410
    assert await works(customer.at(replaced))
    assert await is_signed_in(await read(replaced, Party(replaced, "operator", NEW_OPERATOR_KEY)))


async def test_keys_go_with_the_key_that_made_them_unless_it_is_rotated(market, customer, read):
    stolen, bystander = await customer.new_key(), await customer.new_key()
    child, thief = await stolen.new_key(), await read(market, stolen)
    grandchild = await child.new_key()
    await child.delete(f"/v1/keys/{child.key_id}")
    await thief.open("/keys")
    await thief.submit("/keys", name="From the session")
    from_session = Party(market, "alice", re.search(r"pw_[0-9a-f]{64}", thief.answer.text)[0])
    assert [await works(key) for key in (grandchild, from_session)] == [True, True]

    await customer.delete(f"/v1/keys/{stolen.key_id}")
    assert [await works(key) for key in (grandchild, from_session)] == [False, False]

    successor = await customer.new_key()
    await successor.delete(f"/v1/keys/{(await customer.read('/v1/key'))['id']}")
    assert [await works(key) for key in (customer, successor, bystander)] == [False, True, True]


async def test_the_upgrade_ends_what_may_have_come_from_a_key(new_database):
    async with new_database("template0") as url:
        await set_up_at(url, "0023")
        sql = await asyncpg.connect(url)
        await sql.execute("""
            INSERT INTO accounts (id, name, operator, admitted, created_at)
            VALUES ('a', 'alice', false, true, now());
            INSERT INTO logins VALUES ('a', 'a hash', 'alice@example.com');
            INSERT INTO sign_in_links (digest, account_id, expires_at)
            VALUES ('link', 'a', 'infinity');
            INSERT INTO sessions (digest, account_id, trusted_until, expires_at)
            VALUES ('by link', 'a', now(), 'infinity'), ('by password', 'a', NULL, 'infinity');
        """)
        await set_up_at(url, "0024")
        live = await sql.fetch("""
            SELECT digest FROM sessions WHERE expires_at > now()
            UNION SELECT digest FROM sign_in_links WHERE expires_at > now()
        """)
        is_confirmed = await sql.fetchval("SELECT email_confirmed FROM logins")
        await sql.close()
    assert ([row["digest"] for row in live], is_confirmed) == ([b"by password"], False)


@pytest.mark.parametrize("how", ["revoked", "suspended"])
async def test_a_wait_and_a_stream_end_with_their_key(market, seller, customer, how):
    await seller.sell(never, timeout_seconds=100)
    stolen, path = await customer.new_key(), f"/v1/tasks/{(await customer.task(wait=0))['id']}"
    headers = {"Authorization": f"Bearer {stolen.key}"}
    waiting = asyncio.create_task(stolen.get(path, headers={"Prefer": "wait=60"}))
    async with market.http.stream("GET", f"{path}/events", headers=headers) as stream:
        if how == "revoked":
            await customer.delete(f"/v1/keys/{stolen.key_id}")
        else:
            await market.operator.send("/v1/accounts/alice/suspend", {"reason": "For a test"})
        await market.operator.send(f"{path}/cancel")
        assert b"cancelled" not in await stream.aread()
    assert (await waiting).status_code in (401, 403)


@pytest.fixture
async def mailing(deployment):
    async with mail_server() as mailbox:
        yield await deployment.start(SkippingClock(), **mailbox.settings), mailbox


async def ask_for_reset(reader, name="carol"):
    await reader.open("/reset")
    await reader.submit("/reset", name=name)
    return reader.text


async def change_email(reader, address, password=PASSWORD):
    await reader.open("/account")
    await reader.submit("/account/email", present=password, email=address)


async def test_a_mistyped_address_cannot_take_the_account(mailing, read):
    market, mailbox = mailing
    owner, stranger = await read(market), await read(market)
    await sign_up(owner, email="carl@example.com")
    misdirected = await mailbox.next_link("carl@example.com", "confirm")

    await stranger.open(misdirected)
    assert stranger.path == "/sign-in"
    for use in ("/sign-in/", "/reset/"):
        assert await stranger.open(misdirected.replace("/confirm/", use)) == 410
    await sign_up(stranger, "carl")
    assert await stranger.open(misdirected) == 403
    assert await ask_for_reset(stranger) == await ask_for_reset(stranger, "nobody")

    await change_email(owner, "carol@example.com")
    confirmation = await mailbox.next_link("carol@example.com", "confirm")
    assert "not confirmed" in owner.text
    assert await owner.open(misdirected) == 410
    await owner.open(confirmation)
    assert "not confirmed" not in owner.text

    await ask_for_reset(elsewhere := await read(market))
    await elsewhere.open(reset := await mailbox.next_link("carol@example.com", "reset"))
    assert await elsewhere.submit(reset, password="short") == 400
    await elsewhere.submit(reset, password="a fresh password")
    assert (await is_signed_in(elsewhere), await is_signed_in(owner)) == (True, False)
    assert await elsewhere.open(reset) == 410


async def test_a_new_address_or_password_ends_the_mailed_links(mailing, read):
    market, mailbox = mailing
    owner, stranger = await read(market), await read(market)
    await sign_up(owner, email="old@example.com")
    await mailbox.next_link("old@example.com", "confirm")
    await owner.open("/account")
    await owner.submit("/account/confirmation")
    await owner.open(await mailbox.next_link("old@example.com", "confirm"))

    await ask_for_reset(stranger)
    assert await stranger.open(first := await mailbox.next_link("old@example.com", "reset")) == 200
    await owner.submit("/account/password", present=PASSWORD, password="a fresh password")
    assert await stranger.open(first) == 410

    await ask_for_reset(stranger)
    await stranger.open(second := await mailbox.next_link("old@example.com", "reset"))
    await change_email(owner, "new@example.com", "a fresh password")
    assert await stranger.submit(second, password="the stranger's own") == 410


async def visitor(read, market, address):
    reader = await read(market)
    reader.http.headers["X-Forwarded-For"] = address
    return reader


async def test_wrong_passwords_block_their_sender_and_not_the_owner(deployment, read):
    """Everyone has one address here, as behind a proxy that the settings do not name."""
    market, other = await deployment.start(), await deployment.start()
    await sign_up(at_home := await read(market))
    stranger = await read(other)

    answers = [await sign_in(stranger, password="a guess") for _ in range(11)]
    assert (answers, await sign_in(stranger)) == ([401] * 10 + [429], 429)
    assert await sign_in(await read(market)) == 200

    for server in (market, other) * 5:
        assert await sign_in(await read(server), password="a guess") == 429
    assert await sign_in(await read(market)) == 200
    await post(at_home, "/sign-out")
    assert await sign_in(at_home) == 200

    await at_home.open("/account")
    await at_home.submit("/account/password", present=PASSWORD, password="a fresh password")
    assert await sign_in(await read(other), password="a fresh password") == 200


async def test_guesses_from_many_addresses_wait_for_slots(deployment, read, sql, monkeypatch):
    monkeypatch.setattr("piecework_schemas.limits.SIGN_IN_TRIES_PER_ACCOUNT", 2)
    markets = [await deployment.start(trusted_proxies="127.0.0.1") for _ in range(2)]
    await sign_up(at_home := await visitor(read, markets[0], "198.51.100.1"))
    strangers = [await visitor(read, markets[n % 2], f"203.0.113.{n}") for n in range(4)]

    answers = [
        await sign_in(stranger, password="a guess") for stranger in (*strangers, strangers[1])
    ]
    assert answers == [401, 401, 429, 429, 429]
    assert await sign_in(await visitor(read, markets[1], "198.51.100.2")) == 200

    # The slots are now booked far ahead, as they are during a flood.
    await sql.execute("UPDATE throttles SET resets_at = resets_at + interval '10 minutes'")
    assert await sign_in(strangers[0]) == 429
    assert await sign_in(at_home) == 200
    assert await sign_in(await visitor(read, markets[1], "198.51.100.3")) == 200

    # Tries that the queue refused do not use up their address's.
    monkeypatch.setattr("piecework_schemas.limits.SIGN_IN_TRIES_PER_ADDRESS", 3)
    assert [await sign_in(strangers[0]) for _ in range(3)] == [429] * 3
    assert await sign_in(strangers[0], "nobody") == 401
