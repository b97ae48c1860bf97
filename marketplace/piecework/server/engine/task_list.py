"""The task list, with its filters and its search.

Dates, labels, conversations and most statuses have an index. The other filters have none, since it
would cost every paid call a write. For those the tasks are scanned a window at a time, and a
request that runs out of time returns what it has found, with a cursor at the place it reached.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import aclosing, nullcontext, suppress
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import fields
from sqlalchemy import ColumnElement, Row, Select, and_, exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import HeavyJobs
from piecework.server.clock import loop_seconds
from piecework.server.db.database import PLAN_BY_INDEX, Database, if_small
from piecework.server.db.pagination import PageRequest, bad_cursor, cursor_at, key_in
from piecework.server.db.tables.market import accounts, listings, versions
from piecework.server.db.tables.tasks import IS_UNSUCCESSFUL, attempts, task_labels, tasks
from piecework.server.memory import turns
from piecework.server.pacing import LARGE_BYTES, pace
from piecework.server.tasks import packing
from piecework.server.tasks.queries import no_such_task
from piecework.server.tasks.state import Order, TaskState
from piecework_metering.statements.periods import start_of
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.labels import LABEL_PREFIX
from piecework_schemas.names import first_id_at, is_id
from piecework_schemas.pages import Page
from piecework_schemas.tasks import FINISHED, Step, TaskFilter, TaskStatus, TaskSummary

_Row = Row[*tuple[Any, ...]]
_Query = Select[*tuple[Any, ...]]

#: How many tasks one statement may pass over, and how many it may return.
_WINDOW_TASKS = 20_000
_ROWS_AT_ONCE = 500
_PERIOD = func.period_of(tasks.c.id)
_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_YEARS = range(2000, 3000)


def filter_in(pairs: Iterable[tuple[str, str]]) -> TaskFilter:
    """Reads a query string. A filter that is empty is left out, but a label's value may be."""
    query: dict[str, str] = {}
    for name, value in pairs:
        if query.setdefault(name, value) != value:
            raise InvalidRequest(f"{quoted(name)} is given twice, with different values.")
    labels = {
        name.removeprefix(LABEL_PREFIX): value
        for name, value in query.items()
        if name.startswith(LABEL_PREFIX)
    }
    given: dict[str, object] = {
        part.encode_name: text
        for part in fields(TaskFilter)
        if (text := query.get(part.encode_name))
    }
    if statuses := query.get("status"):
        given["status"] = statuses.split(",")
    return wire.convert(given | {"metadata": labels}, TaskFilter)


class TaskList:
    def __init__(self, database: Database, heavy_jobs: HeavyJobs) -> None:
        self._database = database
        self._heavy_jobs = heavy_jobs

    async def page(
        self,
        caller: Caller,
        window: PageRequest,
        asked: TaskFilter | None = None,
        *,
        folds_turns: bool = False,
        turns_of: str | None = None,
    ) -> Page[TaskSummary]:
        """With `folds_turns`, a conversation is shown by its newest turn that matches.

        `turns_of` is a task's id, and selects the turns of its conversation.
        """
        caller.require("read")
        search = _Search(caller, asked or TaskFilter(), folds_turns, turns_of)
        before = key_in(window.cursor) if window.cursor else None
        if before and not is_id(before):
            raise bad_cursor()
        turn = self._heavy_jobs.turn(caller.account_id) if search.is_scan else nullcontext()
        async with turn, self._database.transaction() as connection:
            await connection.execute(PLAN_BY_INDEX)
            async with aclosing(search.run(connection, before, window.limit)) as progress:
                return await _page_of(progress, window.limit)


class _Reached(Struct, frozen=True):
    """How far a search has come, and the task there if it matches."""

    task_id: str
    match: TaskSummary | None = None


async def _page_of(progress: AsyncIterator[_Reached], limit: int) -> Page[TaskSummary]:
    give_up_at = loop_seconds() + limits.TASK_SEARCH_SECONDS
    found: list[TaskSummary] = []
    last_id = ""
    async for reached in progress:
        if reached.match and len(found) == limit:
            return Page(found, cursor_at(last_id))
        if reached.match:
            found.append(reached.match)
        last_id = reached.task_id
        if not reached.match and loop_seconds() > give_up_at:
            return Page(found, cursor_at(last_id))
    return Page(found)


class _Search:
    def __init__(
        self, caller: Caller, asked: TaskFilter, folds_turns: bool, turns_of: str | None
    ) -> None:
        self._asked = asked
        self._words = asked.q.casefold().split()
        self._shown_conversations: set[str] | None = set() if folds_turns else None
        indexed = list(_indexed(caller.account_id, asked, turns_of))
        self._others = list(_unindexed(asked))
        if is_id(asked.q) and asked.q.startswith("task_"):
            indexed, self._words = [*indexed, tasks.c.id == asked.q], []
        self.is_scan = bool(self._others or self._words)
        if folds_turns and asked == TaskFilter():
            self._others.append(~_has_later_turn())

        self._id: ColumnElement[str] = tasks.c.id
        self._ids: _Query = select(tasks.c.id).where(tasks.c.account_id == caller.account_id)
        #: Whether it follows the account's own index, which has only the period of each id.
        self._is_by_period = not (asked.metadata or indexed)
        #: The other indexes are of few tasks, so they come before that of the labels.
        self._is_by_label = bool(asked.metadata and not indexed)
        if self._is_by_label:
            self._id, self._ids = _labelled(caller.account_id, asked.metadata)
        elif asked.metadata:
            self._others.append(tasks.c.metadata.contains(asked.metadata))
        self._ids = self._ids.where(*indexed)
        self._ids = self._between(self._ids, *_dates(asked, caller.time_zone))

    def _between(self, ids: _Query, first: str | None, end: str | None) -> _Query:
        if first:
            ids = ids.where(self._id >= first)
            ids = ids.where(func.period_of(first) <= _PERIOD) if self._is_by_period else ids
        if end:
            ids = ids.where(self._id < end)
            ids = ids.where(func.period_of(end) >= _PERIOD) if self._is_by_period else ids
        return ids

    async def run(
        self, connection: AsyncConnection, before: str | None, limit: int
    ) -> AsyncGenerator[_Reached]:
        most = _ROWS_AT_ONCE if self._words else limit + 1
        order = [_PERIOD.desc(), self._id.desc()] if self._is_by_period else [self._id.desc()]
        while True:
            ids, floor = self._between(self._ids, None, before).order_by(*order), None
            if self._others and (floor := await connection.scalar(_end_of_window(ids))):
                ids = self._between(ids, floor, None)
            rows = (await connection.execute(self._with_tasks(ids).limit(most))).all()
            for row in rows:
                yield _Reached(row.id, await self._match(connection, row))
            if not (before := rows[-1].id if len(rows) == most else floor):
                return
            yield _Reached(before)

    def _with_tasks(self, ids: _Query) -> _Query:
        if self._is_by_label:
            ids = ids.join(tasks, tasks.c.id == self._id)
        order = if_small(tasks.c.order, LARGE_BYTES), tasks.c.order.is_(None).label("is_erased")
        return ids.where(*self._others).with_only_columns(
            *tasks.c["id", "metadata", "conversation", "turn", "created_at"],
            if_small(tasks.c.state, packing.LARGE_PACKED_BYTES),
            *(order if self._words else ()),
        )

    async def _match(self, connection: AsyncConnection, row: _Row) -> TaskSummary | None:
        shown = self._shown_conversations
        if shown and row.conversation in shown:
            return None
        summary = _summary(row, packing.unpack(await _document(connection, row, "state")))
        if not (self._has_step(summary) and await self._has_words(connection, row, summary)):
            return None
        if shown is not None and row.conversation:
            shown.add(row.conversation)
        return summary

    def _has_step(self, summary: TaskSummary) -> bool:
        capability, agent = self._asked.capability, self._asked.agent
        return capability in (None, *summary.capabilities) and agent in (None, *summary.agents)

    async def _has_words(
        self, connection: AsyncConnection, row: _Row, summary: TaskSummary
    ) -> bool:
        if not self._words:
            return True
        parts: list[object] = [row.id, summary.capabilities, summary.agents, summary.metadata]
        if not row.is_erased and (order := await _document(connection, row, "order")):
            request = wire.load(order, Order).request
            parts += request.goal, request.conversation, request.input
        if row.order or row.is_erased:
            return _contains(parts, self._words)
        return await asyncio.to_thread(_contains, parts, self._words)


def _end_of_window(ids: _Query) -> _Query:
    return ids.offset(_WINDOW_TASKS - 1).limit(1)


def _labelled(account_id: str, labels: dict[str, str]) -> tuple[ColumnElement[str], _Query]:
    """The ids of the tasks that have all these labels, and the column that holds them."""
    first, *others = indexes = [task_labels.alias() for _ in labels]
    ids = select(first.c.task_id)
    for other in others:
        ids = ids.join_from(first, other, other.c.task_id == first.c.task_id)
    for index, (key, value) in zip(indexes, labels.items(), strict=True):
        ids = ids.where(
            index.c.account_id == account_id, index.c.key == key, index.c.value == value
        )
    return first.c.task_id, ids


def _indexed(
    account_id: str, asked: TaskFilter, turns_of: str | None
) -> Iterator[ColumnElement[bool]]:
    """Each condition is written to match its partial index."""
    if asked.conversation:
        yield turns.named(account_id, asked.conversation)
    if turns_of:
        if not is_id(turns_of):
            raise no_such_task(turns_of)
        yield turns.beside(turns_of)
    if asked.status and not _spans_indexes(asked.status):
        yield tasks.c.status.in_(asked.status)
        is_finished = asked.status[0] in FINISHED
        yield and_(IS_UNSUCCESSFUL) if is_finished else tasks.c.finished_at.is_(None)


def _spans_indexes(statuses: tuple[TaskStatus, ...]) -> bool:
    """Running tasks have one index and unsuccessful tasks another. Completed ones have none."""
    return "completed" in statuses or len({status in FINISHED for status in statuses}) > 1


def _unindexed(asked: TaskFilter) -> Iterator[ColumnElement[bool]]:
    """For steps, these only rule tasks out. `_has_step` decides."""
    if _spans_indexes(asked.status):
        yield tasks.c.status.in_(asked.status)
    if asked.key:
        yield tasks.c.key_id == asked.key
    if asked.capability:
        yield (tasks.c.status != "completed") | _tried(attempts.c.capability_id == asked.capability)
    if asked.agent:
        its_versions = attempts.c.version_id.in_(_versions_of(asked.agent))
        yield tasks.c.finished_at.is_(None) | _tried(its_versions)


def _tried(which: ColumnElement[bool]) -> ColumnElement[bool]:
    """The offset keeps the planner to one look-up for each task, in place of reading them all."""
    return select(1).where(attempts.c.task_id == tasks.c.id, which).offset(0).exists()


def _versions_of(listing: str) -> _Query:
    account, _, name = listing.partition("/")
    is_named = func.coalesce(listings.c.former_name, listings.c.name) == name
    query = select(versions.c.id).select_from(versions.join(listings).join(accounts))
    return query.where(accounts.c.name == account, is_named)


def _has_later_turn() -> ColumnElement[bool]:
    later = tasks.alias()
    return tasks.c.conversation.is_not(None) & exists().where(
        later.c.account_id == tasks.c.account_id,
        later.c.conversation == tasks.c.conversation,
        later.c.turn > tasks.c.turn,
    )


def _dates(asked: TaskFilter, time_zone: str) -> tuple[str | None, str | None]:
    """Ids sort by time, so a date is a bound on the id."""

    def bound(name: str, text: str | None, days_later: int) -> str | None:
        return text and first_id_at("task", _moment(name, text, time_zone, days_later=days_later))

    return bound("from", asked.since, 0), bound("to", asked.until, 1)


def _moment(name: str, text: str, time_zone: str, *, days_later: int) -> datetime:
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text)).year in _YEARS:
            if _DAY.fullmatch(text):
                return start_of(moment.date() + timedelta(days=days_later), time_zone)
            return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(time_zone))
    raise InvalidRequest(
        f"{name} is {quoted(text)}. Write a day like 2027-07-31, or a time like "
        "2027-07-31T09:00:00Z."
    )


async def _document(connection: AsyncConnection, row: _Row, name: str) -> bytes:
    """A large one is read by itself. An order that has just been erased is empty."""
    stored = getattr(row, name) or await connection.scalar(
        select(tasks.c[name]).where(tasks.c.id == row.id)
    )
    await pace()
    return stored or b""


def _contains(value: object, words: list[str]) -> bool:
    text = "\n".join(_texts_in(value)).casefold()
    return all(word in text for word in words)


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
    elif value is not None:
        yield str(value)


def _agents_of(step: Step) -> list[str]:
    """The listing that did a step, or else those that tried."""
    return [step.agent] if step.agent else [attempt.agent for attempt in step.attempts]


def _summary(row: _Row, state: TaskState) -> TaskSummary:
    return TaskSummary(
        id=row.id,
        status=state.status,
        capabilities=list(dict.fromkeys(step.plan.capability for step in state.steps)),
        charge=state.charge(),
        created_at=row.created_at,
        finished_at=state.finished_at,
        agents=list(
            dict.fromkeys(agent for step in state.steps for agent in _agents_of(step.shown))
        ),
        metadata=row.metadata or {},
        turn=row.turn,
    )
