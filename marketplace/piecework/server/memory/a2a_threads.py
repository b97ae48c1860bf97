"""Finds a caller's earlier tasks by their A2A listing and context, or by their conversation."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Row, exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.tasks import conversations, tasks
from piecework.server.memory.turns import named
from piecework.server.tasks import packing, queries
from piecework.server.tasks.views import task_view
from piecework_adapters.gateways.backend import ThreadQuery, ThreadTask
from piecework_schemas.names import is_id
from piecework_schemas.pages import Page


class StoredThreads:
    def __init__(self, database: Database, caller: Callable[[], Caller]) -> None:
        self._database = database
        self._caller = caller

    async def context_of(self, listing: str, task_id: str) -> str:
        query = select(tasks.c.a2a_context).where(tasks.c.id == task_id, *self._of_listing(listing))
        async with self._database.connection() as connection:
            context: str | None = await connection.scalar(query) if is_id(task_id) else None
        if not context:
            raise queries.no_such_task(task_id)
        return context

    async def page(self, query: ThreadQuery) -> tuple[Page[ThreadTask], int]:
        self._caller().require("read")
        which, window = self._filters(query), PageRequest(query.cursor, query.limit)
        chosen = select(*queries.HEADER, *tasks.c["state", "expired_at", "a2a_context"]).where(
            *which
        )
        async with self._database.connection() as connection:
            rows = await newest_first(connection, chosen, tasks.c.id, window, lambda row: row)
            total = await connection.scalar(select(func.count()).where(*which))
            found = [await _thread_task(connection, row, query) for row in rows.items]
        return Page(found, rows.next), total or 0

    async def remembers(self, conversation: str, turns: int) -> bool:
        caller = self._caller()
        account_id, conversation = caller.account_id, caller.own_name(conversation)
        has_state = exists().where(
            conversations.c.customer_id == account_id,
            conversations.c.name == conversation,
            conversations.c.state.is_not(None),
        )
        had = select(func.count()).where(named(account_id, conversation), has_state)
        async with self._database.connection() as connection:
            return (await connection.scalar(had) or 0) >= turns

    def _of_listing(self, listing: str) -> list[ColumnElement[bool]]:
        return [tasks.c.account_id == self._caller().account_id, tasks.c.a2a_listing == listing]

    def _filters(self, query: ThreadQuery) -> list[ColumnElement[bool]]:
        which = self._of_listing(query.listing)
        if query.context:
            which.append(tasks.c.a2a_context == query.context)
        if query.statuses is not None:
            which.append(tasks.c.status.in_(query.statuses))
        if query.changed_since:
            changed_at = func.coalesce(tasks.c.finished_at, tasks.c.created_at)
            which.append(changed_at >= query.changed_since)
        return which


async def _thread_task(
    connection: AsyncConnection, row: Row[*tuple[Any, ...]], query: ThreadQuery
) -> ThreadTask:
    state, context = packing.unpack(row.state, row.expired_at), row.a2a_context
    if query.with_output:
        return ThreadTask(await queries.view_of(connection, row.id, state), context)
    return ThreadTask(task_view(row, state, {}), context)
