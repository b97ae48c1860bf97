"""Brings a database up to this release: tables by migration, functions by replacement."""

from importlib import resources

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_schemas.errors import Conflict

_UPGRADE_LOCK = 0x7069656365  # "piece"


async def upgrade(connection: AsyncConnection) -> None:
    """Safe when several processes start at once: they take turns, and the later find it done."""
    await connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _UPGRADE_LOCK})
    await connection.run_sync(_migrate)
    journal = resources.files("piecework.server.store").joinpath("journal.sql").read_text("utf-8")
    # Only the driver's own `execute` takes several statements at once.
    driver = (await connection.get_raw_connection()).driver_connection
    await driver.execute(ledger.routines() + journal)  # type: ignore[union-attr]


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "piecework.server.store:migrations")
    return config


def _migrate(connection: Connection) -> None:
    try:
        command.upgrade(alembic_config(connection), "head")
    except CommandError as error:
        raise Conflict(
            f"The database was written by a newer Piecework ({error}). Upgrade this one."
        ) from None
