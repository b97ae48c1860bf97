"""Deduplication of values that many attempts take. Each is encoded, validated and stored once.

An attempt's stored input has a null in place of such a value, and an `Origin` that points to the
one stored copy, which is in the task's order or in the result of an earlier step.
"""

from typing import Any

from msgspec import Raw, Struct
from sqlalchemy import select

from piecework.rules.dictionary import IndexedField
from piecework.server.db.database import Database
from piecework.server.db.tables.tasks import full_attempts, tasks
from piecework.server.pacing import pace
from piecework_schemas import limits, wire
from piecework_schemas.validation import Misfit

#: A value with less JSON than this is cheaper to copy than to refer to.
LEAST_SHARED_BYTES = 512
#: The size of the cache of a `StoredValues`.
CACHED_BYTES = 16 * limits.MIB

RawFields = dict[str, Raw]


class Origin(Struct, frozen=True, omit_defaults=True):
    field: str
    #: None for the task's input, a step's id for its result, or several for a list of theirs.
    steps: str | tuple[str, ...] | None = None
    #: Set if only part of the value is meant: an item of the list, and a key of that item.
    item: int | None = None
    key: str | None = None


class SharedValue:
    __slots__ = ("encoded", "misfits", "origin", "value")

    def __init__(self, origin: Origin, value: object) -> None:
        self.origin = origin
        self.value = value
        self.encoded = wire.encode(value)
        #: The outcome of validation, for each field that it has been validated against.
        self.misfits: dict[IndexedField, Misfit | None] = {}


class SharedValues:
    """The shared values of one running task."""

    __slots__ = ("_by_identity", "by_origin")

    def __init__(self) -> None:
        self.by_origin: dict[Origin, SharedValue] = {}
        self._by_identity: dict[int, SharedValue] = {}

    def add(self, origin: Origin, value: object) -> SharedValue:
        shared = self.by_origin[origin] = SharedValue(origin, value)
        if len(shared.encoded) >= LEAST_SHARED_BYTES:
            self._by_identity[id(value)] = shared
        return shared

    def among(self, input: dict[str, Any]) -> dict[str, SharedValue]:
        """The fields of an input that are to be stored by reference."""
        if not (known := self._by_identity):
            return {}
        return {name: known[id(value)] for name, value in input.items() if id(value) in known}


class _Request(Struct):
    input: RawFields = {}


class _Order(Struct):
    request: _Request


class StoredValues:
    """Resolves origins in the database. Values stay encoded, so passing them on is cheap."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: dict[tuple[str, str | None], RawFields] = {}
        self._cached_bytes = 0

    async def at(self, task_id: str, origin: Origin) -> Any:
        """None if the task has been erased."""
        steps, value = origin.steps, None
        if not isinstance(steps, tuple):
            value = (await self._fields(task_id, steps)).get(origin.field)
            if value is not None and origin.item is not None:
                await pace()
                value = wire.load(bytes(value), list[Raw])[origin.item]
        elif origin.item is None:
            return [(await self._fields(task_id, step)).get(origin.field) for step in steps]
        else:
            value = (await self._fields(task_id, steps[origin.item])).get(origin.field)
        if value is not None and origin.key is not None:
            return wire.load(bytes(value), RawFields)[origin.key]
        return value

    async def _fields(self, task_id: str, step_id: str | None) -> RawFields:
        if (task_id, step_id) not in self._cache:
            stored = await self._document(task_id, step_id) or b""
            if self._cached_bytes + len(stored) > CACHED_BYTES:
                self._cache, self._cached_bytes = {}, 0
            await pace()
            self._cache[task_id, step_id] = _fields_in(stored, is_order=step_id is None)
            self._cached_bytes += len(stored)
        return self._cache[task_id, step_id]

    async def _document(self, task_id: str, step_id: str | None) -> bytes | None:
        order = select(tasks.c.order).where(tasks.c.id == task_id)
        result = select(full_attempts.c.output).where(
            full_attempts.c.task_id == task_id,
            full_attempts.c.step_id == step_id,
            full_attempts.c.outcome == "verified",
        )
        async with self._database.connection() as connection:
            stored: bytes | None = await connection.scalar(result if step_id else order)
        return stored


def _fields_in(stored: bytes, *, is_order: bool) -> RawFields:
    if not stored:
        return {}
    return wire.load(stored, _Order).request.input if is_order else wire.load(stored, RawFields)
