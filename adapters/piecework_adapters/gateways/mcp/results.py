"""Tool results: a task's output or the whole task, with its files, or the reason for none."""

from itertools import accumulate

from msgspec import Raw
from msgspec.structs import replace

from piecework_adapters.gateways.backend import GatewayBackend, Json
from piecework_adapters.gateways.mcp import files, tool_definitions
from piecework_adapters.gateways.payloads import (
    accounting_of,
    has_result,
    receipt_of,
    why_no_result,
)
from piecework_schemas import limits, wire
from piecework_schemas.tasks import Problem, Task

_NEXT_STEPS = {
    "input_required": f" Answer with {tool_definitions.REPLY}.",
    "unfinished": f" Do not call again: wait for it with {tool_definitions.TASK}.",
}
_TOO_LARGE = (
    "The outputs are too large for one answer, and are left out. "
    f"To get one, call {tool_definitions.TASK} with step set to a step's name."
)


def of_value(value: object) -> Json:
    """MCP asks for the data to be repeated as text."""
    encoded = wire.encode(value)
    return {
        "content": [_text(encoded.decode())],
        "structuredContent": Raw(encoded),
        "isError": False,
    }


async def of_output(
    task: Task, backend: GatewayBackend, revision: str, waited_seconds: float = 0
) -> Json:
    """The result of a capability's tool. The client is known to wait for `waited_seconds`."""
    if not has_result(task):
        result = failure(problem := why_no_result(task), retryable=False, receipt=receipt_of(task))
        if problem.code == "unfinished" and waited_seconds >= 1:
            result["content"][0]["text"] += f" Set its wait_seconds to {int(waited_seconds)}."
        return result
    result = of_value(task.output) | {"_meta": accounting_of(task)}
    paid = f"Paid {task.charge.total} {backend.currency} to {task.steps[-1].agent} ({task.id})."
    result["content"] += [_text(paid), *await files.blocks_of(task, backend, revision)]
    return result


async def of_task(task: Task, backend: GatewayBackend, revision: str) -> Json:
    """An MCP answer cannot be streamed, so results that are too large together come one by one."""
    sizes = accumulate(len(wire.encode(step.output)) for step in task.steps)
    if any(size > limits.RESULT_BYTES for size in sizes):
        bare = replace(task, output={}, steps=[replace(step, output=None) for step in task.steps])
        result = of_value(wire.to_plain(bare) | {"note": _TOO_LARGE})
    else:
        result = of_value(task)
        result["content"] += await files.blocks_of(task, backend, revision)
    return result | {"isError": task.status == "failed"}


def failure(problem: Problem, *, retryable: bool, **meta: Json) -> Json:
    text = f"{problem.code}: {problem.detail}{_NEXT_STEPS.get(problem.code, '')}"
    meta["error"] = {"code": problem.code, "detail": problem.detail, "retryable": retryable}
    return {"content": [_text(text)], "isError": True, "_meta": meta}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
