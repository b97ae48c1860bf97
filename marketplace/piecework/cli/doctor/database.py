"""Health checks for an operator's own PostgreSQL, and for the data in it."""

import os
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path
from typing import Any

from sqlalchemy import Row, exc, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.cli.doctor.results import CheckResult, check_clock, fault, ok, skipped, warning
from piecework.server.billing.stripe import refuse_other_mode
from piecework.server.db import schema
from piecework.server.db.database import reachable
from piecework.server.db.deployment import KeySources, require_readable
from piecework.server.db.tables.files import files
from piecework.server.db.tables.market import deployment
from piecework.server.embedded.postgres import MAJOR_VERSION
from piecework.server.files.storage import Folder
from piecework.server.settings import Settings
from piecework.server.shared_settings import check_variables
from piecework_schemas.errors import Conflict, PieceworkError

_CONNECTIONS_A_PROCESS = 13
_SKEW_SECONDS = 60
_FACTS = text("""
    SELECT current_setting('server_version_num')::int / 10000 AS major,
           current_setting('server_encoding') AS encoding,
           current_setting('fsync')::bool AS fsync,
           current_setting('full_page_writes')::bool AS full_page_writes,
           pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool
               AS is_read_only,
           current_setting('max_connections')::int
               - (SELECT sum(numbackends) FROM pg_stat_database) AS spare_connections,
           current_user AS role,
           coalesce(has_schema_privilege(current_schema(), 'CREATE'), false) AS may_create,
           (SELECT min(tableowner) FROM pg_tables WHERE schemaname = current_schema()
               AND tablename = 'alembic_version' AND NOT pg_has_role(tableowner, 'USAGE'))
               AS other_owner,
           to_regtype('vector') IS NOT NULL AS has_vector,
           EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector') AS offers_vector,
           current_setting('is_superuser')::bool AS is_superuser,
           clock_timestamp() AS now
""")

_Facts = Row[*tuple[Any, ...]]


async def check_database(settings: Settings) -> list[CheckResult]:
    found: list[CheckResult] = []
    try:
        async with reachable(settings.database_url) as database, database.snapshot() as connection:
            await connection.execute(text("SET TRANSACTION READ ONLY"))
            async for result in _results(connection, settings):
                found.append(result)  # noqa: PERF401  What was found before a refusal is kept.
    except PieceworkError as refusal:
        found.append(fault("PostgreSQL", refusal.detail))
    except exc.DBAPIError as error:
        found.append(fault("PostgreSQL", f"It refused to be read: {error.orig}"))
    return found


async def _results(connection: AsyncConnection, settings: Settings) -> AsyncIterator[CheckResult]:
    facts = (await connection.execute(_FACTS)).one()
    yield check_clock("PostgreSQL's", facts.now, _SKEW_SECONDS, "servers disagree on deadlines")
    for check in (_server, _durability, _rights):
        yield check(facts)
    yield _pgvector(facts, settings)
    if facts.other_owner:
        return
    tables, is_current = await _tables(connection)
    yield tables
    if is_current:
        yield await _conflict_as_fault("Books", _books(connection, settings))
        yield await _conflict_as_fault("Shared settings", _shared_settings(connection, settings))
        async for result in _secrets_and_files(connection, settings):
            yield result


def _server(facts: _Facts) -> CheckResult:
    if facts.is_read_only:
        return fault("PostgreSQL", "It is read-only. Point PIECEWORK_DATABASE_URL at the primary.")
    if facts.encoding != "UTF8":
        return fault("PostgreSQL", f"The database is in {facts.encoding}. Create one in UTF8.")
    if facts.spare_connections < _CONNECTIONS_A_PROCESS:
        need = f"and each process opens up to {_CONNECTIONS_A_PROCESS}. Raise max_connections."
        return warning("PostgreSQL", f"{facts.spare_connections} connections are spare, {need}")
    if facts.major != int(MAJOR_VERSION):
        return warning("PostgreSQL", f"It is {facts.major}. Use {MAJOR_VERSION}, the one tested.")
    return ok("PostgreSQL", f"It is version {facts.major}, and lets the server in.")


def _durability(facts: _Facts) -> CheckResult:
    if not facts.fsync:
        return fault("Durability", "fsync is off, so a power cut can ruin the books. Turn it on.")
    if not facts.full_page_writes:
        return warning("Durability", "full_page_writes is off. Turn it on, unless you run on ZFS.")
    return ok("Durability", "fsync and full_page_writes are on.")


def _rights(facts: _Facts) -> CheckResult:
    if owner := facts.other_owner:
        fix = f"Connect as that role, or run: GRANT {owner} TO {facts.role}"
        return fault("Rights", f"The tables belong to {owner}. {fix}")
    if not facts.may_create:
        fix = f"As the database's owner, run: GRANT CREATE ON SCHEMA public TO {facts.role}"
        return fault("Rights", f"The role cannot create tables and functions. {fix}")
    return ok("Rights", f"The role {facts.role} may create tables and functions.")


def _pgvector(facts: _Facts, settings: Settings) -> CheckResult:
    if facts.has_vector or (facts.offers_vector and facts.is_superuser):
        return ok("pgvector", "It is on." if facts.has_vector else "The server can turn it on.")
    first = "" if facts.offers_vector else "Install it. "
    lack = "Without it, search and recall go by words."
    kind = warning if settings.embedding_model else skipped
    return kind("pgvector", f"{lack} {first}As a superuser, run: CREATE EXTENSION vector")


async def _tables(connection: AsyncConnection) -> tuple[CheckResult, bool]:
    """Check the schema's revision. Also returns whether it is the current one."""
    try:
        revision = await schema.revision_of(connection)
    except Conflict as refusal:
        return fault("Tables", refusal.detail), False
    if revision is None:
        return ok("Tables", "There are none yet. The first start makes them."), False
    try:
        await schema.require_current(connection)
    except Conflict:
        older = f"They are at an older revision, {revision}, and the next start migrates them."
        return warning("Tables", f"{older} First run: piecework backup FILE"), False
    return ok("Tables", f"They are at this release's revision, {revision}."), True


async def _conflict_as_fault(check: str, result: Awaitable[CheckResult]) -> CheckResult:
    try:
        return await result
    except Conflict as refusal:
        return fault(check, refusal.detail)


async def _books(connection: AsyncConnection, settings: Settings) -> CheckResult:
    currency = await connection.scalar(select(deployment.c.currency)) or settings.currency
    if currency != settings.currency:
        return fault("Books", f"They are kept in {currency}. Set PIECEWORK_CURRENCY={currency}.")
    if settings.stripe_key:
        await refuse_other_mode(connection, settings.stripe_key)
    return ok("Books", f"They are kept in {currency}. To recompute them, run: piecework audit")


async def _shared_settings(connection: AsyncConnection, settings: Settings) -> CheckResult:
    if outdated := await check_variables(connection, settings.shared_variables()):
        return warning("Shared settings", " ".join(outdated))
    return ok("Shared settings", "No variable contradicts them.")


async def _secret_key(connection: AsyncConnection, settings: Settings) -> CheckResult:
    await require_readable(connection, KeySources.of(settings))
    return ok("Secret key", "It opens every stored secret.")


async def _secrets_and_files(
    connection: AsyncConnection, settings: Settings
) -> AsyncIterator[CheckResult]:
    yield await _conflict_as_fault("Secret key", _secret_key(connection, settings))
    newest = await connection.scalar(select(func.max(files.c.id)).where(files.c.status == "kept"))
    folder = Path(settings.home) / "files"
    if newest and not settings.files_url and not os.access(Folder(folder).path(newest), os.R_OK):
        yield fault(
            "Files",
            f"The newest file is not in {folder}. Every server needs the same --home, "
            "or else PIECEWORK_FILES_URL.",
        )
