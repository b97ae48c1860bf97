"""What an operator is told of a wrong set-up, and a restore into an older PostgreSQL."""

import asyncio
import io
import re
import socket

import asyncpg
import pytest

from piecework.server.backups import dumps
from piecework.server.bus.authority import new_deployment
from piecework.server.bus.connection import Bus
from piecework.server.db import schema
from piecework.server.db.database import reachable
from piecework.server.embedded.nats import account_seed
from piecework.server.main import listen
from piecework_schemas.errors import Conflict, InvalidRequest, TryLater
from tests.bus.test_tls import running_nats
from tests.cli.terminal import piecework
from tests.harness.servers import free_port


async def set_up(url):
    async with reachable(url) as database, database.transaction() as connection:
        await schema.upgrade(connection)


@pytest.mark.parametrize("password", ["hunter/2", "hunter?2", "hunter#2", "hunter[2"])
async def test_a_misread_password_is_explained_and_not_shown(password):
    with pytest.raises(InvalidRequest, match="%2F") as refusal:
        await set_up(f"postgresql://localhost:{password}@127.0.0.1:{free_port()}/none")
    assert "hunter" not in refusal.value.detail


async def test_a_database_that_will_not_do_says_why(new_database):
    nowhere = f"127.0.0.1:{free_port()}"
    with pytest.raises(TryLater, match=f"at {nowhere} cannot be reached"):
        await set_up(f"postgresql://nobody:secret@{nowhere}/none")

    async with new_database("template0 ENCODING LATIN1 LOCALE_PROVIDER libc LOCALE 'C'") as url:
        with pytest.raises(Conflict, match="is in LATIN1"):
            await set_up(url)

    async with new_database("template0") as url:
        sql = await asyncpg.connect(url)
        await sql.execute("CREATE ROLE lodger LOGIN PASSWORD 'lodger'")
        with pytest.raises(Conflict, match=r"may not create .* piecework doctor"):
            await set_up(re.sub("//.*@", "//lodger:lodger@", url))
        await sql.execute("DROP ROLE lodger")
        await sql.close()


async def test_a_refusal_by_nats_names_one_cause(deployment, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("piecework.server.bus.connection._CONNECT_SECONDS", 1)
    seed = account_seed(tmp_path)

    async def refusal(url, seed):
        bus = Bus(deployment.settings(nats_url=url, nats_account_seed=seed), "deployment")
        with pytest.raises(TryLater) as refused:
            await bus.connect("process")
        await bus.close()
        return refused.value.detail

    with running_nats(tmp_path) as secure_url:
        url = secure_url.replace("tls://", "nats://")
        assert "SEED is not NATS's" in await refusal(url, new_deployment().account_seed)
        assert len(caplog.messages) == len(set(caplog.messages))
    assert "cannot be reached" in await refusal(url, seed)


def test_a_misspelt_variable_is_named_beside_the_missing_one(tmp_path):
    misspelt = {"PIECEWORK_DATABASE_URL": None, "PIECEWORK_DATABSE_URL": "postgresql:///market"}
    said = piecework(f"serve --home {tmp_path}", exits=1, **misspelt).stderr
    assert re.search("PIECEWORK_DATABSE_URL.* Did you mean PIECEWORK_DATABASE_URL", said)


def test_a_taken_port_is_named_once():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Conflict) as refusal:
        listen(*taken.getsockname())
    assert refusal.value.detail.endswith(": Address already in use. Choose another with --port.")


async def test_a_dump_loads_whole_or_not_at_all_as_a_script_for_postgresql_15(new_database):
    programs, dump = dumps.client_programs(print), io.BytesIO()
    line = "SET transaction_timeout = 0;"

    async def load(url, content):
        await asyncio.to_thread(dumps.load, programs, url, io.BytesIO(content), 15)

    async with new_database("template0") as url:
        sql = await asyncpg.connect(url)
        rows = f"SELECT '{line}' AS words FROM generate_series(1, 20000)"
        await sql.execute(f"CREATE TABLE notes AS {rows}")
        async with sql.transaction():
            snapshot = await sql.fetchval("SELECT pg_export_snapshot()")
            await asyncio.to_thread(dumps.dump, programs, url, snapshot, dump)
        with pytest.raises(Conflict, match="already exists"):
            await load(url, dump.getvalue())

        await sql.execute("DROP TABLE notes")
        with pytest.raises(Conflict, match="pg_restore failed"):
            await load(url, dump.getvalue()[:-200])
        assert not await sql.fetchval("SELECT to_regclass('notes')")

        await load(url, dump.getvalue())
        assert await sql.fetchval("SELECT count(*) FROM notes WHERE words = $1", line) == 20_000
        await sql.close()
