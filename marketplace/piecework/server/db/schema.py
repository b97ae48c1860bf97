"""Schema upgrades: runs the Alembic migrations, and replaces the SQL functions."""

import asyncio
import logging
import re
from hashlib import sha256
from importlib import metadata, resources

from sqlalchemy import Connection, exc, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.operations import routines
from piecework_metering import ledger
from piecework_schemas.errors import Conflict, TryLater

log = logging.getLogger(__name__)

_UPGRADE_LOCK = 0x7069656365  # "piece"
#: Live traffic queues behind a migration that waits for a table. This is also well under
#: PostgreSQL's `deadlock_timeout`, so the migration gives way before a paid call is made to.
_TABLE_WAIT = "200ms"
#: Autovacuum leaves a table only for a lock that has waited `deadlock_timeout`, which is a second
#: by default. Readers and writers pass this lock, so it may wait that long.
_OUTWAIT_AUTOVACUUM = text("""
    DO $$ DECLARE own regclass; BEGIN
        SET LOCAL lock_timeout = '3s';
        FOR own IN
            SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE nspname = current_schema() AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')
        LOOP
            EXECUTE format('LOCK %s IN SHARE UPDATE EXCLUSIVE MODE', own);
        END LOOP;
    END $$
""")
#: Rewriting a large table outlasts what a provider may have set for ordinary work.
_NO_TIMEOUTS = text("""
    SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN (
        'statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout'
    )
""")
_LOCK_NOT_AVAILABLE = "55P03"
_INSUFFICIENT_PRIVILEGE = "42501"
_MIGRATION_TRIES = 60
_PAUSE_SECONDS = 0.5


async def upgrade(connection: AsyncConnection) -> None:
    """Safe when several processes start at once. A lock serialises them."""
    await take_turn(connection)
    await _require_utf8(connection)
    try:
        if (revision := await revision_of(connection)) != (latest := _revisions()[-1]):
            log.info("Migrating the tables from revision %s to %s", revision or "none", latest)
            await _migrate_between_calls(connection)
        await _replace_routines(connection)
    except exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) != _INSUFFICIENT_PRIVILEGE:
            raise
        raise Conflict(
            "The role in PIECEWORK_DATABASE_URL may not create or change this database's tables. "
            "For the grant that it lacks, run: piecework doctor serve"
        ) from None


async def take_turn(connection: AsyncConnection) -> None:
    """Takes the upgrade lock. No other process starts until this transaction ends."""
    await connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _UPGRADE_LOCK})


async def revision_of(connection: AsyncConnection) -> str | None:
    """None where no server has set the database up. Refuses one that this release cannot read."""
    if not await connection.scalar(text("SELECT to_regclass('alembic_version')::text")):
        return None
    revision: str | None = await connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision:
        require_known(revision, "The database")
    return revision


def require_known(revision: str, subject: str) -> None:
    known = _revisions()
    if revision > known[-1]:
        raise Conflict(
            f"{subject} was written by a newer Piecework: its tables are at revision {revision}, "
            f"and this one knows them up to {known[-1]}. Upgrade this one."
        )
    if revision not in known:
        raise Conflict(
            f"{subject} has tables at revision {revision}, which no release of Piecework made. "
            "Use a database of Piecework's own."
        )


async def required_revision(connection: AsyncConnection) -> str:
    if not (revision := await revision_of(connection)):
        raise Conflict("This database holds no marketplace. Check PIECEWORK_DATABASE_URL.")
    return revision


async def require_current(connection: AsyncConnection) -> None:
    """For a reader that must not migrate."""
    if await required_revision(connection) != _revisions()[-1]:
        raise Conflict(
            "The database was written by an older Piecework. "
            "Start this one's server once, which migrates it."
        )


def release() -> str:
    return metadata.version("piecework")


def _revisions() -> list[str]:
    """A migration's file begins with its revision, so most starts need not load Alembic."""
    folder = resources.files("piecework.server.db") / "migrations" / "versions"
    return sorted(file.name[:4] for file in folder.iterdir() if file.name.endswith(".py"))


async def _require_utf8(connection: AsyncConnection) -> None:
    """Another encoding would work until the first customer wrote a character that it lacks."""
    if (encoding := await connection.scalar(text("SHOW server_encoding"))) != "UTF8":
        raise Conflict(
            f"The database is in {encoding}. Create one in UTF8: "
            "createdb --encoding UTF8 --locale C.UTF-8 --template template0 NAME"
        )


async def _migrate_between_calls(connection: AsyncConnection) -> None:
    await connection.execute(_NO_TIMEOUTS)
    for _ in range(_MIGRATION_TRIES):
        try:
            async with connection.begin_nested():
                await connection.execute(_OUTWAIT_AUTOVACUUM)
                await connection.execute(text(f"SET LOCAL lock_timeout = '{_TABLE_WAIT}'"))
                await connection.run_sync(_migrate)
                await connection.execute(text("SET LOCAL lock_timeout = DEFAULT"))
                return
        except exc.DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
        await asyncio.sleep(_PAUSE_SECONDS)
    raise TryLater(
        "The tables are too busy to migrate, and nothing was changed. "
        "Wait for any backup or audit to end, or stop the other servers, and start again."
    )


def _migrate(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "piecework.server.db:migrations")
    command.upgrade(settings, "head")


async def _replace_routines(connection: AsyncConnection) -> None:
    """Replacing a function blocks no call of it. A later release's are left as they are."""
    journal = resources.files("piecework.server.db").joinpath("journal.sql").read_text("utf-8")
    script = ledger.sql_functions() + journal
    stored = (await connection.execute(select(routines))).one()
    ours = {"release": release(), "digest": sha256(script.encode()).hexdigest()}
    if _numbers(stored.release) > _numbers(ours["release"]):
        return
    if stored.digest != ours["digest"]:
        # Only the driver's own `execute` takes several statements at once.
        driver = (await connection.get_raw_connection()).driver_connection
        await driver.execute(script)  # type: ignore[union-attr]
    await connection.execute(update(routines).values(ours))


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]
