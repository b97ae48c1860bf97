"""The PostgreSQL connection pool, detection of outages, and shared SQL expressions.

Most work goes through SQLAlchemy. The paid call uses asyncpg directly.
"""

import io
import logging
import re
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, TypeAlias, cast

import asyncpg
from sqlalchemy import (
    ARRAY,
    Column,
    ColumnElement,
    Label,
    QueuePool,
    Text,
    any_,
    case,
    exc,
    func,
    literal,
    text,
)
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from piecework.server.db import urls
from piecework_schemas.errors import Conflict, InvalidRequest, PieceworkError, TryLater

if TYPE_CHECKING:
    Driver: TypeAlias = asyncpg.Connection[asyncpg.Record]

log = logging.getLogger(__name__)

_POOL_SIZE = 10
_CONNECT_SECONDS = 5
#: This does not match a URL whose password has unescaped punctuation.
_URL = re.compile(r"\w+://(?:[^@/?#]*@)?(?P<address>[^@/?#]*)(?:/[^@?#]*)?(?:\?.*)?")
#: A frozen process must not keep its locks, and a charge must be on disk before it is shown. These
#: are set after connecting, because PgBouncer refuses them as startup parameters.
_SESSION = """
    SET idle_in_transaction_session_timeout = '30s';
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') <> 'remote_apply'
"""
_BACKEND = "SELECT pg_backend_pid()"
_POOLER_PROBES = 3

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
        self._url = urls.for_asyncpg(url)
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
        connection = await _connect(self._url)
        try:
            await connection.execute(_SESSION, timeout=_CONNECT_SECONDS)
        except BaseException:
            connection.terminate()
            raise
        return connection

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
    """Opens the database and connects once, so that a wrong address fails at start-up."""
    try:
        await _require_own_sessions(urls.for_asyncpg(url))
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise _refusal(url, error) from None
    database = Database(url)
    try:
        yield database
    finally:
        await database.close()


async def _connect(url: str) -> "Driver":
    try:
        return await asyncpg.connect(url, timeout=_CONNECT_SECONDS)
    except asyncpg.PostgresError as refusal:
        # No statement was at fault, so any refusal to connect counts as an outage.
        raise ConnectionRefusedError(str(refusal)) from refusal


async def _require_own_sessions(url: str) -> None:
    """Refuses a pooler that lends a backend for less than a whole connection.

    Settings, prepared statements and a lock all last for a session. A pooler gives itself away by
    announcing a process id that is not the backend's. One that shares backends then either moves a
    connection to another backend, or gives two open connections the same one.
    """
    async with AsyncExitStack() as stack:
        seen: set[int] = set()
        for _ in range(2):
            connection = await _connect(url)
            stack.push_async_callback(connection.close)
            if (backend := await _backend_of(connection)) == connection.get_server_pid():
                return
            later = {await _backend_of(connection) for _ in range(_POOLER_PROBES)}
            if backend in seen or later != {backend}:
                raise Conflict(
                    "PIECEWORK_DATABASE_URL leads to a connection pooler in transaction or "
                    "statement mode, and the server needs whole sessions. Use PostgreSQL's direct "
                    "address or your provider's session pooler, or set pool_mode = session."
                )
            seen.add(backend)


async def _backend_of(connection: "Driver") -> int:
    """Uses COPY, the only way to read a value that leaves no prepared statement behind."""
    copied = io.BytesIO()
    await connection.copy_from_query(_BACKEND, output=copied, timeout=_CONNECT_SECONDS)
    return int(copied.getvalue())


def _refusal(url: str, error: Exception) -> PieceworkError:
    """Explains a failure to connect.

    A malformed URL is not quoted, since any part of it may be the password.
    """
    if not (parts := _URL.fullmatch(url)) or type(error) is ValueError:
        return InvalidRequest(
            "PIECEWORK_DATABASE_URL is not like postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
            "In a password, write @ as %40, / as %2F, ? as %3F, # as %23 and [ as %5B."
        )
    server = f"PostgreSQL at {parts['address']}" if parts["address"] else "PostgreSQL"
    if isinstance(error, ssl.SSLCertVerificationError):
        return Conflict(
            f"The certificate of {server} cannot be verified ({error.verify_message}), which "
            "sslmode=verify-full and channel_binding=require both need. Use the host name that "
            "it was issued for, and for a private authority add sslrootcert=FILE to the URL."
        )
    if isinstance(error, TimeoutError) or getattr(error, "errno", None):
        cause = getattr(error, "strerror", None) or "timed out"
        return TryLater(
            f"{server} cannot be reached ({cause}). Start it, or correct PIECEWORK_DATABASE_URL."
        )
    return TryLater(f"{server} did not let the server in ({error}). Check PIECEWORK_DATABASE_URL.")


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
