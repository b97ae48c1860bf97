"""The PostgreSQL connection pool, detection of outages, and shared SQL expressions.

Most work goes through SQLAlchemy. The paid call uses asyncpg directly.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import asyncpg
from asyncpg.protocol import Protocol
from sqlalchemy import (
    ARRAY,
    Column,
    ColumnElement,
    Label,
    QueuePool,
    Text,
    any_,
    case,
    event,
    exc,
    func,
    literal,
    text,
)
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from piecework.server.db import connections, urls
from piecework.server.db.primary import Primary
from piecework_schemas.errors import TryLater

if TYPE_CHECKING:
    Driver: TypeAlias = asyncpg.Connection[asyncpg.Record]

log = logging.getLogger(__name__)

_POOL_SIZE = 10
_FULL_DISK_RETRY_SECONDS = 2

#: For one transaction, where tables grow so fast that no cached plan or statistics will do.
PLAN_BY_INDEX = text("""
    SELECT set_config('plan_cache_mode', 'force_custom_plan', true),
           set_config('enable_seqscan', 'off', true)
""")
#: For a transaction that joins two large sets. If the statistics do not know their rows yet, a
#: nested loop would compare every pair.
PLAN_BY_HASH = text("SET LOCAL enable_nestloop = off")

_OUTAGES = (
    OSError,
    TimeoutError,
    exc.TimeoutError,
    asyncpg.PostgresConnectionError,
    # What asyncpg raises on a connection that the server is in the middle of closing.
    asyncpg.InternalClientError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,
)


def is_outage(error: BaseException) -> bool:
    """Whether the database was at fault rather than the statement, so a retry may succeed."""
    if isinstance(error, exc.DBAPIError) and error.connection_invalidated:
        return True
    if isinstance(error, asyncpg.InterfaceError) and "closed" in str(error):
        return True
    return isinstance(error, _OUTAGES) or bool(error.__cause__ and is_outage(error.__cause__))


def is_disk_full(error: BaseException) -> bool:
    cause = error.__cause__
    return isinstance(error, asyncpg.DiskFullError) or bool(cause and is_disk_full(cause))


def unavailable(outage: BaseException) -> TryLater:
    """What a caller is told of an outage."""
    if is_disk_full(outage):
        return TryLater(
            "The database's disk is full, so nothing new can be stored. Try again once the "
            "operator has made room.",
            _FULL_DISK_RETRY_SECONDS,
        )
    return TryLater("The database is not answering. Try again shortly.")


def report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An event loop's exception handler, for which a broken connection is no fault of the server.

    If one breaks during COPY or a cancellation, asyncpg tells the loop as well as its caller.
    """
    error = context.get("exception")
    is_lost = isinstance(error, asyncpg.ConnectionDoesNotExistError)
    if is_lost or isinstance(context.get("protocol"), Protocol):
        log.warning("A connection to PostgreSQL broke (%r)", error)
    else:
        loop.default_exception_handler(context)


class IgnoringOutage:
    """Like `contextlib.suppress`, for an outage alone. It logs `warning`, if there is one."""

    def __init__(self, warning: str | None = None) -> None:
        self._warning = warning

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        is_ignored = isinstance(error, Exception) and is_outage(error)
        if is_ignored and self._warning:
            log.warning("%s (%r)", self._warning, error)
        return is_ignored


class Database:
    def __init__(self, url: str) -> None:
        self.primary = Primary(urls.for_asyncpg(url))
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self.connect,
            pool_size=_POOL_SIZE,
            max_overflow=0,
            pool_timeout=connections.CONNECT_SECONDS,
            hide_parameters=True,
        )
        event.listen(self._engine.sync_engine, "checkout", _require_open)
        self._reads = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._snapshots = self._engine.execution_options(isolation_level="REPEATABLE READ")

    @property
    def pool_size(self) -> int:
        return cast(QueuePool, self._engine.pool).size()

    @property
    def connections_in_use(self) -> int:
        return cast(QueuePool, self._engine.pool).checkedout()

    async def connect(self) -> "Driver":
        """A connection outside the pool, for its caller to keep and to close."""
        return await self.primary.connect()

    def transaction(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """Commits at the end, or rolls back on an error."""
        return self._engine.begin()

    def connection(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """Each statement is its own transaction, which saves two round trips."""
        return self._reads.connect()

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[AsyncConnection]:
        """Every statement sees the database as of the same moment."""
        async with self._snapshots.begin() as connection:
            yield connection

    async def close(self) -> None:
        await self._engine.dispose()


def _require_open(pooled: Any, *_: object) -> None:
    """Has the pool replace a connection that an outage closed, rather than fail a request."""
    if pooled.driver_connection.is_closed():
        raise exc.DisconnectionError


@asynccontextmanager
async def reachable(url: str) -> AsyncIterator[Database]:
    """Opens the database and connects once, so that a wrong address fails at start-up."""
    try:
        await connections.require_own_sessions(urls.for_asyncpg(url))
    except connections.FAILURES as error:
        raise connections.refusal(url, error) from None
    database = Database(url)
    try:
        yield database
    finally:
        await database.close()


async def require_primary(url: str) -> None:
    """Raises `DatabaseAway` if waiting may help, and another error if the URL is wrong."""
    async with reachable(url) as database:
        try:
            async with database.primary.watched():
                pass
        except connections.FAILURES as error:
            raise connections.refusal(url, error) from None


def among(column: ColumnElement[str], ids: Iterable[str]) -> ColumnElement[bool]:
    """Like `in_`, but with one array parameter: it takes any number of ids and is prepared once."""
    return column == any_(literal(list(ids), ARRAY(Text)))


def if_small(column: Column[bytes], most_bytes: int) -> Label[bytes | None]:
    """The document, or null if it is large and needs a query of its own.

    Fetching many large documents at once would block the event loop.
    """
    return case((func.octet_length(column) <= most_bytes, column)).label(column.name)


def size_of(column: Column[bytes]) -> Label[int]:
    """Labelled `NAME_bytes`, and 0 for a null. PostgreSQL knows it without reading the document."""
    return func.coalesce(func.octet_length(column), 0).label(f"{column.name}_bytes")
