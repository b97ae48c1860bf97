"""Secrets at rest: what a dump shows, where the key comes from, rotating it and losing it."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import asyncpg
import pytest
from standardwebhooks import Webhook

from piecework.server.embedded.nats import account_seed
from piecework_schemas.errors import Conflict
from tests.bus.test_tls import running_nats
from tests.cli.terminal import piecework
from tests.harness import eventually, manifest, ok
from tests.harness.imports import INTEGER, SECRET_KEY, TEXT, api, imported, upstream
from tests.harness.servers import Deployment

OLD, NEW = "o" * 32, "n" * 32
COUNT = ("count", {"text": TEXT}, {"word_count": INTEGER})
PUBLIC = {"visibility": "public"}
ADDRESSES = """
    SELECT convert_from(url, 'UTF8') FROM webhooks
    UNION SELECT runtime->>'url'
    FROM versions, LATERAL (SELECT convert_from(manifest, 'UTF8')::json->'runtime') AS _ (runtime)
    WHERE runtime->>'kind' = 'http'
"""
FIRST_RELEASE = Path(__file__).parents[1] / "release/formats/1/backup.zip"


async def everything_in(sql):
    """Every row as text, as in a dump. Binary columns are shown as their bytes."""
    await sql.execute("SET bytea_output = escape")
    tables = await sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return str([await sql.fetch(f"SELECT row::text FROM {name} AS row") for (name,) in tables])


async def command(line, **variables):
    return await asyncio.to_thread(piecework, line, **variables)


class Stocked:
    """A marketplace with an HTTP agent, an imported one and a webhook, all with secrets."""

    def __init__(self, served):
        self.served = served

    async def fill(self, market):
        self.seller = await market.account("acme")
        self.customer = await market.account("alice", "9.00")
        self.agent, self.hook = market.host(ok(word_count=3)), market.host(b"")
        runtime = {"kind": "http", "url": f"{self.agent.url}?token=of-the-agent"}
        self.manifest = manifest(runtime=runtime)
        listing = await self.seller.send("/v1/agents", self.manifest)
        asked = {"url": f"{self.hook.url}?token=of-the-webhook"}
        webhook = await self.customer.send("/v1/webhooks", asked)
        document = api(COUNT, url=f"{self.served.url}/in-the-path")
        await imported(self.seller, document, credential="upstream-key", choices=PUBLIC)
        self.signing_secret, self.webhook_secret = listing["signing_secret"], webhook["secret"]

    async def works_at(self, market):
        await market.inner.cache.refresh()
        customer, notices = self.customer.at(market), len(self.hook.requests)
        for capability in ("text.count_words", "acme.books.count"):
            assert (await customer.task(capability=capability))["error"] is None
        await eventually(lambda: len(self.hook.requests) == notices + 2)

        assert self.served.last_key == "Bearer upstream-key"
        Webhook(self.signing_secret).verify(*self.agent.requests[-1][::-1])
        Webhook(self.webhook_secret).verify(*self.hook.requests[-1][::-1])
        again = await self.seller.at(market).send("/v1/agents", self.manifest)
        assert again["runtime"] == self.manifest["runtime"]
        assert again["signing_secret"] == self.signing_secret


@pytest.fixture
async def stocked():
    async with upstream(word_count=3) as served:
        yield Stocked(served)


async def test_a_dump_shows_no_secret_under_default_settings(deployment, stocked, sql, tmp_path):
    await stocked.fill(market := await deployment.start())
    await stocked.works_at(market)

    key = (tmp_path / "secret.key").read_text().strip()
    shown = await everything_in(sql)
    assert "An agent for a test." in shown
    for secret in ("whsec_", "token=", "upstream-key", "in-the-path", key):
        assert secret not in shown
    assert market.inner.deployment.secret not in await sql.fetchval("SELECT secret FROM deployment")


async def test_the_first_releases_secrets_are_encrypted_at_the_first_start(
    services, new_database, tmp_path
):
    async with new_database("template0") as url, AsyncExitStack() as stack:
        await command(f"restore {FIRST_RELEASE} --home {tmp_path}", PIECEWORK_DATABASE_URL=url)
        sql = await asyncpg.connect(url)
        stack.push_async_callback(sql.close)
        secrets = dict(await sql.fetch("SELECT id, signing_secret FROM listings"))
        grants_secret = await sql.fetchval("SELECT secret FROM deployment")
        addresses = [url for (url,) in await sql.fetch(ADDRESSES)]
        deployment = Deployment(services, url, None, tmp_path, stack)

        with pytest.raises(Conflict, match="upstream credential: 1, such as acme/books"):
            await deployment.start(allow_private_endpoints=False)
        before = await everything_in(sql)
        market = await deployment.start(secret_key=SECRET_KEY, allow_private_endpoints=False)

        after = await everything_in(sql)
        assert len(addresses) > 1
        for secret in ("whsec_", *addresses):
            assert (secret in before, secret in after) == (True, False)
        # The start also publishes an import that was waiting, with a new secret.
        listings = [it.listing for it in market.inner.catalog.all() if it.listing.id in secrets]
        assert {each.id: each.signing_secret.encode() for each in listings} == secrets
        assert market.inner.deployment.secret == grants_secret


async def test_servers_without_the_variable_share_a_key_that_their_backups_hold(
    deployment, stocked, services, new_database, tmp_path
):
    await stocked.fill(first := await deployment.start())
    second = await deployment.start(home=str(home := tmp_path / "second"))
    await first.stop()
    await stocked.works_at(second)
    archive, elsewhere = tmp_path / "backup.zip", tmp_path / "elsewhere"
    await command(f"backup {archive} --home {home}", PIECEWORK_DATABASE_URL=deployment.database_url)
    await second.stop()

    async with new_database("template0") as url:
        await command(f"restore {archive} --home {elsewhere}", PIECEWORK_DATABASE_URL=url)
        settings = {"database_url": url, "nats_account_seed": account_seed(elsewhere)}
        with running_nats(elsewhere) as nats_url:
            settings["nats_url"] = nats_url.replace("tls:", "nats:")
            with pytest.raises(Conflict, match=r"secret\.key of a server's home or of a backup"):
                await deployment.start(**settings, home=str(tmp_path / "empty"))
            restored = await deployment.start(**settings, home=str(elsewhere))
            await stocked.works_at(restored)
            await restored.stop()


async def test_setting_the_variable_retires_the_key_that_was_made(deployment, stocked, tmp_path):
    await stocked.fill(keyless := await deployment.start())
    await keyless.stop()

    await stocked.works_at(await deployment.start(secret_key=NEW, home=str(tmp_path / "other")))
    with pytest.raises(Conflict, match="does not open what is stored"):
        await deployment.start()


async def test_every_secret_moves_to_a_new_key_with_no_call_failing(deployment, stocked):
    await stocked.fill(before := await deployment.start(secret_key=f"{OLD},{NEW}"))
    with pytest.raises(Conflict, match=r"webhook: 1.*Put the key .* in PIECEWORK_SECRET_KEY"):
        await deployment.start(secret_key=NEW)

    during = await deployment.start(secret_key=f"{NEW}, {OLD}")
    after = await deployment.start(secret_key=NEW)

    for market in (before, during, after):
        await stocked.works_at(market)
    with pytest.raises(Conflict, match="does not open"):
        await deployment.start(secret_key=OLD)
    with pytest.raises(ValueError, match="each key between commas"):
        deployment.settings(secret_key=f"{NEW},short")


async def test_a_server_left_with_the_old_key_calls_no_agent_that_it_cannot_sign_for(deployment):
    stale = await deployment.start(secret_key=OLD)
    current = await deployment.start(secret_key=f"{NEW},{OLD}")
    seller, customer = await current.account("acme"), await current.account("alice", "1.00")
    agent = await seller.sell(ok(word_count=3))
    await stale.inner.cache.refresh()

    assert not (await customer.at(stale).order()).is_success
    assert agent.calls == []
    assert (await customer.task())["status"] == "completed"


async def test_a_lost_key_costs_only_the_secrets(deployment, stocked, tmp_path):
    await stocked.fill(market := await deployment.start(secret_key=OLD))
    balance = await stocked.customer.read("/v1/balance")
    await market.stop()
    variables = deployment.settings(secret_key=NEW).to_environment()

    await command("reset-secrets", exits=2, **variables)
    with pytest.raises(Conflict, match="piecework reset-secrets"):
        await deployment.start(secret_key=NEW)
    assert "webhook: 1" in (await command("reset-secrets --yes", **variables)).stdout
    assert "nothing was changed" in (await command("reset-secrets", **variables)).stdout

    market = await deployment.start(secret_key=NEW)
    seller, customer = stocked.seller.at(market), stocked.customer.at(market)
    assert await customer.read("/v1/balance") == balance
    assert (await customer.read("/v1/webhooks"))["items"] == []
    for name in ("agent", "books"):
        assert (await seller.read(f"/v1/agents/acme/{name}"))["status"] == "paused"
    agent = await seller.sell(ok(word_count=3), version="1.0.1")
    await seller.send("/v1/agents/acme/agent/resume")
    assert (await customer.task())["status"] == "completed"
    assert agent.listing["signing_secret"] != stocked.signing_secret
