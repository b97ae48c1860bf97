"""Queries over stored tasks. `visible` restricts them to what the caller may see."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.db.database import Database, among, if_small, size_of
from piecework.server.db.tables.operations import ratings
from piecework.server.db.tables.tasks import full_attempts, tasks
from piecework.server.pacing import LARGE_BYTES, pace
from piecework.server.tasks import packing
from piecework.server.tasks.shared_values import RawFields
from piecework.server.tasks.state import PAID, Fields, TaskState
from piecework.server.tasks.views import TaskHeader, paid_for, task_view
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.tasks import Task

#: The columns of a `TaskHeader`.
HEADER = tasks.c["id", "trace_id", "metadata", "created_at"]
IS_RESULT = and_(full_attempts.c.outcome == "verified", full_attempts.c.output.is_not(None))
# A join could be planned as a scan of every task, so this uses a subquery.
_CHANGED = text("""
    SELECT id
    FROM unnest(CAST(:ids AS text[]), CAST(:revisions AS integer[])) AS seen (id, revision)
    WHERE revision IS DISTINCT FROM (SELECT revision FROM tasks WHERE tasks.id = seen.id)
""")


def _shared_with(caller: Caller) -> dict[str, str]:
    """The columns in which a task must match a caller who is to see it.

    The operator sees every task. An account sees its own, and an app those that it ordered.
    """
    if caller.app:
        return {"account_id": caller.account_id, "key_id": caller.key_id}
    return {} if caller.operator else {"account_id": caller.account_id}


def visible(caller: Caller, task_id: str) -> ColumnElement[bool]:
    mine = (tasks.c[name] == value for name, value in _shared_with(caller).items())
    return and_(tasks.c.id == task_id, *mine)


def is_visible(caller: Caller, row: Row[*tuple[Any, ...]]) -> bool:
    return all(getattr(row, name) == value for name, value in _shared_with(caller).items())


def in_trace(trace_id: str) -> ColumnElement[bool]:
    """A task and all tasks hired under it."""
    return (tasks.c.id == trace_id) | (tasks.c.root_id == trace_id)


def in_traces(trace_ids: Collection[str]) -> ColumnElement[bool]:
    return among(tasks.c.id, trace_ids) | among(tasks.c.root_id, trace_ids)


def has_key(account_id: str, key: str | ColumnElement[str]) -> ColumnElement[bool]:
    """The account's task with this idempotency key. The condition matches its index."""
    stored = func.key_digest(tasks.c.account_id, tasks.c.idempotency_key)
    return (stored == func.key_digest(account_id, key)) & tasks.c.idempotency_key.is_not(None)


def no_such_task(task_id: str) -> NotFound:
    return NotFound(f"This account has no task {quoted(task_id)}.")


async def state_of(connection: AsyncConnection, caller: Caller, task_id: str) -> TaskState:
    query = select(*tasks.c["state", "expired_at"]).where(visible(caller, task_id))
    if not (row := (await connection.execute(query)).first()):
        raise no_such_task(task_id)
    if len(row.state) > packing.LARGE_PACKED_BYTES:
        await pace()
    return packing.unpack(row.state, row.expired_at)


async def changed_since(
    connection: AsyncConnection, seen: Collection[tuple[str, int]]
) -> list[str]:
    """Given pairs of task id and revision, the ids of the tasks whose revision has changed."""
    ids, revisions = zip(*seen, strict=True)
    return list(await connection.scalars(_CHANGED, {"ids": ids, "revisions": revisions}))


async def view_of(
    connection: AsyncConnection, task_id: str, state: TaskState, header: TaskHeader | None = None
) -> Task:
    """If the results together exceed `RESULT_BYTES`, the large ones stay `msgspec.Raw`."""
    outputs: dict[str, Fields] = {}
    if any(step.shown.status in PAID for step in state.steps):
        outputs = (await outputs_of(connection, [task_id], limits.RESULT_BYTES))[task_id]
    header = (
        header or (await connection.execute(select(*HEADER).where(tasks.c.id == task_id))).one()
    )
    return task_view(header, state, paid_for(state, outputs))


async def output_bytes(connection: AsyncConnection, task_id: str) -> int:
    total = select(func.sum(size_of(full_attempts.c.output)))
    return await connection.scalar(total.where(full_attempts.c.task_id == task_id, IS_RESULT)) or 0


async def outputs_of(
    connection: AsyncConnection, task_ids: Collection[str], most_decoded_bytes: float = math.inf
) -> defaultdict[str, dict[str, Fields]]:
    """The verified results, by task id and step id. Large ones are read one at a time."""
    documents = if_small(full_attempts.c.output, LARGE_BYTES), size_of(full_attempts.c.output)
    query = select(*full_attempts.c["task_id", "id", "step_id"], *documents)
    rows = (
        await connection.execute(query.where(full_attempts.c.task_id.in_(task_ids), IS_RESULT))
    ).all()
    is_too_much = len(rows) > 1 and sum(row.output_bytes for row in rows) > most_decoded_bytes
    outputs: defaultdict[str, dict[str, Fields]] = defaultdict(dict)
    for row in rows:
        if row.output:
            outputs[row.task_id][row.step_id] = wire.load(row.output, Fields)
        elif large := await connection.scalar(
            select(full_attempts.c.output).where(
                full_attempts.c.task_id == row.task_id, full_attempts.c.id == row.id
            )
        ):
            await pace()
            outputs[row.task_id][row.step_id] = wire.load(
                large, RawFields if is_too_much else Fields
            )
    return outputs


async def result_of(connection: AsyncConnection, task_id: str, attempt_id: str) -> Fields:
    """One attempt's verified result. It is empty once the task has been erased."""
    attempt = (full_attempts.c.task_id == task_id) & (full_attempts.c.id == attempt_id)
    output = await connection.scalar(select(full_attempts.c.output).where(attempt, IS_RESULT))
    await pace()
    return wire.load(output or b"{}", Fields)


async def under_key(
    connection: AsyncConnection, account_id: str, idempotency_key: str
) -> Row[Any, Any] | None:
    """The id and the request digest of the task that has this idempotency key."""
    query = select(tasks.c.id, tasks.c.request_digest).where(has_key(account_id, idempotency_key))
    return (await connection.execute(query)).first()


class TaskReader:
    """The reads that routes and pages make. Each opens its own connection."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def state(self, caller: Caller, task_id: str) -> TaskState:
        async with self._database.connection() as connection:
            return await state_of(connection, caller, task_id)

    async def outputs(self, task_ids: Collection[str]) -> defaultdict[str, dict[str, Fields]]:
        """Like `outputs_of`. The ids must come from a query that was scoped to the caller."""
        async with self._database.connection() as connection:
            return await outputs_of(connection, task_ids)

    async def stars(self, caller: Caller, task_id: str) -> int | None:
        caller.require("read", "buy")
        rated = select(ratings.c.stars).where(ratings.c.task_id == tasks.c.id)
        async with self._database.connection() as connection:
            stars: int | None = await connection.scalar(rated.where(visible(caller, task_id)))
        return stars

    async def has_idempotency_key(self, account_id: str, key: str) -> bool:
        async with self._database.connection() as connection:
            return await under_key(connection, account_id, key) is not None
