"""Connections to PostgreSQL: SQLAlchemy for most work, bare asyncpg for the paid call."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, TypeAlias, cast

import asyncpg
from sqlalchemy import QueuePool, exc, text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from piecework_schemas.errors import InvalidRequest, PieceworkError, TryLater

if TYPE_CHECKING:
    Driver: TypeAlias = asyncpg.Connection[asyncpg.Record]

log = logging.getLogger(__name__)

_POOL_SIZE = 10
_CONNECT_SECONDS = 5
#: Where a password's own punctuation is not escaped, this does not match.
_URL = re.compile(r"\w+://(?:[^@/?#]*@)?(?P<address>[^@/?#]*)(?:/[^@?#]*)?(?:\?.*)?")
_SESSION = {
    "application_name": "piecework",
    # A frozen process must not keep its locks, and a charge must be on disk before it is shown.
    "idle_in_transaction_session_timeout": "30s",
    "synchronous_commit": "on",
    "jit": "off",
}

#: For one transaction, where tables grow so fast that no cached plan or statistics will do.
PLAN_BY_INDEX = text("""
    SELECT set_config('plan_cache_mode', 'force_custom_plan', true),
           set_config('enable_seqscan', 'off', true)
""")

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
        self._url = url
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self.connect,
            pool_size=_POOL_SIZE,
            max_overflow=0,
            pool_timeout=_CONNECT_SECONDS,
            hide_parameters=True,
        )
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
        try:
            return await asyncpg.connect(
                self._url, timeout=_CONNECT_SECONDS, server_settings=_SESSION
            )
        except asyncpg.PostgresError as refusal:
            # Whatever its reason, no statement was at fault, so it counts as an outage.
            raise ConnectionRefusedError(str(refusal)) from refusal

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


@asynccontextmanager
async def reachable(url: str) -> AsyncIterator[Database]:
    """A database that has let this process in once, so that a wrong address fails at the start."""
    database = Database(url)
    try:
        await (await database.connect()).close()
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise _refusal(url, error) from None
    try:
        yield database
    finally:
        await database.close()


def _refusal(url: str, error: Exception) -> PieceworkError:
    """Of an address that was misread nothing is quoted, since it may be part of the password."""
    if not (parts := _URL.fullmatch(url)) or type(error) is ValueError:
        return InvalidRequest(
            "PIECEWORK_DATABASE_URL is not like postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
            "In a password, write @ as %40, / as %2F, ? as %3F, # as %23 and [ as %5B."
        )
    server = f"PostgreSQL at {parts['address']}" if parts["address"] else "PostgreSQL"
    if isinstance(error, TimeoutError) or getattr(error, "errno", None):
        cause = getattr(error, "strerror", None) or "timed out"
        return TryLater(
            f"{server} cannot be reached ({cause}). Start it, or correct PIECEWORK_DATABASE_URL."
        )
    return TryLater(f"{server} did not let the server in ({error}). Check PIECEWORK_DATABASE_URL.")
