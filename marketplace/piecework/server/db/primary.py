"""Failover: finding the primary among a URL's hosts, probing it, and leaving it when it fails.

A machine that is gone, frozen or cut off closes no connection, so each process keeps probing.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from weakref import WeakSet

import asyncpg

from piecework.server.db import connections
from piecework.server.db.connections import Connection

log = logging.getLogger(__name__)

_PROBE_SECONDS = 1
#: Beats are counted rather than timed, so that a process which stalls does not blame PostgreSQL.
_BEAT_SECONDS, _SILENT_BEATS = 0.25, 20
_GRACE_SECONDS = 1
_STATUS = """
    SELECT pg_postmaster_start_time(), current_setting('transaction_read_only')::bool,
           current_setting('synchronous_standby_names') <> ''
"""
#: It writes to the WAL and to no table, so its commit waits until the replica has all before it.
_BARRIER = "SELECT pg_logical_emit_message(true, 'piecework', '')"
_FAILURES = (*connections.FAILURES, asyncpg.InternalClientError)


class _Unusable(ConnectionError):
    """The host cannot serve as the primary, so no connection to it is worth keeping."""


class Primary:
    """Opens connections. While it is watched, they all go to the one host that takes commits."""

    def __init__(self, urls: Sequence[str]) -> None:
        #: Why the primary cannot be used now, if it cannot.
        self.outage: str | None = None
        self._urls = urls
        self._url: str | None = None
        self._awaits_replica = True
        self._started_at: datetime | None = None
        self._is_back = asyncio.Event()
        self._open = WeakSet[Connection]()

    async def connect(self) -> Connection:
        if not self._url:
            return await self.connect_unwatched()
        if self.outage:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_back.wait(), _GRACE_SECONDS)
        if self.outage:
            raise ConnectionRefusedError(self.outage)
        self._open.add(connection := await self._connect_to(self._url))
        return connection

    async def connect_unwatched(self) -> Connection:
        """Any thread may call this. Nothing closes the connection if its host falls silent."""
        urls = [self._url] if self._url else self._urls
        return (await connections.first_to_connect(urls, connections.connect))[1]

    @asynccontextmanager
    async def watched(self, *, lets_replica_lag: bool = False) -> AsyncIterator[None]:
        """Raises if there is no primary now. A migration lets the replica lag, as it may be big."""
        self._awaits_replica = True
        probe = await self._find(self._connect_to)
        self._awaits_replica = not lets_replica_lag
        watching = asyncio.create_task(self._watch(probe))
        try:
            yield
        finally:
            watching.cancel()
            await asyncio.wait([watching])
            probe.terminate()

    async def _watch(self, probe: Connection) -> None:
        try:
            while True:
                await asyncio.sleep(_PROBE_SECONDS)
                try:
                    await self._confirm(probe)
                except _FAILURES as failure:
                    if isinstance(failure, _Unusable):
                        self._note_outage(failure)
                    await _close(probe)
                    probe = await self._find(self._keep_trying)
        finally:
            await _close(probe)

    async def _keep_trying(self, url: str) -> Connection:
        while True:
            try:
                return await self._connect_to(url)
            except _FAILURES as failure:
                if url == self._url:
                    self._note_outage(failure)
            await asyncio.sleep(_BEAT_SECONDS)

    async def _find(self, open: Callable[[str], Awaitable[Connection]]) -> Connection:
        url, probe = await connections.first_to_connect(self._urls, open)
        if (url, probe.server_started_at) != (self._url, self._started_at):
            self._drop_connections()
        if self.outage:
            log.info("PostgreSQL is back")
        self._url, self._started_at, self.outage = url, probe.server_started_at, None
        self._is_back.set()
        return probe

    def _note_outage(self, failure: Exception) -> None:
        """A host that only refuses new connections still serves those that it has."""
        if isinstance(failure, _Unusable | TimeoutError):
            self._drop_connections()
        cause = str(failure) or "timed out"
        if not self.outage:
            log.warning("PostgreSQL is away (%s), so the server looks for the primary", cause)
        self.outage = cause
        self._is_back.clear()

    def _drop_connections(self) -> None:
        for connection in list(self._open):
            connection.terminate()

    async def _connect_to(self, url: str) -> Connection:
        """A primary that has restarted shows commits that never reached its replica.

        So nothing is read until the replica has caught up. That also keeps the server off a former
        primary that comes back writable, since no replica follows it.
        """
        connection = await connections.connect(url)
        try:
            await self._confirm(connection)
        except BaseException:
            await _close(connection)
            raise
        return connection

    async def _confirm(self, connection: Connection) -> None:
        # A barrier that is not cancelled keeps its backend until the replica returns.
        connection.may_cancel = True
        status = await _answer(connection, _STATUS, "it does not answer")
        connection.server_started_at, is_read_only, has_replica = status
        if is_read_only:
            raise _Unusable("it is read-only")
        if has_replica and self._awaits_replica:
            await _answer(connection, _BARRIER, "its synchronous replica does not answer")
        connection.may_cancel = False


async def _answer(connection: Connection, statement: str, if_silent: str) -> asyncpg.Record:
    asking = asyncio.ensure_future(connection.fetch(statement))
    try:
        for _ in range(_SILENT_BEATS):
            if (await asyncio.wait([asking], timeout=_BEAT_SECONDS))[0]:
                return asking.result()[0]
    finally:
        asking.cancel()
        await asyncio.gather(asking, return_exceptions=True)
    raise _Unusable(if_silent)


async def _close(connection: Connection) -> None:
    """Gives a cancellation the time to reach PostgreSQL."""
    with suppress(*_FAILURES):
        await connection.close(timeout=_GRACE_SECONDS)
