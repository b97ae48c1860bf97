"""What the MCP tools do."""

from itertools import accumulate

from mcp import MCPError
from mcp.types import INVALID_PARAMS, CallToolResult, TextContent
from msgspec import Struct
from msgspec.structs import replace

from piecework_adapters.doors import mcp_tools
from piecework_adapters.doors.counter import Counter, Sending
from piecework_adapters.doors.offerings import Json, properties_of
from piecework_adapters.doors.options import Layout
from piecework_adapters.doors.results import (
    as_json,
    has_result,
    is_retryable,
    receipt_of,
    why_no_result,
)
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, NotFound, PriceAboveCap, quoted
from piecework_schemas.names import Id, Label
from piecework_schemas.requests import Reply
from piecework_schemas.search import SearchQuery
from piecework_schemas.tasks import Problem, Task

SEARCH_HITS = 10
#: Many clients give a call up after a minute, and their model then pays for the task again.
GENERAL_WAIT_SECONDS = 50

_WAYS_ON = {
    "input_required": f" Answer with {mcp_tools.REPLY}.",
    "unfinished": f" Do not call again: wait for it with {mcp_tools.TASK}.",
}
_TOO_LARGE = (
    "The outputs are too large for one answer, and are left out. "
    f"To get one, call {mcp_tools.TASK} with step set to a step's name."
)
_LAYOUT = Layout(
    homes=(("params", "_meta"),), home_name="in the call's _meta", data=(("params", "arguments"),)
)


class _Named(Struct, forbid_unknown_fields=True):
    task: Id


class _NamedStep(_Named, forbid_unknown_fields=True):
    step: Label | None = None


class _Paged(Struct):
    cursor: Label | None = None


class ToolCall:
    def __init__(
        self, counter: Counter, message: Json, arguments: Json, meta: Json, sending: Sending
    ) -> None:
        """`message` is the whole request, with the keys that the SDK drops."""
        self._counter = counter
        self._message = message
        self._sending = sending
        self._arguments = arguments
        self._meta = meta
        self._wait_seconds = min(counter.wait_seconds, GENERAL_WAIT_SECONDS)

    async def make(self, name: str) -> CallToolResult:
        """Only an unknown tool is a protocol error. The rest is for the model to read."""
        general = {
            mcp_tools.SEARCH: self._search,
            mcp_tools.QUOTE: self._quote,
            mcp_tools.RUN: self._run,
            mcp_tools.TASK: self._task,
            mcp_tools.REPLY: self._reply,
            mcp_tools.CANCEL: self._cancel,
        }
        try:
            if not self._message:
                raise InvalidRequest("The body is not JSON in UTF-8.")
            _LAYOUT.refuse_stray_options(self._message)
            return await (general[name]() if name in general else self._buy(name))
        except MCPError:
            raise
        except Exception as fault:
            error = self._counter.explain(fault)
            return _failure(Problem(error.code, error.detail), retryable=is_retryable(error))

    async def _buy(self, name: str) -> CallToolResult:
        counter, options = self._counter, self._counter.options
        request = options.call(await self._capability_id(name), self._arguments, self._meta)
        how = options.key_in(self._meta) or self._sending
        task = await counter.submit(request, how, counter.wait_seconds)
        if not has_result(task):
            return _failure(why_no_result(task), retryable=False, receipt=receipt_of(task))
        result = _result(task.output, {"receipt": receipt_of(task)})
        paid = f"Paid {task.charge.total} {counter.currency} to {task.steps[-1].agent} ({task.id})."
        result.content.append(TextContent(text=paid))
        return result

    async def _capability_id(self, name: str) -> str:
        agent = self._counter.options.agent or self._meta.get("agent")
        try:
            return (await self._counter.display.tool(name, str(agent) if agent else None)).id
        except NotFound:
            detail = f"There is no tool {quoted(name)}. Find one with {mcp_tools.SEARCH}."
            raise MCPError(INVALID_PARAMS, detail) from None

    async def _search(self) -> CallToolResult:
        display, cursor = self._counter.display, wire.convert(self._arguments, _Paged).cursor
        query = wire.convert(self._without("cursor"), SearchQuery)
        page = await display.search(query, cursor, SEARCH_HITS)
        names = {name for hit in page.items for name in hit.inputs + hit.optional_inputs}
        inputs = {"type": "object", "properties": properties_of(display.fields(sorted(names)))}
        return _result(wire.to_plain(page) | {"input_fields": inputs})

    async def _quote(self) -> CallToolResult:
        request = self._counter.options.request(self._arguments, self._meta)
        return _result(wire.to_plain(await self._counter.quote(request)))

    async def _run(self) -> CallToolResult:
        options = self._counter.options
        request = options.request(self._without("idempotency_key"), self._meta)
        if request.quote:
            await self._require_within_options(request.quote)
        how = options.key_in(self._meta | self._arguments) or self._sending
        return _state(await self._counter.submit(request, how, self._wait_seconds))

    async def _require_within_options(self, quote_id: str) -> None:
        """The quote may have been made by a request with another cap, or for another listing."""
        options = self._counter.options.capped_by(self._meta)
        if not (found := await self._counter.quoted(quote_id)):
            return
        quote, request = found
        if options.max_price is not None and quote.ceiling > options.max_price:
            raise PriceAboveCap(
                f"This quote may cost {quote.ceiling}, and max_price is {options.max_price}. "
                "Ask for a new quote, or raise max_price."
            )
        if options.agent not in (None, request.agent):
            raise InvalidRequest(f"This quote is not for {options.agent}. Ask for a new one.")

    async def _task(self) -> CallToolResult:
        asked = wire.convert(self._arguments, _NamedStep)
        task = await self._counter.task(asked.task, self._wait_seconds)
        if asked.step is None:
            return _state(task)
        for step in task.steps:
            if step.name == asked.step:
                output = task.output if len(task.steps) == 1 else step.output
                return _result(wire.to_plain(replace(step, output=output)))
        raise NotFound(f"This task has no step {quoted(asked.step)}. Its steps have their names.")

    async def _reply(self) -> CallToolResult:
        reply = wire.convert(self._without("task"), Reply)
        task_id = wire.convert({"task": self._arguments.get("task")}, _Named).task
        return _state(await self._counter.reply(task_id, reply, self._wait_seconds))

    async def _cancel(self) -> CallToolResult:
        return _task_result(await self._counter.cancel(self._task_id()))

    def _task_id(self) -> str:
        return wire.convert(self._arguments, _Named).task

    def _without(self, name: str) -> Json:
        return {key: value for key, value in self._arguments.items() if key != name}


def _result(value: Json, meta: Json | None = None) -> CallToolResult:
    text = TextContent(text=as_json(value))
    return CallToolResult(content=[text], structured_content=value, _meta=meta)


def _state(task: Task) -> CallToolResult:
    result = _task_result(task)
    result.is_error = task.status == "failed"
    return result


def _task_result(task: Task) -> CallToolResult:
    """An MCP answer cannot be streamed, so results that are too large together come one by one."""
    sizes = accumulate(len(wire.encode(step.output)) for step in task.steps)
    if not any(size > limits.RESULT_BYTES for size in sizes):
        return _result(wire.to_plain(task))
    steps = [replace(step, output=None) for step in task.steps]
    return _result(wire.to_plain(replace(task, output={}, steps=steps)) | {"note": _TOO_LARGE})


def _failure(problem: Problem, *, retryable: bool, **meta: Json) -> CallToolResult:
    text = f"{problem.code}: {problem.detail}{_WAYS_ON.get(problem.code, '')}"
    meta["error"] = {"code": problem.code, "detail": problem.detail, "retryable": retryable}
    return CallToolResult(content=[TextContent(text=text)], is_error=True, _meta=meta)
