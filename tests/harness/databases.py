"""One database for test after test. Making a new one, with cold caches, is most of a quick test."""

from contextlib import AsyncExitStack, suppress

import asyncpg
from sqlalchemy import Dialect
from sqlalchemy.exc import DBAPIError

from piecework.server.db.database import reachable
from piecework.server.tasks.audit import audit_books
from tests.harness.connections import SpareConnections

KEEP_ROWS = """
    DO $$ DECLARE name text; BEGIN
        CREATE SCHEMA first_rows;
        FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
            EXECUTE format('CREATE TABLE first_rows.%1$I AS TABLE public.%1$I', name);
        END LOOP;
    END $$
"""
END_OTHER_BACKENDS = """
    SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND pid <> ALL($1)
      AND backend_type = 'client backend'
"""
RESTORE_ROWS = """
    DO $$ DECLARE name text; BEGIN
        SET LOCAL session_replication_role = replica;
        FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'first_rows' LOOP
            EXECUTE format('DELETE FROM public.%I', name);
            EXECUTE format(
                'INSERT INTO public.%1$I OVERRIDING SYSTEM VALUE TABLE first_rows.%1$I', name
            );
        END LOOP;
    END $$
"""
SHAPE = """
    SELECT md5(string_agg(part, ',' ORDER BY part)) FROM (
        SELECT concat(oid, relname, relnatts, relchecks) FROM pg_class WHERE oid >= 16384
        UNION ALL SELECT concat(oid, tgenabled) FROM pg_trigger
        UNION ALL SELECT concat(oid, proname) FROM pg_proc WHERE oid >= 16384
        UNION ALL SELECT setconfig::text FROM pg_db_role_setting
    ) AS parts (part)
"""


class SharedStatements(dict):
    """A `compiled_cache` for many engines. Each has its own dialect object, and all are alike."""

    def get(self, key):
        return super().get(_without_dialect(key))

    def __setitem__(self, key, compiled):
        super().__setitem__(_without_dialect(key), compiled)


def _without_dialect(key):
    return tuple(part for part in key if not isinstance(part, Dialect))


class Reused:
    """Between tests it gets its first rows back. One whose shape has changed is dropped instead."""

    def __init__(self, new_database):
        self._new_database = new_database
        self._stack = None
        self.spares = None

    async def take(self):
        if not self._stack:
            self._stack = AsyncExitStack()
            self._url = await self._stack.enter_async_context(self._new_database())
            self._database = await self._stack.enter_async_context(reachable(self._url))
            await self._run(KEEP_ROWS)
            self._shape = await self._run(SHAPE)
            self.spares = SpareConnections(self._url, self._has_first_shape)
            self._stack.callback(self.spares.close)
        return self._url

    async def problems(self):
        """What the audit finds."""
        await self._reconnect()
        return (await audit_books(self._database)).problems

    async def give_back(self):
        await self._reconnect()
        if await self._run(SHAPE) == self._shape:
            await self._run(END_OTHER_BACKENDS, await self.spares.reset())
            await self._run(RESTORE_ROWS)
        else:
            await self.drop()

    async def drop(self):
        stack, self._stack = self._stack, None
        if stack:
            await stack.aclose()

    async def _has_first_shape(self, connection):
        return await connection.fetchval(SHAPE) == self._shape

    async def _reconnect(self):
        """A test may have ended every connection. The pool then drops ours when it is next used."""
        with suppress(DBAPIError, asyncpg.InterfaceError, OSError):
            await self._run("SELECT 1")

    async def _run(self, statement, *arguments):
        async with self._database.transaction() as connection:
            result = await connection.exec_driver_sql(statement, [arguments])
            return result.scalar() if result.returns_rows else None
