"""The result and the error of a skill."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

#: The codes for which the same call may succeed later.
_RETRYABLE = frozenset({"timeout", "unavailable", "rate_limited"})
#: The code for a change that `verify` did not find, or whose skill ended without a result.
UNCONFIRMED = "unconfirmed"


class Result(Struct, frozen=True, kw_only=True):
    """A skill's outcome. A skill returns one itself to give a `message` or an `as_of`.

    An error's `code` is that of a `SkillError`, or one of these. With "invalid_arguments",
    "missing_argument", "allowance_spent" and "circuit_open", the skill did not run. With "timeout"
    it ran out of time, and with "failed" it raised an exception, which the model is not shown.
    "unconfirmed" means that its `verify` rule failed, or that it has one and did not finish.
    """

    status: Literal["ok", "error"] = "ok"
    data: Any = None
    message: str = ""
    #: For an error: what went wrong, and whether the same call may succeed later.
    code: str | None = None
    retryable: bool = False
    #: When the data was true. By default, when the skill returned.
    as_of: datetime | None = None

    def __post_init__(self) -> None:
        if self.as_of and self.as_of.utcoffset() is None:
            raise ValueError("as_of needs a time zone, as in datetime.now(UTC)")

    @property
    def ok(self) -> bool:
        """Whether the skill succeeded."""
        return self.status == "ok"


class SkillError(Exception):
    """Raised by a skill that has changed nothing, to say why. The model reads `message`.

    The codes "timeout", "unavailable" and "rate_limited" are retryable unless it says otherwise.
    """

    def __init__(self, code: str, message: str, *, retryable: bool | None = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.retryable = code in _RETRYABLE if retryable is None else retryable


def failure(code: str, message: str) -> Result:
    return result_of(SkillError(code, message))


def result_of(error: SkillError) -> Result:
    return Result(status="error", code=error.code, message=error.message, retryable=error.retryable)
