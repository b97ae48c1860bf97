"""The MCP gateway: a stateless MCP server, and what its tools do.

From revision 2026-07-28 a client cancels a call by hanging up. Before that it sends a notification
with the call's id, which is unique only within a session. So `initialize` is answered with a
session id, which is never stored and serves only to tell two clients' calls apart.
"""

import secrets
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from itertools import accumulate
from typing import Any

import msgspec
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    CallToolRequestParams,
    CallToolResult,
    ListToolsResult,
    PaginatedRequestParams,
    TextContent,
    Tool,
)
from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from piecework_adapters.gateways.backend import GatewayBackend, Json, UnkeyedRequest, properties_of
from piecework_adapters.gateways.mcp import tool_definitions
from piecework_adapters.gateways.mcp.progress import ProgressRelay
from piecework_adapters.gateways.options import OptionLayout
from piecework_adapters.gateways.payloads import (
    accounting_of,
    as_json,
    has_result,
    is_retryable,
    receipt_of,
    why_no_result,
)
from piecework_schemas import limits, wire
from piecework_schemas.catalog import SearchQuery
from piecework_schemas.errors import InvalidRequest, NotFound, PriceAboveCap, quoted
from piecework_schemas.names import Id, Label
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Problem, Task

_SEARCH_HITS = 10
#: Many clients time out after a minute, and their model then orders and pays for the task again.
_GENERAL_WAIT_SECONDS = 50

_NEXT_STEPS = {
    "input_required": f" Answer with {tool_definitions.REPLY}.",
    "unfinished": f" Do not call again: wait for it with {tool_definitions.TASK}.",
}
_TOO_LARGE = (
    "The outputs are too large for one answer, and are left out. "
    f"To get one, call {tool_definitions.TASK} with step set to a step's name."
)
_LAYOUT = OptionLayout(
    homes=(("params", "_meta"),), home_name="in the call's _meta", data=(("params", "arguments"),)
)
_TOOLS_PER_PAGE = 100
_SESSION_HEADER = "mcp-session-id"
_EVENTS = "text/event-stream"

_INSTRUCTIONS = (
    "A marketplace of agents. A tool named for a capability costs money, which is charged only "
    "for a result that is accepted. Every result is checked for form; the receipt's checked_by "
    "says whether it was also checked for accuracy. "
    f"For anything else, use {tool_definitions.SEARCH}, "
    f"then {tool_definitions.RUN}."
)
_version = cache(partial(version, "piecework"))


class _Named(Struct, forbid_unknown_fields=True):
    task: Id


class _NamedStep(_Named, forbid_unknown_fields=True):
    step: Label | None = None


class _Paged(Struct):
    cursor: Label | None = None


class McpGateway:
    def __init__(self, backend: GatewayBackend, body: bytes, *, lists_catalog: bool) -> None:
        self._backend = backend
        self._lists_catalog = lists_catalog
        self._message = _message_in(body)
        self._session_id = ""
        self._sends_progress = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._session_id = Request(scope).headers.get(_SESSION_HEADER, "")
        match self._message:
            case {"method": "tools/call", "params": {"_meta": {"progressToken": str() | int()}}}:
                self._sends_progress = _EVENTS in Request(scope).headers.get("accept", "")
            case {"method": "initialize"}:
                send = partial(_with_session_id, send)
            case {
                "method": "notifications/cancelled",
                "params": {"requestId": str() | int() as id},
            }:
                await self._backend.give_up(self._call_name(id))
        sessions = StreamableHTTPSessionManager(
            self._server(),
            json_response=not self._sends_progress,
            stateless=True,
            max_request_body_size=limits.TASK_BYTES,
        )
        async with sessions.run():
            await sessions.handle_request(scope, receive, send)

    def _call_name(self, request_id: object) -> str:
        return f"{self._session_id} {request_id}"

    def _server(self) -> Server:
        return Server(
            "piecework",
            version=_version(),
            instructions=_INSTRUCTIONS,
            # Without this the SDK reads every page of tools before each call.
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def _list(
        self, _: ServerRequestContext[Any], params: PaginatedRequestParams | None
    ) -> ListToolsResult:
        cursor = params.cursor if params else None
        tools, after = await self._page(cursor or None) if self._lists_catalog else ([], None)
        general = [] if cursor else tool_definitions.general_tools()
        return ListToolsResult(tools=general + tools, next_cursor=after)

    async def _page(self, cursor: str | None) -> tuple[list[Tool], str | None]:
        backend = self._backend
        try:
            page = await backend.catalog.page(cursor, _TOOLS_PER_PAGE, backend.options.agent)
        except Exception as fault:
            error = backend.explain(fault)
            is_callers = isinstance(error, InvalidRequest | NotFound)
            raise MCPError(INVALID_PARAMS if is_callers else INTERNAL_ERROR, error.detail) from None
        return [tool_definitions.tool_of(each, backend.currency) for each in page.items], page.next

    async def _call(
        self, context: ServerRequestContext[Any], params: CallToolRequestParams
    ) -> CallToolResult:
        unkeyed = UnkeyedRequest(request_id=self._call_name(self._message.get("id")))
        arguments, meta = params.arguments or {}, dict(params.meta or {})
        notify = context.session.report_progress if self._sends_progress else None
        relay = ProgressRelay(self._backend, notify)
        call = _ToolCall(self._backend, self._message, arguments, meta, unkeyed, relay.follow)
        async with relay.during_call():
            return await call.make(params.name)


def _message_in(body: bytes) -> Json:
    """Empty for a malformed body, which the SDK then refuses."""
    try:
        return msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}


async def _with_session_id(send: Send, message: Message) -> None:
    if message["type"] == "http.response.start":
        header = (_SESSION_HEADER.encode(), secrets.token_hex(16).encode())
        message = {**message, "headers": [*message.get("headers", ()), header]}
    await send(message)


class _ToolCall:
    def __init__(
        self,
        backend: GatewayBackend,
        message: Json,
        arguments: Json,
        meta: Json,
        unkeyed: UnkeyedRequest,
        follow: Callable[[str], None],
    ) -> None:
        """`message` is the whole request, with the keys that the SDK drops."""
        self._backend = backend
        self._message = message
        self._unkeyed = unkeyed
        self._follow = follow
        self._arguments = arguments
        self._meta = meta
        self._wait_seconds = min(backend.wait_seconds, _GENERAL_WAIT_SECONDS)

    async def make(self, name: str) -> CallToolResult:
        """Only an unknown tool is a protocol error.

        Other errors are results, for the model to read.
        """
        general = {
            tool_definitions.SEARCH: self._search,
            tool_definitions.QUOTE: self._quote,
            tool_definitions.RUN: self._run,
            tool_definitions.TASK: self._task,
            tool_definitions.REPLY: self._reply,
            tool_definitions.CANCEL: self._cancel,
        }
        try:
            if not self._message:
                raise InvalidRequest("The body is not JSON in UTF-8.")
            _LAYOUT.refuse_stray_options(self._message)
            return await (general[name]() if name in general else self._buy(name))
        except MCPError:
            raise
        except Exception as fault:
            error = self._backend.explain(fault)
            return _failure(Problem(error.code, error.detail), retryable=is_retryable(error))

    async def _buy(self, name: str) -> CallToolResult:
        backend, options = self._backend, self._backend.options
        request = options.call(await self._capability_id(name), self._arguments, self._meta)
        how = options.key_in(self._meta) or self._unkeyed
        task = await backend.submit(request, how, backend.wait_seconds, on_accepted=self._follow)
        if not has_result(task):
            return _failure(why_no_result(task), retryable=False, receipt=receipt_of(task))
        result = _result(task.output, accounting_of(task))
        paid = f"Paid {task.charge.total} {backend.currency} to {task.steps[-1].agent} ({task.id})."
        result.content.append(TextContent(text=paid))
        return result

    async def _capability_id(self, name: str) -> str:
        agent = self._backend.options.agent or self._meta.get("agent")
        try:
            return (await self._backend.catalog.tool(name, str(agent) if agent else None)).id
        except NotFound:
            detail = f"There is no tool {quoted(name)}. Find one with {tool_definitions.SEARCH}."
            raise MCPError(INVALID_PARAMS, detail) from None

    async def _search(self) -> CallToolResult:
        catalog, cursor = self._backend.catalog, wire.convert(self._arguments, _Paged).cursor
        query = wire.convert(self._without("cursor"), SearchQuery)
        page = await catalog.search(query, cursor, _SEARCH_HITS)
        taken = [(hit, catalog.inputs_of(hit)) for hit in page.items]
        shared = {each.name: each for _, fields in taken for each in fields if each.status != "own"}
        inputs = {
            "type": "object",
            "properties": properties_of(map(shared.__getitem__, sorted(shared))),
        }
        found = wire.to_plain(page)
        for item, (_, fields) in zip(found["items"], taken, strict=True):
            if own := [each for each in fields if each.status == "own"]:
                item["input_fields"] = {"type": "object", "properties": properties_of(own)}
        return _result(found | {"input_fields": inputs})

    async def _quote(self) -> CallToolResult:
        request = self._backend.options.request(self._arguments, self._meta)
        return _result(wire.to_plain(await self._backend.quote(request)))

    async def _run(self) -> CallToolResult:
        options = self._backend.options
        request = options.request(self._without("idempotency_key"), self._meta)
        if request.quote:
            await self._require_within_options(request.quote)
        how = options.key_in(self._meta | self._arguments) or self._unkeyed
        seconds, follow = self._wait_seconds, self._follow
        return _task_outcome(await self._backend.submit(request, how, seconds, on_accepted=follow))

    async def _require_within_options(self, quote_id: str) -> None:
        """The quote may have been made by a request with another cap, or for another listing."""
        options = self._backend.options.capped_by(self._meta)
        if not (found := await self._backend.quoted(quote_id)):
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
        self._follow(asked.task)
        task = await self._backend.task(asked.task, self._wait_seconds)
        if asked.step is None:
            return _task_outcome(task)
        for step in task.steps:
            if step.name == asked.step:
                output = task.output if len(task.steps) == 1 else step.output
                return _result(wire.to_plain(replace(step, output=output)))
        raise NotFound(f"This task has no step {quoted(asked.step)}. Its steps have their names.")

    async def _reply(self) -> CallToolResult:
        reply = wire.convert(self._without("task"), Reply)
        task_id = wire.convert({"task": self._arguments.get("task")}, _Named).task
        return _task_outcome(await self._backend.reply(task_id, reply, self._wait_seconds))

    async def _cancel(self) -> CallToolResult:
        return _task_result(await self._backend.cancel(self._task_id()))

    def _task_id(self) -> str:
        return wire.convert(self._arguments, _Named).task

    def _without(self, name: str) -> Json:
        return {key: value for key, value in self._arguments.items() if key != name}


def _result(value: Json, meta: Json | None = None) -> CallToolResult:
    text = TextContent(text=as_json(value))
    return CallToolResult(content=[text], structured_content=value, _meta=meta)


def _task_outcome(task: Task) -> CallToolResult:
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
    text = f"{problem.code}: {problem.detail}{_NEXT_STEPS.get(problem.code, '')}"
    meta["error"] = {"code": problem.code, "detail": problem.detail, "retryable": retryable}
    return CallToolResult(content=[TextContent(text=text)], is_error=True, _meta=meta)
