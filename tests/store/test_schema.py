"""Setting up a database, and refusing one that this release must not touch."""

import asyncio

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from piecework.server.store import schema, tables
from piecework.server.store.database import reachable
from piecework_metering import tables as books
from piecework_schemas.errors import PieceworkError
from tests.harness.servers import free_port


async def test_migrations_started_together_reach_the_declared_tables(new_database):
    async def upgrade():
        async with database.transaction() as connection:
            await schema.upgrade(connection)

    def differences(connection):
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        return compare_metadata(context, [tables.metadata, books.metadata])

    async with new_database("template0") as url, reachable(url) as database:
        await asyncio.gather(upgrade(), upgrade(), upgrade())
        async with database.connection() as connection:
            assert await connection.run_sync(differences) == []


async def test_a_wrong_set_up_is_refused_with_its_cause(deployment):
    nowhere = f"postgresql://nobody@127.0.0.1:{free_port()}/none"
    for settings, words in [
        ({"currency": "EUR"}, "kept in USD"),
        ({"database_url": nowhere}, "PIECEWORK_DATABASE_URL"),
        ({"nats_account_seed": "SAnonsense"}, "PIECEWORK_NATS_ACCOUNT_SEED"),
    ]:
        with pytest.raises(PieceworkError, match=words):
            await deployment.start(**settings)

    connection = await asyncpg.connect(deployment.database_url)
    await connection.execute("UPDATE alembic_version SET version_num = '9999'")
    await connection.close()
    with pytest.raises(PieceworkError, match="newer Piecework"):
        await deployment.start()
