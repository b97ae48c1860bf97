"""What a door must know of a task later, kept in the task's idempotency key.

That key is indexed, and is committed with the task and its hold, so nothing else need be stored.
"""

from typing import Any

from sqlalchemy import ColumnElement, Row, exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.tasks import conversations, tasks
from piecework.server.http.request import ApiRequest
from piecework.server.memory.turns import named
from piecework.server.tasks import queries
from piecework.server.tasks.state import TaskState
from piecework.server.tasks.views import task_view
from piecework_adapters.gateways.backend import ThreadQuery, ThreadTask
from piecework_schemas import wire
from piecework_schemas.names import is_id
from piecework_schemas.pages import Page

_KEY = tasks.c.idempotency_key
_HEADING = (tasks.c.id, tasks.c.trace_id, tasks.c.created_at)


class StoredThreads:
    def __init__(self, call: ApiRequest) -> None:
        self._call = call
        self._database = call.market.database

    def key(self, listing: str, context: str, digest: str) -> str:
        return f"{_prefix(listing)}{context}\n{digest}"

    async def context_of(self, listing: str, task_id: str) -> str:
        query = select(_KEY).where(tasks.c.id == task_id, *self._of_listing(listing))
        async with self._database.connection() as connection:
            key = await connection.scalar(query) if is_id(task_id) else None
        if not key:
            raise queries.no_such_task(task_id)
        return _context_in(key)

    async def page(self, query: ThreadQuery) -> tuple[Page[ThreadTask], int]:
        self._call.caller.require("read")
        which, window = self._filters(query), PageRequest(query.cursor, query.limit)
        chosen = select(*_HEADING, tasks.c.state, _KEY).where(*which)
        async with self._database.connection() as connection:
            rows = await newest_first(connection, chosen, tasks.c.id, window, lambda row: row)
            total = await connection.scalar(select(func.count()).where(*which))
            found = [await _threaded(connection, row, query) for row in rows.items]
        return Page(found, rows.next), total or 0

    async def remembers(self, conversation: str, turns: int) -> bool:
        account_id = self._call.caller.account_id
        has_state = exists().where(
            conversations.c.customer_id == account_id,
            conversations.c.name == conversation,
            conversations.c.state.is_not(None),
        )
        had = select(func.count()).where(named(account_id, conversation), has_state)
        async with self._database.connection() as connection:
            return (await connection.scalar(had) or 0) >= turns

    def _of_listing(self, listing: str, context: str | None = None) -> list[ColumnElement[bool]]:
        prefix = self.key(listing, context, "") if context else _prefix(listing)
        mine = tasks.c.account_id == self._call.caller.account_id
        return [mine, func.starts_with(_KEY, prefix)]

    def _filters(self, query: ThreadQuery) -> list[ColumnElement[bool]]:
        which = self._of_listing(query.listing, query.context)
        if query.statuses is not None:
            which.append(tasks.c.status.in_(query.statuses))
        if query.changed_since:
            changed_at = func.coalesce(tasks.c.finished_at, tasks.c.created_at)
            which.append(changed_at >= query.changed_since)
        return which


def _prefix(listing: str) -> str:
    """Neither a listing's name nor a context has a line break."""
    return f"a2a\n{listing}\n"


def _context_in(key: str) -> str:
    return key.split("\n")[2]


async def _threaded(
    connection: AsyncConnection, row: Row[*tuple[Any, ...]], query: ThreadQuery
) -> ThreadTask:
    state, context = wire.load(row.state, TaskState), _context_in(row.idempotency_key)
    if query.with_output:
        return ThreadTask(await queries.view_of(connection, row.id, state), context)
    return ThreadTask(task_view(row, state, {}), context)
