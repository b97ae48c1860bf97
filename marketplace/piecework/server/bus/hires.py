"""Reads an agent's `Hire`, and words the answer."""

import logging
from collections.abc import Awaitable, Callable

import msgspec

from piecework_schemas import limits, wire
from piecework_schemas.errors import PieceworkError, TooLarge, TryLater
from piecework_schemas.messages import Hire, Hired
from piecework_schemas.tasks import Problem, Task

log = logging.getLogger(__name__)

#: Takes the id of the instance's key, and gives the hired task once it is at rest.
OnHire = Callable[[str, Hire], Awaitable[Task]]


class _Numbered(msgspec.Struct):
    number: int


def number_of(body: bytes) -> int | None:
    """None for a message so broken that no answer could name it."""
    try:
        return wire.decode(body, _Numbered).number
    except PieceworkError:
        return None


async def answer(on_hire: OnHire, key_id: str, attempt_id: str, number: int, body: bytes) -> Hired:
    try:
        if len(body) > limits.TASK_BYTES:
            raise TooLarge(f"A hire may be {limits.TASK_BYTES:,} bytes at most.")
        return Hired(attempt_id, number, task=await on_hire(key_id, wire.decode(body, Hire)))
    except PieceworkError as error:
        return refusal(attempt_id, number, error)
    except Exception:
        log.exception("A hire of %s failed", attempt_id)
        return refusal(attempt_id, number, TryLater("The marketplace could not take the hire."))


def refusal(attempt_id: str, number: int, error: PieceworkError) -> Hired:
    return Hired(attempt_id, number, error=Problem(error.code, error.detail))
