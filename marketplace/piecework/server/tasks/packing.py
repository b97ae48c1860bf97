"""The stored form of a task's order and state, and what is left of a state once it is erased."""

from datetime import datetime
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Row

from piecework.server.db.compression import compress, decompress
from piecework.server.pacing import LARGE_BYTES
from piecework.server.tasks.state import UNDATED, Order, StepState, TaskState
from piecework_schemas import wire
from piecework_schemas.tasks import Problem

#: A state is ten to twenty times its packed size, so one above this is large to decode.
LARGE_PACKED_BYTES = LARGE_BYTES // 16
_NO_HEADER = {"id": "", "account_id": "", "key_id": "", "trace_id": "", "created_at": UNDATED}


def pack_order(order: Order) -> bytes:
    """It stays JSON, which PostgreSQL compresses if it is large."""
    return wire.encode(replace(order, **_NO_HEADER))


def unpack_order(row: Row[*tuple[Any, ...]]) -> Order:
    """From a whole row of `tasks`."""
    return replace(wire.load(row.order, Order), **{name: getattr(row, name) for name in _NO_HEADER})


def pack(state: TaskState) -> bytes:
    if not state.finished_at:
        return compress(wire.encode(state), is_final=False)
    steps = [_finished_step(step) for step in state.steps]
    return compress(wire.encode(replace(state, steps=steps)))


def unpack(stored: bytes, expired_at: datetime | None = None) -> TaskState:
    """A state that is to be shown needs its row's `expired_at`, as expiry does not rewrite it."""
    state = wire.load(decompress(stored), TaskState)
    return erased(state, expired_at) if expired_at else state


def erased(state: TaskState, at: datetime) -> TaskState:
    steps = [_erased_step(step) for step in state.steps]
    return replace(state, steps=steps, error=_erased_problem(state.error), erased_at=at)


def has_text_to_erase(state: TaskState) -> bool:
    """Whether `erased` would remove more than figures. A field that is added later counts too."""
    return state.error is not None or any(
        replace(step, turn=0, share=0, streamed=None) != _erased_step(step) for step in state.steps
    )


def _finished_step(step: StepState) -> StepState:
    """Without what only the executor reads. The ranking still says who was considered."""
    return replace(step, plan=replace(step.plan, candidates=(), floor=0, ceiling=0), share=0)


def _erased_step(step: StepState) -> StepState:
    """Details and flags are erased too, because they quote agents' text and customers' checks."""
    shown = replace(
        step.shown,
        attempts=[replace(attempt, detail=None) for attempt in step.shown.attempts],
        flags=[],
        error=_erased_problem(step.shown.error),
    )
    plan = replace(step.plan, when=None, checks={})
    return StepState(plan=plan, shown=shown, item=step.item, is_second=step.is_second)


def _erased_problem(problem: Problem | None) -> Problem | None:
    return problem and Problem(problem.code, "The details were erased.")
