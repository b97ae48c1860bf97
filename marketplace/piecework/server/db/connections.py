"""Single connections to PostgreSQL: opening them, their session settings, and why one failed."""

import asyncio
import io
import re
import socket
import ssl
import struct
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

import asyncpg

from piecework_schemas.errors import Conflict, InvalidRequest, PieceworkError, TryLater

if TYPE_CHECKING:
    _Base = asyncpg.Connection[asyncpg.Record]
else:
    _Base = asyncpg.Connection

CONNECT_SECONDS = 5
FAILURES = (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError)

#: This does not match a URL whose password has unescaped punctuation.
_URL = re.compile(r"\w+://(?:[^@/?#]*@)?(?P<address>[^@/?#]*)(?:/[^@?#]*)?(?:\?.*)?")
#: A process that is frozen or cut off must not keep its locks and its backends, and a charge must
#: be on disk before it is shown. These are set after connecting, because PgBouncer refuses them as
#: startup parameters.
_SESSION = """
    SET idle_in_transaction_session_timeout = '30s';
    SET client_connection_check_interval = '1s';
    SET tcp_keepalives_idle = 5;
    SET tcp_keepalives_interval = 2;
    SET tcp_keepalives_count = 5;
    SET jit = off;
    SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
        WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)
"""
_BACKEND = "SELECT pg_backend_pid()"
_POOLER_PROBES = 3
_NO_LINGER = struct.pack("ii", 1, 0)
#: What PostgreSQL and PgBouncer say when waiting will not help.
_WRONG_LOGIN = re.compile("authentication|no such|does not exist|pg_hba|permitted|denied|SSL")


class DatabaseAway(TryLater):
    """PostgreSQL cannot be used now, and nothing suggests that the settings are wrong."""


class Connection(_Base):
    """A connection that never reports a commit which a synchronous replica may lack.

    PostgreSQL answers a cancellation of a commit that waits for its replica by making the commit
    visible to everyone, and reporting success with a warning. So a statement is given up by closing
    its connection, which leaves such a commit waiting and unseen.
    """

    #: Set while it runs only statements that change nothing.
    may_cancel = False
    #: It tells one server from another at the same address.
    server_started_at: datetime | None = None
    _loop: asyncio.AbstractEventLoop
    _transport: asyncio.Transport
    _protocol: object

    def terminate(self) -> None:
        """Also discards what is unsent, which would otherwise run when a partition heals."""
        if not self.is_closed() and (own := self._transport.get_extra_info("socket")):
            with suppress(OSError):
                own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        protocol = self._protocol
        super().terminate()
        # asyncpg drops it, and a query that is between two round trips then fails on None.
        self._protocol = protocol

    def _cancel_current_command(self, *waiters: object) -> None:
        if self.may_cancel:
            cast(Any, super())._cancel_current_command(*waiters)
        else:
            self._loop.call_soon(self.terminate)

    def _process_log_message(self, fields: dict[str, str], _: object) -> None:
        """Someone else cancelled the wait, so the commit's outcome counts as unknown."""
        if fields.get("R") == "SyncRepWaitForLSN":
            self.terminate()


async def connect(url: str) -> Connection:
    connection = await _open(url)
    try:
        await connection.execute(_SESSION, timeout=CONNECT_SECONDS)
    except BaseException:
        connection.terminate()
        raise
    return connection


async def first_to_connect(
    urls: Sequence[str], open: Callable[[str], Awaitable[Connection]]
) -> tuple[str, Connection]:
    """Tries all the hosts at once, so that one which is silent holds up no other."""
    tries = {asyncio.ensure_future(open(url)): url for url in urls}
    chosen, failures = None, []
    try:
        for next_to_end in asyncio.as_completed(tries):
            try:
                chosen = await next_to_end
                break
            except FAILURES as failure:
                failures.append(failure)
    finally:
        for each in tries:
            each.cancel()
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Connection) and outcome is not chosen:
                outcome.terminate()
    if not chosen:
        raise min(failures, key=_may_pass)
    return urls[outcomes.index(chosen)], chosen


async def require_own_sessions(urls: Sequence[str]) -> None:
    """Refuses a pooler that lends a backend for less than a whole connection.

    Settings, prepared statements and a lock all last for a session. A pooler gives itself away by
    announcing a process id that is not the backend's. One that shares backends then either moves a
    connection to another backend, or gives two open connections the same one.
    """
    async with AsyncExitStack() as stack:
        seen: set[int] = set()
        for _ in range(2):
            url, connection = await first_to_connect(urls, _open)
            stack.push_async_callback(connection.close, timeout=CONNECT_SECONDS)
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
            urls = [url]


def refusal(url: str, error: Exception) -> PieceworkError:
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
    lacks_certificate = isinstance(error, FileNotFoundError) and "cert=" in url
    kind = DatabaseAway if _may_pass(error) and not lacks_certificate else TryLater
    if isinstance(error, TimeoutError) or getattr(error, "errno", None):
        cause = getattr(error, "strerror", None) or "timed out"
        return kind(
            f"{server} cannot be reached ({cause}). Start it, or correct PIECEWORK_DATABASE_URL."
        )
    return kind(f"{server} did not let the server in ({error}). Check PIECEWORK_DATABASE_URL.")


def _may_pass(error: BaseException) -> bool:
    wrong = (
        ValueError,
        asyncpg.InvalidAuthorizationSpecificationError,
        asyncpg.InvalidCatalogNameError,
        asyncpg.SyntaxOrAccessError,
        asyncpg.DataError,
    )
    cause = error.__cause__ or error
    return not (isinstance(cause, wrong) or _WRONG_LOGIN.search(str(error)))


async def _open(url: str) -> Connection:
    try:
        return await asyncpg.connect(url, timeout=CONNECT_SECONDS, connection_class=Connection)
    except asyncpg.TargetServerAttributeNotMatched:
        raise ConnectionRefusedError("no host is what target_session_attrs asks for") from None
    except asyncpg.PostgresError as refused:
        # No statement was at fault, so any refusal to connect counts as an outage.
        raise ConnectionRefusedError(str(refused)) from refused


async def _backend_of(connection: Connection) -> int:
    """Uses COPY, the only way to read a value that leaves no prepared statement behind."""
    copied = io.BytesIO()
    await connection.copy_from_query(_BACKEND, output=copied, timeout=CONNECT_SECONDS)
    return int(copied.getvalue())
