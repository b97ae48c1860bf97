"""Connections to PostgreSQL that pass from one test's servers to the next test's.

A new backend must fill its caches and prepare each statement, which costs more than running them.
While a test runs, closing a connection really closes it. Only the shutdown afterwards keeps them.
"""

import asyncio
from contextlib import contextmanager

import asyncpg
from sqlalchemy.util.concurrency import in_greenlet

from piecework.server.db import connections, urls

_CACHED_STATEMENTS = 500
#: Plans go too, so that none made for one test's rows is used for another's.
_RESET = f"""
    RESET ALL; DISCARD PLANS; DISCARD TEMP; SELECT pg_advisory_unlock_all(); {connections._SESSION}
"""
_RESET_SECONDS = 5


class _Reusable(connections.Connection):
    """It remembers its prepared statements, which SQLAlchemy would forget with its engine."""

    async def prepare(self, query, **options):
        return await self._prepare(query, use_cache=True, **options)

    async def set_type_codec(self, name, **options):
        """Setting one again would empty the statement cache."""
        if name not in self.codecs:
            await super().set_type_codec(name, **options)
            self.codecs.add(name)

    async def close(self, **options):
        if not self.spares.keep(self):
            await super().close(**options)

    def terminate(self):
        if not self.spares.keep(self):
            super().terminate()

    def is_idle(self):
        return not (self.is_closed() or self.is_in_transaction() or self._protocol._is_cancelling())


class SpareConnections:
    """Those of one database. `is_unchanged` says whether their statements and settings hold."""

    def __init__(self, url, is_unchanged):
        self._urls = urls.for_asyncpg(url)
        self._is_unchanged = is_unchanged
        self._loop = asyncio.get_running_loop()
        self._spares = []
        self._is_keeping = False
        self._checked = None

    def connect(self, database):
        """Replaces `Database.connect`. The pool calls it in a greenlet, and sets its own codecs."""
        if database.primary._urls != self._urls or asyncio.get_running_loop() is not self._loop:
            return database.primary.connect()
        return self._lend(database.primary, is_pooled=in_greenlet())

    @contextmanager
    def keeping(self):
        self._is_keeping = True
        try:
            yield
        finally:
            self._is_keeping = False

    def keep(self, connection):
        is_kept = self._is_keeping and connection.is_idle()
        if is_kept and connection not in self._spares:
            self._spares.append(connection)
        return is_kept

    async def reset(self):
        """Makes each session as good as new, and returns the ids of their backends."""
        self._spares = [each for each in self._spares if await _answers(each, _RESET)]
        return [each.get_server_pid() for each in self._spares]

    def close(self):
        while self._spares:
            self._spares.pop().terminate()

    async def _lend(self, primary, is_pooled):
        if spare := await self._spare_for(primary, is_pooled):
            primary._open.add(spare)
            return spare
        connection = await primary.connect()
        connection.__class__ = _Reusable
        connection.spares, connection.is_pooled, connection.codecs = self, is_pooled, set()
        connection._stmt_cache.set_max_size(_CACHED_STATEMENTS)
        connection._stmt_cache.set_max_lifetime(0)  # Or each has a timer on the loop.
        return connection

    async def _spare_for(self, primary, is_pooled):
        if self._is_keeping or primary.outage:
            return None
        if not (spare := next((s for s in self._spares if s.is_pooled == is_pooled), None)):
            return None
        self._spares.remove(spare)
        if await _answers(spare, "SELECT") and (
            primary is self._checked or await self._is_unchanged(spare)
        ):
            self._checked = primary
            return spare
        spare.terminate()
        self.close()
        return None


async def _answers(connection, statement):
    """A test may have ended its backend."""
    try:
        await connection.execute(statement, timeout=_RESET_SECONDS)
    except (*connections.FAILURES, asyncpg.InternalClientError):
        connection.terminate()
    return not connection.is_closed()
