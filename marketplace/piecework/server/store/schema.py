"""Brings a database up to this release: tables by migration, functions by replacement."""

from importlib import resources

from sqlalchemy import Connection, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_schemas.errors import Conflict

_UPGRADE_LOCK = 0x7069656365  # "piece"


async def upgrade(connection: AsyncConnection) -> None:
    """Safe when several processes start at once: they take turns, and the later find it done."""
    await connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _UPGRADE_LOCK})
    if not await _is_migrated(connection):
        await connection.run_sync(_migrate)
    journal = resources.files("piecework.server.store").joinpath("journal.sql").read_text("utf-8")
    # Only the driver's own `execute` takes several statements at once.
    driver = (await connection.get_raw_connection()).driver_connection
    await driver.execute(ledger.routines() + journal)  # type: ignore[union-attr]


async def _is_migrated(connection: AsyncConnection) -> bool:
    """A migration's file begins with its revision, so most starts need not load Alembic."""
    if not await connection.scalar(text("SELECT to_regclass('alembic_version')::text")):
        return False
    folder = resources.files("piecework.server.store") / "migrations" / "versions"
    latest = max(file.name.partition("_")[0] for file in folder.iterdir() if file.is_file())
    return bool(await connection.scalar(text("SELECT version_num FROM alembic_version")) == latest)


def _migrate(connection: Connection) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "piecework.server.store:migrations")
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        raise Conflict(
            f"The database was written by a newer Piecework ({error}). Upgrade this one."
        ) from None
