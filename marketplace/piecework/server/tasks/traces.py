"""Attempts as each party may see them: a customer those they ordered, a seller their own."""

from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Row, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.store.paging import Window, newest_first
from piecework.server.store.tables.market import accounts, listings, versions
from piecework.server.store.tables.tasks import attempts, tasks
from piecework.server.tasks import records
from piecework.server.tasks.state import Fields
from piecework_routing.reasons import verdicts
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.traces import AttemptRecord, AttemptSummary, Routing, Trace

_UNDOS = ("undone", "undo_failed")

_SUMMARIES = select(
    *(column for column in attempts.c if column.name not in ("input", "output")),
    tasks.c.trace_id,
    tasks.c.hired_by,
    versions.c.version,
    (accounts.c.name + "/" + listings.c.name).label("agent"),
).select_from(
    attempts.join(tasks, tasks.c.id == attempts.c.task_id).join(
        versions.join(listings).join(accounts), versions.c.id == attempts.c.version_id
    )
)


async def trace(connection: AsyncConnection, caller: Caller, trace_id: str) -> Trace:
    caller.require("read")
    query = _SUMMARIES.add_columns(attempts.c.input, attempts.c.output)
    query = query.where(records.in_trace(trace_id))
    if not caller.operator:
        me = caller.account_id
        query = query.where(or_(tasks.c.account_id == me, attempts.c.seller_id == me))
    in_order = query.order_by(attempts.c.started_at, attempts.c.id).limit(limits.ATTEMPTS_PER_TRACE)
    rows = (await connection.execute(in_order)).all()
    if not rows and not await connection.scalar(
        select(tasks.c.id).where(records.visible(caller, trace_id))
    ):
        raise NotFound(f"This account has no part in a trace {quoted(trace_id)}.")
    return Trace(trace_id, [_record(row, caller) for row in rows])


async def sold(connection: AsyncConnection, caller: Caller, window: Window) -> Page[AttemptSummary]:
    caller.require("read")
    mine = _SUMMARIES.where(attempts.c.seller_id == caller.account_id)
    return await newest_first(connection, mine, attempts.c.id, window, _summary)


async def sold_among(
    connection: AsyncConnection, caller: Caller, ids: list[str]
) -> list[AttemptSummary]:
    """Those of these attempts that the account's agents made, the newest first."""
    mine = _SUMMARIES.where(attempts.c.seller_id == caller.account_id, attempts.c.id.in_(ids))
    return [_summary(row) for row in await connection.execute(mine.order_by(attempts.c.id.desc()))]


async def routing(connection: AsyncConnection, caller: Caller, task_id: str) -> Page[Routing]:
    caller.require("read")
    state = await records.state_of(connection, caller, task_id)
    plans = [step.plan for step in state.steps if step.item is None]
    return Page([Routing(plan.name, verdicts(plan.ranking)) for plan in plans if plan.ranking])


def _summary(row: Row[*tuple[Any, ...]]) -> AttemptSummary:
    return AttemptSummary(
        id=row.id,
        trace_id=row.trace_id,
        task_id=row.task_id,
        step_id=row.step_id,
        capability=row.capability_id,
        agent=row.agent,
        version=row.version,
        outcome=row.outcome,
        diagnosis=row.diagnosis,
        seconds=row.elapsed_ms / 1000,
        tool_calls=row.tool_calls,
        charged=Money(row.charged),
        started_at=row.started_at,
    )


def _record(row: Row[*tuple[Any, ...]], caller: Caller) -> AttemptRecord:
    sees_all = caller.operator or row.seller_id == caller.account_id
    # An undo may have been given output that was never paid for.
    has_input = row.input and (sees_all or row.outcome not in _UNDOS)
    record = AttemptRecord(
        **asdict(_summary(row)),
        hired_by=row.hired_by,
        erased=row.input is None,
        input=wire.load(row.input, Fields) if has_input else {},
        output=_readable(row.output) if sees_all or row.outcome == "verified" else None,
    )
    record.diagnosis = record.diagnosis if sees_all else None
    return record


def _readable(answer: bytes | None) -> Any:
    """An agent's answer as JSON where it is fit to pass on as such, and otherwise as text."""
    if answer is None:
        return None
    try:
        value = msgspec.json.decode(answer)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return answer.decode(errors="replace")
    return answer.decode(errors="replace") if wire.is_too_deep(value) else value
