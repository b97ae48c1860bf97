"""PostgreSQL behind PgBouncer, and at the URLs that hosting providers give."""

import asyncio
from ipaddress import ip_address

import pytest
from cryptography import x509
from sqlalchemy import text

from piecework.server.db.database import reachable
from piecework_schemas.errors import PieceworkError
from tests.bus.test_tls import issue
from tests.cli.terminal import piecework
from tests.cli.test_doctor import doctor, has
from tests.harness import ok
from tests.harness.poolers import pgbouncer


def name_of(url):
    return url.rpartition("/")[2]


async def command(line, database_url):
    return await asyncio.to_thread(piecework, line, PIECEWORK_DATABASE_URL=database_url)


async def settings_at(url, *names):
    async with reachable(url) as database, database.connection() as connection:
        return [await connection.scalar(text(f"SHOW {name}")) for name in names]


async def restores_through(address, query, deployment, new_database, tmp_path):
    own = f"{address}/{name_of(deployment.database_url)}{query}"
    await command(f"backup {tmp_path}/backup.zip --home {tmp_path}", own)
    async with new_database("template0") as empty:
        url = f"{address}/{name_of(empty)}{query}"
        await command(f"restore {tmp_path}/backup.zip --home {tmp_path}/restored", url)
        await command("audit", url)


@pytest.fixture
def certificates(tmp_path):
    signs = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    authority = issue(tmp_path, "ca", [x509.BasicConstraints(True, None), signs])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    issue(tmp_path, "pooler", [loopback], authority)
    return tmp_path / "pooler.crt", tmp_path / "pooler.key"


async def test_a_marketplace_runs_through_session_pooling(deployment, new_database, tmp_path):
    async with pgbouncer(deployment.database_url, "session") as address:
        url = f"{address}/{name_of(deployment.database_url)}"
        market = await deployment.start(database_url=url)
        seller, customer = await market.account("acme"), await market.account("alice", "1.00")
        await seller.sell(ok(word_count=3))

        assert (await customer.task())["charge"]["total"] == "0.100000"
        assert await settings_at(url, "idle_in_transaction_session_timeout") == ["30s"]
        await market.stop()
        await restores_through(address, "", deployment, new_database, tmp_path)


@pytest.mark.parametrize("mode", ["transaction", "statement"])
async def test_other_pooling_is_refused_with_the_way_out(deployment, mode):
    async with pgbouncer(deployment.database_url, mode) as address:
        url = f"{address}/{name_of(deployment.database_url)}"
        with pytest.raises(PieceworkError, match="pool_mode = session"):
            await deployment.start(database_url=url)
        report = await doctor("serve", 1, **deployment.settings(database_url=url).to_environment())
    has(report, "fault PostgreSQL: .*pool_mode = session")


@pytest.mark.parametrize(
    "query", ["sslmode=require&channel_binding=require", "sslrootcert=system", "sslaccept=strict"]
)
async def test_a_demand_to_know_the_server_is_met_by_its_certificate(
    deployment, certificates, tmp_path, monkeypatch, query
):
    own = deployment.database_url
    with pytest.raises(PieceworkError, match="rejected SSL"):
        await settings_at(f"{own}?{query}")
    async with pgbouncer(own, "session", certificates=certificates) as address:
        url = f"{address}/{name_of(own)}?{query}"
        with pytest.raises(PieceworkError, match=r"certificate .* sslrootcert=FILE"):
            await settings_at(url)

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
        assert await settings_at(url, "application_name") == ["piecework"]
        with pytest.raises(PieceworkError, match="certificate"):
            await settings_at(url.replace("127.0.0.1", "localhost"))


async def test_backups_take_the_same_urls(
    deployment, market, certificates, new_database, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    query = "?sslmode=verify-full&ssl=true&supa=base-pooler.x&schema=public&connect_timeout=10"
    async with pgbouncer(deployment.database_url, "session", certificates=certificates) as address:
        await restores_through(address, query, deployment, new_database, tmp_path)


async def test_a_urls_settings_apply_unless_they_risk_a_charge(deployment, market, tmp_path):
    url = f"{deployment.database_url}?keepalives=1&gssencmode=disable&work_mem=7MB&options="
    asked = "work_mem", "synchronous_commit"

    assert await settings_at(f"{url}-c%20synchronous_commit=off", *asked) == ["7MB", "on"]
    strongest = f"{url}-c%20synchronous_commit%3Dremote_apply"
    assert await settings_at(strongest, *asked) == ["7MB", "remote_apply"]
    await command(f"backup {tmp_path}/backup.zip --home {tmp_path}", strongest)


@pytest.mark.parametrize(
    "query",
    [
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "channel_binding=required",
        "sslmode=disable&channel_binding=require",
    ],
)
async def test_a_demand_that_cannot_be_met_is_refused(deployment, query):
    with pytest.raises(PieceworkError, match=query.partition("=")[0]):
        await settings_at(f"{deployment.database_url}?{query}")
