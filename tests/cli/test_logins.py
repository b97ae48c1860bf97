"""The saved login."""

import asyncio
import json
import re
import signal
from functools import partial

import pytest

from piecework import AsyncClient, Client, Unauthenticated
from tests.cli.terminal import at_terminal, piecework
from tests.harness.markets import Party


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in ("URL", "API_KEY", "OPERATOR_KEY", "DATABASE_URL"):
        monkeypatch.delenv(f"PIECEWORK_{name}", raising=False)
    return tmp_path / "piecework/login.json"


says = partial(asyncio.to_thread, lambda *line, **options: piecework(*line, **options).output)


async def test_a_login_is_checked_kept_private_and_sent_nowhere_else(saved, deployment, customer):
    market, other = customer.market, await deployment.start()
    login, key = f"login {market.url}/", market.operator.key
    assert "unauthenticated" in await says(login, input="pw_wrong", exits=1)
    assert "control character" in await says(login, input="pw_\x1bé\nx", exits=1)
    assert "has no API key" in await says(login, input="\n", exits=2)
    assert "not an HTTP address" in await says("login market.test", input=key, exits=1)
    assert not saved.exists()

    said = await says(login, input=f"\ufeff{key}\r\n")
    assert "as operator" in said
    assert key not in said
    assert (saved.stat().st_mode & 0o777, saved.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert json.loads(saved.read_text()) == {"url": market.url, "api_key": key}

    assert "The books balance" in await says("audit")
    assert "operator" in await says("account", PIECEWORK_URL=f"{market.url}/")
    assert "alice" in await says("account", PIECEWORK_API_KEY=customer.key)
    # The other process would take the key, so a refusal shows that it was not sent.
    assert "piecework login" in await says("account", exits=1, PIECEWORK_URL=other.url)
    assert "wins over this" in await says(login, input=key, PIECEWORK_URL=other.url)

    saved.write_text("{")
    assert "is damaged" in await says("account", exits=1)
    assert "Deleted" in await says("logout")
    assert await says("logout") == "No login was saved.\n"


async def test_a_key_is_typed_unseen_and_then_serves_an_agent(saved, folder, seller, customer):
    unset = Party(seller.market, None, "")
    async with at_terminal(unset, "login") as terminal:
        await terminal.answers("API key for", seller.key)
        assert seller.key not in await terminal.shows("as acme")
    piecework("init")
    async with at_terminal(unset, "run agent.py") as terminal:
        await terminal.shows("acme/word-counter")
        assert (await customer.task())["output"] == {"word_count": 3}
        terminal.process.send_signal(signal.SIGTERM)
        assert await terminal.process.wait() == 0


async def test_a_new_accounts_key_is_shown_if_it_cannot_be_saved(saved, market):
    await market.operator.request("PUT", "/v1/sign-up", json={"open": True})
    saved.parent.touch()

    said = await says(f"login {market.url} --sign-up carol", exits=1)

    assert "cannot be saved" in said
    key = re.search(r"its only key: (\S+)", said)[1]
    assert (await Party(market, "carol", key).read("/v1/account"))["name"] == "carol"


async def test_the_clients_use_the_saved_login_last(
    saved, deployment, customer, seller, monkeypatch
):
    url, other = customer.market.url, await deployment.start()
    await says(f"login {url}", input=customer.key)

    def name(*arguments, **keywords):
        with Client(*arguments, **keywords) as client:
            return client.account().name

    name_of = partial(asyncio.to_thread, name)
    assert [await name_of(), await name_of(f"{url}/")] == ["alice", "alice"]
    async with AsyncClient() as client:
        assert (await client.update_account()).name == "alice"
    # The other process would take the key, so a refusal shows that it was not sent.
    for arguments in ([other.url], [url, ""]):
        with pytest.raises(Unauthenticated, match="No API key was given"):
            await name_of(*arguments)
    monkeypatch.setenv("PIECEWORK_API_KEY", seller.key)
    assert [await name_of(), await name_of(api_key=customer.key)] == ["acme", "alice"]
