"""Traces: stored attempts. A customer sees those they ordered, and a seller those they made."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Row, case, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.admission.tickets import reserve_result_memory
from piecework.server.db.database import Database, if_small, size_of
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import accounts, listings, versions
from piecework.server.db.tables.tasks import full_attempts, tasks
from piecework.server.pacing import LARGE_BYTES, decoded, json_pieces, json_start, pace
from piecework.server.tasks import queries
from piecework.server.tasks.shared_values import CACHED_BYTES, Origin, RawFields, StoredValues
from piecework.server.tasks.state import Fields
from piecework_metering.refunds import refunds
from piecework_routing.ranking.explanations import verdicts
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import is_id
from piecework_schemas.pages import Page
from piecework_schemas.traces import AttemptLog, AttemptRecord, AttemptSummary, Routing

_UNDOS = ("undone", "undo_failed")
_DOCUMENTS = (full_attempts.c.input, full_attempts.c.output)
_NOT_SUMMARIZED = ("input", "input_origins", "output", "log", "uuid")
#: Inputs and outputs up to this size are fetched with the list of a trace's attempts.
_LISTED_BYTES = 2 * limits.KIB
#: A character may take four bytes.
_SHOWN_BYTES = 4 * limits.SHOWN_CHARS_PER_VALUE

_Row = Row[*tuple[Any, ...]]

_REFUNDS = select(func.sum(refunds.c.amount)).where(refunds.c.charge_id == full_attempts.c.step_id)
_SUMMARIES = select(
    *(column for column in full_attempts.c if column.name not in _NOT_SUMMARIZED),
    case((full_attempts.c.charged > 0, _REFUNDS.scalar_subquery())).label("refunded"),
    tasks.c.trace_id,
    tasks.c.hired_by,
    versions.c.version,
    (accounts.c.name + "/" + listings.c.name).label("agent"),
).select_from(
    full_attempts.join(tasks, tasks.c.id == full_attempts.c.task_id).join(
        versions.join(listings).join(accounts), versions.c.id == full_attempts.c.version_id
    )
)


class Traces:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def json(self, caller: Caller, trace_id: str) -> AsyncIterator[bytes]:
        """A `Trace` in pieces. Only one attempt's input and output are in memory at a time."""
        rows, values = await self._in_trace(caller, trace_id), StoredValues(self._database)
        if any(row.input_origins or _has_large_document(row) for row in rows):
            await reserve_result_memory(caller.account_id, CACHED_BYTES)
        yield b'{"id":' + wire.encode(trace_id) + b',"attempts":['
        for index, row in enumerate(rows):
            yield b"," if index else b""
            for piece in json_pieces(asdict(await self._record(values, row, caller))):
                yield piece
        yield b"]}"

    async def attempt(self, caller: Caller, trace_id: str, attempt_id: str) -> AttemptRecord | None:
        """One attempt for a web page. A long value is cut to the start of its text or JSON."""
        for row in await self._in_trace(caller, trace_id):
            if row.id == attempt_id:
                record = await self._record(StoredValues(self._database), row, caller)
                record.input = {
                    name: await _start_of(value) for name, value in record.input.items()
                }
                record.output = await _start_of(record.output)
                return record
        return None

    async def sold(self, caller: Caller, window: PageRequest) -> Page[AttemptSummary]:
        caller.require("read")
        mine = _SUMMARIES.where(_sold_by(caller))
        async with self._database.connection() as connection:
            return await newest_first(connection, mine, full_attempts.c.uuid, window, _summary)

    async def log(self, caller: Caller, attempt_id: str) -> AttemptLog:
        """Not even the operator sees another account's log."""
        caller.require("read")
        mine = _sold_by(caller) & (full_attempts.c.uuid == attempt_id)
        async with self._database.connection() as connection:
            query = select(full_attempts.c.log).where(mine)
            row = (await connection.execute(query)).first() if is_id(attempt_id) else None
        if not row:
            raise NotFound(f"This account's agents have finished no attempt {quoted(attempt_id)}.")
        return AttemptLog(attempt_id, row.log or "")

    async def routing(self, caller: Caller, task_id: str) -> Page[Routing]:
        caller.require("read")
        async with self._database.connection() as connection:
            state = await queries.state_of(connection, caller, task_id)
        plans = [step.plan for step in state.steps if step.item is None]
        return Page([Routing(plan.name, verdicts(plan.ranking)) for plan in plans if plan.ranking])

    async def _in_trace(self, caller: Caller, trace_id: str) -> Sequence[_Row]:
        caller.require("read")
        small = (if_small(column, _LISTED_BYTES) for column in _DOCUMENTS)
        query = _SUMMARIES.add_columns(
            *small, *map(size_of, _DOCUMENTS), full_attempts.c.input_origins
        )
        query = query.where(queries.in_trace(trace_id))
        if not caller.operator:
            me = caller.account_id
            query = query.where(or_(tasks.c.account_id == me, full_attempts.c.seller_id == me))
        in_order = query.order_by(full_attempts.c.started_at, full_attempts.c.id).limit(
            limits.ATTEMPTS_PER_TRACE
        )
        async with self._database.connection() as connection:
            rows = (await connection.execute(in_order)).all()
            if not rows and not await connection.scalar(
                select(tasks.c.id).where(queries.visible(caller, trace_id))
            ):
                raise NotFound(f"This account has no part in a trace {quoted(trace_id)}.")
        return rows

    async def _record(self, values: StoredValues, row: _Row, caller: Caller) -> AttemptRecord:
        """Its values stay encoded, where that is safe."""
        sees_all = caller.operator or row.seller_id == caller.account_id
        input, output = await self._documents(row)
        record = AttemptRecord(
            **asdict(_summary(row)),
            hired_by=row.hired_by,
            erased=input is None,
            input={},
            output=None,
        )
        # An undo may have been given output that was never paid for.
        if input and (sees_all or row.outcome not in _UNDOS):
            record.input = await _whole_input(values, row, input)
        if output and row.outcome == "verified":
            record.output = Raw(output)
        elif output and sees_all and len(output) > LARGE_BYTES:
            record.output = await asyncio.to_thread(_readable, output)
        elif sees_all:
            record.output = _readable(output)
        record.diagnosis = record.diagnosis if sees_all else None
        return record

    async def _documents(self, row: _Row) -> tuple[bytes | None, bytes | None]:
        if _has_large_document(row):
            query = select(*_DOCUMENTS).where(
                full_attempts.c.task_id == row.task_id, full_attempts.c.id == row.id
            )
            async with self._database.connection() as connection:
                row = (await connection.execute(query)).one()
        await pace()
        return row.input, row.output


async def sold_among(
    connection: AsyncConnection, caller: Caller, ids: list[str]
) -> list[AttemptSummary]:
    """Those of these attempts that the account's agents made, the newest first."""
    if not ids:
        return []
    mine = _SUMMARIES.where(
        _sold_by(caller), full_attempts.c.uuid.in_([func.uuid_of(id) for id in ids])
    )
    return [
        _summary(row)
        for row in await connection.execute(mine.order_by(full_attempts.c.uuid.desc()))
    ]


def _sold_by(caller: Caller) -> ColumnElement[bool]:
    return full_attempts.c.seller_number == func.number_of(caller.account_id)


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
        refunded=Money(row.refunded or 0),
        started_at=row.started_at,
    )


def _has_large_document(row: _Row) -> bool:
    return bool(max(row.input_bytes, row.output_bytes) > _LISTED_BYTES)


async def _whole_input(values: StoredValues, row: _Row, stored: bytes) -> Fields:
    input: Fields = wire.load(stored, RawFields)
    origins = (row.input_origins or "{}").encode()
    for name, origin in wire.load(origins, dict[str, Origin]).items():
        input[name] = await values.at(row.task_id, origin)
    return input


async def _start_of(value: object) -> Any:
    if len(start := json_start(value, _SHOWN_BYTES)) <= _SHOWN_BYTES:
        return msgspec.json.decode(start)
    if start.startswith(b'"'):
        return str(await decoded(value))[:_SHOWN_BYTES]
    return start.decode(errors="ignore")


def _readable(answer: bytes | None) -> Any:
    """An agent's answer as JSON if it is valid and not too deep, and otherwise as text."""
    if answer is None:
        return None
    try:
        value = msgspec.json.decode(answer)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return answer.decode(errors="replace")
    return answer.decode(errors="replace") if wire.is_too_deep(value) else value
