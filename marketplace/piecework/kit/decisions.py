"""The decision log: one line of JSON for each of an agent's skill calls and model requests."""

import logging
from typing import Any, Literal

from msgspec import Struct

from piecework.kit.truncation import clipped, trimmed
from piecework.sdk.agent.context import Context
from piecework_schemas import wire

_ARGUMENT_CHARS = 1_000
_RESULT_CHARS = 200

#: Its lines hold customers' words, so they are at the level DEBUG, and off until asked for.
log = logging.getLogger("piecework.decisions")


class Decision(Struct, frozen=True, kw_only=True):
    #: A call of a skill; one of the loop's own moves; or a request to the model outside the loop.
    kind: Literal["skill", "loop", "model"]
    #: Counts the model's moves from 1 within a run of the loop. It is 0 for all else.
    step: int = 0
    tool: str
    arguments: Any = {}
    #: "ok", or an error's code.
    outcome: str = "ok"
    result: str = ""
    tokens: int = 0


def record(context: Context, decision: Decision) -> None:
    if log.isEnabledFor(logging.DEBUG):
        line = {"at": context.now, "trace_id": context.trace_id, "task_id": context.task_id}
        line |= wire.to_plain(decision)
        line["arguments"] = trimmed(line["arguments"], _ARGUMENT_CHARS)
        line["result"] = clipped(decision.result, _RESULT_CHARS)
        log.debug(
            wire.encode(line).decode(), extra={"decision": decision, "task_id": context.task_id}
        )
