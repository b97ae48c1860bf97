"""A call and its result, as the model is shown them."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from piecework.kit.completions import Message
from piecework.kit.figures import figures_of
from piecework.kit.results import Result
from piecework.kit.trimming import as_json, clipped, trimmed
from piecework_schemas import limits

FRESH_FOR = timedelta(minutes=10)
_STALE = "This data is too old to quote figures from. Call again for fresh data."


class Call(Struct, frozen=True):
    tool: str
    #: None where the model wrote something other than a JSON object.
    arguments: dict[str, Any] | None


class Observation(Struct, frozen=True):
    call: Call
    result: Result

    def is_stale(self, now: datetime) -> bool:
        return self.result.as_of is not None and now - self.result.as_of > FRESH_FOR

    def figures(self) -> Iterator[str]:
        """An error's words may repeat what the model made up, so they vouch for nothing."""
        if self.result.ok:
            yield from figures_of(self.result.data)
            yield from figures_of(self.result.message)

    def envelope(self, now: datetime) -> str:
        result = self.result
        shown: dict[str, object] = {"status": result.status, "data": result.data}
        if not result.ok:
            shown |= {"code": result.code, "retryable": result.retryable}
        if result.message:
            shown["message"] = result.message
        if result.as_of:
            shown["as_of"] = result.as_of.replace(microsecond=0)
        return as_json(shown | {"stale": _STALE} if self.is_stale(now) else shown)


def observed(call: Call, result: Result, most_chars: int) -> Observation:
    message = clipped(result.message, limits.MESSAGE_CHARS)
    return Observation(
        call, replace(result, data=trimmed(result.data, most_chars), message=message)
    )


def as_messages(observations: Sequence[Observation], now: datetime, place: int) -> list[Message]:
    """One round of calls. `place` is where it will stand among the messages, to make ids of."""
    # Mistral's endpoint takes only ids of nine letters and digits.
    numbered = {f"call{place + index:05}": each for index, each in enumerate(observations)}
    calls = [
        {"id": id, "type": "function", "function": _function(each.call)}
        for id, each in numbered.items()
    ]
    results = [
        {"role": "tool", "tool_call_id": id, "content": each.envelope(now)}
        for id, each in numbered.items()
    ]
    return [{"role": "assistant", "content": "", "tool_calls": calls}, *results] if calls else []


def _function(call: Call) -> dict[str, str]:
    return {"name": call.tool, "arguments": as_json(call.arguments or {})}
