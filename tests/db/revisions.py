"""Databases as an earlier release left them."""

from alembic import command, config

from piecework.server.db.database import reachable


async def set_up_at(url, revision):
    def migrate(connection):
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "piecework.server.db:migrations")
        command.upgrade(settings, revision)

    async with reachable(url) as database, database.transaction() as connection:
        await connection.run_sync(migrate)
