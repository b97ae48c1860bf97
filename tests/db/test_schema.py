"""Setting up a database, and refusing one that this release must not touch."""

import asyncio

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from piecework.server.db import schema, tables
from piecework.server.db.database import reachable
from piecework.server.tasks.audit import audit_database
from piecework_metering import ledger
from piecework_metering import tables as books
from piecework_schemas.errors import PieceworkError
from tests.db.revisions import set_up_at
from tests.harness import eventually, ok
from tests.harness.servers import free_port

IS_WAITING = (
    "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'tasks'::regclass AND NOT granted)"
)
#: That is when autovacuum gives way.
HAS_WAITED_A_SECOND = """
    SELECT count(*) FROM pg_locks
    WHERE relation = 'holds'::regclass AND waitstart < clock_timestamp() - interval '1 second'
"""
REFUSE_TIMED_CHANGES = """
    CREATE FUNCTION refuse_timed() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        ASSERT current_setting('statement_timeout') = '0';
    END $$;
    CREATE EVENT TRIGGER timed ON ddl_command_start EXECUTE FUNCTION refuse_timed();
    DO $$ BEGIN
        EXECUTE format('ALTER DATABASE %I SET statement_timeout = 120000', current_database());
    END $$
"""


def is_no_partition(name, kind, _parents):
    return not (kind == "table" and name.startswith("payloads_"))


async def upgrade(database):
    async with database.transaction() as connection:
        await schema.upgrade(connection)


async def test_migrations_started_together_reach_the_declared_tables(new_database):
    def differences(connection):
        options = {"compare_server_default": True, "include_name": is_no_partition}
        context = MigrationContext.configure(connection, opts=options)
        return compare_metadata(context, [tables.metadata, books.metadata])

    async with new_database("template0") as url, reachable(url) as database:
        await asyncio.gather(*(upgrade(database) for _ in range(3)))
        async with database.connection() as connection:
            assert await connection.run_sync(differences) == []


async def test_a_wrong_set_up_is_refused_with_its_cause(deployment, sql):
    nowhere = f"postgresql://nobody@127.0.0.1:{free_port()}/none"
    for settings, words in [
        ({"currency": "EUR"}, "kept in USD"),
        ({"database_url": nowhere}, "PIECEWORK_DATABASE_URL"),
        ({"nats_account_seed": "SAnonsense"}, "PIECEWORK_NATS_ACCOUNT_SEED"),
    ]:
        with pytest.raises(PieceworkError, match=words):
            await deployment.start(**settings)

    current = await sql.fetchval("TABLE alembic_version")
    for revision, words in {"9999": "newer Piecework", "0000": "no release"}.items():
        await sql.execute("UPDATE alembic_version SET version_num = $1", revision)
        with pytest.raises(PieceworkError, match=words):
            await deployment.start()
        with pytest.raises(PieceworkError, match=words):
            await audit_database(deployment.database_url)
    await sql.execute("UPDATE alembic_version SET version_num = $1", current)


async def test_a_migration_that_waits_for_a_table_lets_others_at_it(new_database):
    async with new_database("template0") as url, reachable(url) as database:
        await set_up_at(url, "0019")
        with pytest.raises(PieceworkError, match="older Piecework"):
            await audit_database(url)
        reader, caller = await asyncpg.connect(url), await asyncpg.connect(url)

        async with reader.transaction():
            await reader.execute("TABLE tasks")
            upgrading = asyncio.create_task(upgrade(database))
            await eventually(lambda: caller.fetchval(IS_WAITING))
            assert await caller.fetch("TABLE tasks", timeout=20) == []
            assert not upgrading.done()
        await upgrading

        assert (await audit_database(url)).ok
        await asyncio.gather(reader.close(), caller.close())


async def test_a_migration_outlasts_autovacuum_and_a_providers_timeout(new_database):
    async with new_database("template0") as url, reachable(url) as database:
        await set_up_at(url, "0041")
        vacuum = await asyncpg.connect(url)
        await vacuum.execute(REFUSE_TIMED_CHANGES)

        async with vacuum.transaction():
            await vacuum.execute("LOCK holds IN SHARE UPDATE EXCLUSIVE MODE")
            upgrading = asyncio.create_task(upgrade(database))
            await eventually(lambda: vacuum.fetchval(HAS_WAITED_A_SECOND))
        await upgrading

        assert (await audit_database(url)).ok
        await vacuum.close()


async def test_functions_are_replaced_beside_calls_but_not_by_an_older_release(
    market, seller, customer, sql, monkeypatch
):
    await seller.sell(ok(word_count=3), price="0.001")
    ours, source = ledger.sql_functions(), "SELECT prosrc FROM pg_proc WHERE proname = 'settle'"

    async def start_as(release):
        monkeypatch.setattr(schema, "release", lambda: release)
        monkeypatch.setattr(
            ledger, "sql_functions", lambda: ours.replace("BEGIN", f"BEGIN /*{release}*/")
        )
        await upgrade(market.inner.database)

    async def start_many():
        for minor in range(1, 11):
            await asyncio.gather(start_as(f"9.{minor}.0"), start_as(f"9.{minor}.0"))

    async def keep_calling():
        while not starts.done():
            assert (await customer.task())["status"] == "completed"

    await asyncio.gather(
        starts := asyncio.create_task(start_many()), keep_calling(), keep_calling()
    )
    await start_as("9.9.1")
    assert "/*9.10.0*/" in await sql.fetchval(source)
    await sql.execute(ours)
