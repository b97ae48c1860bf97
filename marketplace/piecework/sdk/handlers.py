"""Calling a seller's function, and turning whatever it does into a result."""

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

from piecework.sdk.context import Context
from piecework.sdk.declarations import Terms, declare
from piecework.sdk.errors import AgentError
from piecework.sdk.signatures import Signature
from piecework.sdk.threads import outcome_of
from piecework.sdk.tracing import continued
from piecework.sdk.transcript import Asking
from piecework_schemas import limits, wire
from piecework_schemas.messages import Failure, Result, Success

log = logging.getLogger("piecework.agent")

# Customers read these, so they carry nothing of the exception or of the result.
CRASHED = Failure(message="The agent failed. Its seller's log has the cause.")
_UNWRITABLE = Failure("invalid_result", "The agent's result is not an object that JSON can hold.")


class Handler:
    """The function behind one capability."""

    def __init__(self, capability_id: str, terms: Terms, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = Signature(function)
        self.capability = declare(capability_id, terms, function, self._signature)
        self.is_async = inspect.iscoroutinefunction(function)

    async def answer(
        self, input: dict[str, Any], context: Context, most_bytes: int
    ) -> tuple[bytes, bool]:
        """The result as it is sent, and whether it is a success."""
        try:
            with continued(context._traceparent, self.capability.id):
                result = await self._result(input, context)
            body = wire.encode(result)
        except Exception:
            log.exception("%s returned what cannot be sent", self._name(context))
            return wire.encode(_UNWRITABLE), False
        if len(body) > most_bytes:
            message = f"The result is {len(body):,} bytes, and the limit is {most_bytes:,}."
            log.error("%s: %s", self._name(context), message)
            return wire.encode(Failure("result_too_large", message)), False
        return body, isinstance(result, Success)

    async def _result(self, input: dict[str, Any], context: Context) -> Result:
        try:
            value = await outcome_of(self._function, **self._signature.arguments(input, context))
        except AgentError as error:
            message = error.message[: limits.MESSAGE_CHARS]
            return Failure(error.code, message, error.retryable, error.nothing_done)
        except (Exception, SystemExit, Asking, BaseExceptionGroup):
            if inquiry := context._transcript.inquiry:
                return inquiry
            log.exception("%s failed", self._name(context))
            return CRASHED
        return context._transcript.success(_fields(value))

    def _name(self, context: Context) -> str:
        return f"{self.capability.id} ({context.task_id})"


def _fields(value: object) -> dict[str, Any]:
    """A result's fields. One that is None is an optional output left out."""
    fields = value if isinstance(value, Mapping) else wire.to_plain(value)
    if not isinstance(fields, Mapping):
        raise TypeError(f"expected a dict, dataclass or Struct, not {type(value).__name__}")
    return {name: field for name, field in fields.items() if field is not None}
