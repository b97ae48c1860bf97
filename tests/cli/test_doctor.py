"""`piecework doctor`, on sound set-ups and on broken ones."""

import asyncio
import json
import os
import re
from pathlib import Path

import asyncpg
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from piecework.cli.doctor.variables import known_variables
from piecework.server.embedded.nats import account_seed
from piecework.server.main import listen
from tests.bus.test_tls import running_nats
from tests.cli.terminal import environment, piecework
from tests.harness import manifest
from tests.harness.mail import mail_server
from tests.harness.servers import clean_environment, free_port


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, no_default_marketplace):
    for name in os.environ.keys() - clean_environment().keys() - {"PIECEWORK_URL"}:
        monkeypatch.delenv(name)


async def doctor(line, exits, **variables):
    """Each finding as a line. No secret is in any."""
    line = f"doctor {line} --port 0 --json" if "--port" not in line else f"doctor {line} --json"
    result = await asyncio.to_thread(piecework, line, exits=exits, **variables)
    secrets = [value for name, value in variables.items() if re.search("KEY|SEED|BASE", name)]
    assert not [each for each in secrets if each and each in result.output]
    report = json.loads(result.stdout)
    assert report["ok"] == (exits == 0)
    return "\n".join("{status} {check}: {detail}".format(**each) for each in report["findings"])


def has(report, *patterns):
    assert [each for each in patterns if not re.search(f"^{each}", report, re.MULTILINE)] == [], (
        report
    )


def test_it_knows_every_documented_variable():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert set(re.findall(r"`(PIECEWORK_\w+)`", page)) == known_variables()


async def test_a_clients_key_scopes_and_way_to_nats(deployment, seller):
    await seller.send("/v1/agents", manifest())
    has(await doctor("", 0, **environment(seller)), "ok Key: .* acme", "ok Clock", "ok NATS")

    narrow = environment(await seller.new_key(scopes=["buy"]))
    has(await doctor("", 0, **narrow), "warning Scopes: .* buy, but not read", "skipped NATS")
    for key, cause in (("pw_wrong", "Key: .*piecework login"), ("", "Login: There is no key")):
        has(await doctor("", 1, **narrow | {"PIECEWORK_API_KEY": key}), f"fault {cause}")

    astray = await deployment.start(nats_public_url=f"nats://127.0.0.1:{free_port()}")
    has(await doctor("", 1, **environment(seller.at(astray))), "fault NATS: .*NATS_PUBLIC_URL")


async def test_an_address_that_is_no_marketplace_and_a_wrong_clock():
    async def page(_):
        return web.Response(text="Hello", headers={"Date": "Mon, 01 Jan 2001 00:00:00 GMT"})

    app = web.Application()
    app.router.add_get("/health", page)
    async with TestServer(app) as stranger:
        report = await doctor("client", 1, PIECEWORK_URL=str(stranger.make_url("")))
    has(report, "fault Address: .* as no marketplace does", "fault Clock: .* ahead of")
    has(await doctor("client", 1), "fault Address: No marketplace answers")
    has(await doctor("client", 1, PIECEWORK_URL="nowhere"), "fault Address: .* not an HTTP")


async def test_what_up_needs_is_examined_and_nothing_is_made(services, tmp_path):
    home = tmp_path / "home"
    report = await doctor(f"--home {home}", 0, PIECEWORK_URL=None)
    has(report, "ok Home: .* will be made", "ok PostgreSQL: .* is 18", "ok NATS: .* is 2")
    assert not home.exists()
    assert "Faults: 0." in piecework(f"doctor up --home {home} --port 0").stdout

    (home / "postgres").mkdir(parents=True)
    (home / "postgres/PG_VERSION").write_text("12")
    (old := tmp_path / "nats-server").write_text("#!/bin/sh\necho nats-server: v2.1.0")
    old.chmod(0o755)
    with listen("127.0.0.1", 0) as taken:
        line = f"up --home {home} --port {taken.getsockname()[1]}"
        report = await doctor(line, 1, PATH=str(tmp_path), PIECEWORK_STRIPE_KEY="pk_test_public")
    has(report, "fault Home: .*PostgreSQL 12", "fault Port", "fault NATS: .*2.1.0", "fault Stripe")


async def test_mail_is_tried_without_sending_any(tmp_path):
    line = f"serve --home {tmp_path}"
    async with mail_server() as mailbox:
        mail = {f"PIECEWORK_{name.upper()}": value for name, value in mailbox.settings.items()}
        mail["PIECEWORK_PUBLIC_URL"] = f"http://127.0.0.1:{free_port()}"
        has(await doctor(line, 1, **mail), "ok Mail")
        mailbox.is_open = False
        has(await doctor(line, 1, **mail), "fault Mail: .*421")
    assert mailbox.letters == []

    report = await doctor(line, 1, **mail | {"PIECEWORK_MAIL_FROM": ""})
    has(report, "fault Settings: PIECEWORK_SMTP_URL also needs PIECEWORK_MAIL_FROM")
    report = await doctor(line, 1, **mail | {"PIECEWORK_SMTP_URL": "smtp://me:sesame#1@127.0.0.1"})
    has(report, "fault Settings: PIECEWORK_SMTP_URL .* not percent-encoded")
    assert "sesame" not in report


async def test_what_serve_needs_and_every_wrong_setting_at_once(
    deployment, customer, sql, tmp_path
):
    sound = deployment.settings().to_environment()
    await customer.send("/v1/files", content=b"kept")
    report = await doctor("", 0, **sound)
    has(report, "ok Durability", "ok Rights", "ok Tables", "ok Books", "ok NATS", "ok pgvector")

    await sql.execute(
        "INSERT INTO upstream_credentials (listing, origin, sealed, set_at) "
        "VALUES ('acme/pets', 'https://pets.test', 'sealed with a lost key', now())"
    )
    wrong = {
        "HOME": str(tmp_path / "another"),
        "CURRENCY": "EUR",
        "RATE_LIMIT": "many",
        "TAKE_PERCENT": "150",
        "STRIPE_KY": "x",
        "STRIPE_WEBHOOK_SECRETS": "whsec_1",
        "NATS_ACCOUNT_SEED": "not-a-seed",
        "MODEL": "some-model",
    }
    has(
        await doctor("", 1, **sound | {f"PIECEWORK_{name}": wrong[name] for name in wrong}),
        "fault Variables: .* Did you mean PIECEWORK_STRIPE_KEY",
        "fault Settings: PIECEWORK_RATE_LIMIT",
        "fault Settings: PIECEWORK_TAKE_PERCENT",
        "fault Books: They are kept in USD",
        "fault Secret key: .* acme/pets",
        "fault Files: The newest file",
        "fault NATS: PIECEWORK_NATS_ACCOUNT_SEED",
        "fault Stripe: It is half set up",
        "fault Models",
    )
    report = await doctor(f"serve --home {tmp_path}", 1)
    has(report, "fault Settings: PIECEWORK_DATABASE_URL", "fault Settings: PIECEWORK_NATS_URL")


async def test_a_nats_with_a_small_max_payload(deployment, tmp_path):
    seed, config = account_seed(tmp_path), tmp_path / "nats.conf"
    config.write_text(config.read_text().partition("max_payload")[0])
    with running_nats(tmp_path) as url:
        own = deployment.settings(nats_url=url.replace("tls:", "nats:"), nats_account_seed=seed)
        has(await doctor("", 0, **own.to_environment()), "warning NATS: Its max_payload")


async def test_a_database_that_is_empty_older_newer_or_anothers(deployment, new_database):
    async with new_database("template0") as url:
        own = deployment.settings(database_url=url).to_environment()
        sql = await asyncpg.connect(url)
        has(await doctor("", 0, **own), "ok Tables: There are none yet")
        await sql.execute("CREATE TABLE alembic_version AS SELECT '0019' AS version_num")
        has(await doctor("", 0, **own), "warning Tables: .* older")
        await sql.execute("UPDATE alembic_version SET version_num = '9999'")
        has(await doctor("", 1, **own), "fault Tables: .* newer Piecework")

        await sql.execute("CREATE ROLE guest LOGIN PASSWORD 'guest'")
        guests = own | {"PIECEWORK_DATABASE_URL": re.sub("//.*@", "//guest:guest@", url)}
        has(await doctor("", 1, **guests), "fault Rights: The tables belong to piecework")
        await sql.execute("DROP TABLE alembic_version")
        has(await doctor("", 1, **guests), "fault Rights: .* GRANT CREATE")
        await sql.execute("DROP ROLE guest")
        has(await doctor("", 1, **guests), "fault PostgreSQL: .* did not let the server in")
        await sql.close()
