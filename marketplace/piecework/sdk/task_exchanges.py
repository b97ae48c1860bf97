"""Asking for a task and waiting for it."""

import secrets
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypedDict

import msgspec

from piecework.sdk.exchanges import Exchange, Request, fetch, path
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, PieceworkError, TooLarge
from piecework_schemas.money import Money
from piecework_schemas.preferences import Preset
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import FINISHED, Task

#: Below the minute after which many proxies cut an idle connection.
_WAIT_SECONDS = 30
_POLL_PAUSE_SECONDS = 0.1


class TaskOptions(TypedDict, total=False):
    """The options of a `TaskRequest`, as plain values."""

    max_price: Money | Decimal | str | None
    prefer: Preset | Mapping[str, float]
    agent: str | None
    version: str | None
    allow: Sequence[str]
    deny: Sequence[str]
    max_latency_seconds: float | None
    min_quality: float | None
    trials: bool
    facts: Sequence[str]
    checks: Mapping[str, Mapping[str, Any]]
    on_failure: Literal["skip", "rollback"]
    deadline_seconds: float | None
    conversation: str | None


def call_request(capability: str, input: Mapping[str, Any], options: TaskOptions) -> TaskRequest:
    """The request for one capability, with its options checked."""
    # Not by way of JSON, in which a cap of NaN or infinity would become null: no cap at all.
    return wire.convert({"capability": capability, "input": dict(input), **options}, TaskRequest)


def run(request: TaskRequest, idempotency_key: str | None) -> Exchange[Task]:
    task = yield from submit(request, idempotency_key, _WAIT_SECONDS)
    return task if _is_at_rest(task) else (yield from wait(task.id, reached=True))


def submit(request: TaskRequest, idempotency_key: str | None, wait_seconds: int) -> Exchange[Task]:
    key = checked_key(idempotency_key)
    post = Request("POST", path("tasks"), _body(request), {}, key, wait_seconds)
    return fetch(post, Task)


def quote(request: TaskRequest) -> Exchange[Quote]:
    return fetch(Request("POST", path("quotes"), _body(request)), Quote)


def acceptance(offer: Quote | str) -> TaskRequest:
    return wire.convert({"quote": offer.id if isinstance(offer, Quote) else offer}, TaskRequest)


def wait(task_id: str, *, reached: bool = False) -> Exchange[Task]:
    poll = Request("GET", path("tasks", task_id), wait_seconds=_WAIT_SECONDS)
    for polls in range(int(limits.TASK_SECONDS / _POLL_PAUSE_SECONDS)):
        task = yield from fetch(poll, Task, reached=reached or polls > 0)
        if _is_at_rest(task):
            return task
        yield _POLL_PAUSE_SECONDS
    raise PieceworkError(f"{task_id} is still running, past the longest time that a task may take.")


def read(task_id: str) -> Exchange[Task]:
    return fetch(Request("GET", path("tasks", task_id)), Task)


def cancel(task_id: str) -> Exchange[Task]:
    return fetch(Request("POST", path("tasks", task_id, "cancel")), Task)


def checked_key(key: str | None) -> str:
    """The caller's idempotency key, or a new one."""
    if key is None:
        return secrets.token_hex(16)
    fits = 0 < len(key) <= limits.IDEMPOTENCY_KEY_CHARS
    if not (fits and key.isascii() and key.isprintable() and key == key.strip()):
        raise InvalidRequest(
            f"An idempotency key is 1 to {limits.IDEMPOTENCY_KEY_CHARS} printable ASCII "
            "characters, with no space at either end."
        )
    return key


def _is_at_rest(task: Task) -> bool:
    return task.status in FINISHED or task.status == "input_required"


def _body(request: TaskRequest) -> bytes:
    try:
        body = wire.encode(request)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as fault:
        raise InvalidRequest(f"The task cannot be sent: {fault}.") from None
    if len(body) > limits.TASK_BYTES:
        raise TooLarge(
            f"The task is {len(body):,} bytes as JSON, and the limit is {limits.TASK_BYTES:,}."
        )
    return body
