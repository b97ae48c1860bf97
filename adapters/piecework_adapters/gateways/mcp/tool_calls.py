"""What the MCP gateway's tools do."""

import re
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Annotated, Any

from mcp import MCPError
from mcp.types import INVALID_PARAMS
from msgspec import Meta, Struct
from msgspec.structs import replace

from piecework_adapters.gateways.backend import (
    GatewayBackend,
    Json,
    Offering,
    UnkeyedRequest,
    properties_of,
)
from piecework_adapters.gateways.mcp import arguments, results, tasks, tool_definitions
from piecework_adapters.gateways.mcp.transport import Exchange
from piecework_adapters.gateways.options import OptionLayout
from piecework_adapters.gateways.payloads import is_retryable
from piecework_schemas import wire
from piecework_schemas.catalog import SearchQuery
from piecework_schemas.errors import InvalidRequest, NotFound, PriceAboveCap, quoted
from piecework_schemas.names import Id, Label
from piecework_schemas.requests import Reply, TaskRequest
from piecework_schemas.tasks import Problem, Task, is_finished_or_asking

_SEARCH_HITS = 10
#: Many clients time out after a minute, and their model then orders and pays for the task again.
_GENERAL_WAIT_SECONDS = 50
#: The user agents of such clients: the TypeScript SDK's runtimes, and hosts with the same limit.
_GIVES_UP_IN_A_MINUTE = re.compile(
    r"node|undici|bun/|deno/|mozilla|cursor|codex|openai-mcp", re.IGNORECASE
)
_LAYOUT = OptionLayout(
    homes=(("params", "_meta"),), home_name="in the call's _meta", data=(("params", "arguments"),)
)


class _Call(Struct):
    name: str
    arguments: Any = None


class _Named(Struct, forbid_unknown_fields=True):
    task: Id


class _Awaited(_Named, forbid_unknown_fields=True):
    step: Label | None = None
    wait_seconds: Annotated[float, Meta(ge=0)] = _GENERAL_WAIT_SECONDS


class _Paged(Struct):
    cursor: Label | None = None


class ToolCall:
    def __init__(
        self, backend: GatewayBackend, exchange: Exchange, follow: Callable[[str], None]
    ) -> None:
        """`follow` is told of the task whose progress the client is to hear."""
        call = wire.convert(exchange.params, _Call)
        self._name = call.name
        self._arguments = arguments.of_tool(call.name, call.arguments)
        self._backend = backend
        self._exchange = exchange
        self._meta = exchange.meta
        self._follow = follow
        self._wait_seconds = min(backend.wait_seconds, _GENERAL_WAIT_SECONDS)

    async def make(self) -> Json:
        """Only an unknown tool is a protocol error. Others are results, for the model to read."""
        try:
            _LAYOUT.refuse_stray_options(self._exchange.whole)
            return await _GENERAL_TOOLS.get(self._name, ToolCall._buy)(self)
        except MCPError:
            raise
        except Exception as fault:
            error = self._backend.explain(fault)
            return results.failure(Problem(error.code, error.detail), retryable=is_retryable(error))

    async def _buy(self) -> Json:
        backend, options, offering = self._backend, self._backend.options, await self._offering()
        input = await arguments.as_input(self._arguments, offering.inputs.fields, backend)
        request = options.call(offering.id, input, self._meta)
        seconds = self._wait_seconds if self._is_impatient() else backend.wait_seconds
        began_at, task = monotonic(), await self._submit(request, self._meta, seconds)
        if handle := tasks.handle_for(task, self._exchange, is_whole=False):
            return handle
        waited_seconds = 0 if backend.has_own_wait else monotonic() - began_at
        return await results.of_output(task, backend, self._exchange.revision, waited_seconds)

    def _is_impatient(self) -> bool:
        if self._backend.has_own_wait or self._exchange.progress_token is not None:
            return False
        return bool(_GIVES_UP_IN_A_MINUTE.match(self._exchange.headers.get("user-agent", "")))

    async def _submit(self, request: TaskRequest, keyed: Json, seconds: float) -> Task:
        backend, exchange = self._backend, self._exchange
        handle_after = tasks.seconds_before_handle(exchange)
        if handle_after is not None and not backend.has_own_wait:
            seconds = handle_after
        how = backend.options.key_in(keyed) or UnkeyedRequest(
            request_id=exchange.call_name(exchange.id),
            may_repeat=handle_after is None and not backend.has_own_wait,
        )
        follow = self._follow if handle_after is None else None
        return await backend.submit(request, how, seconds, on_accepted=follow)

    async def _offering(self) -> Offering:
        agent = self._backend.options.agent or self._meta.get("agent")
        try:
            return await self._backend.catalog.tool(self._name, str(agent) if agent else None)
        except NotFound:
            advice = f"Find one with {tool_definitions.SEARCH}."
            raise MCPError(
                INVALID_PARAMS, f"There is no tool {quoted(self._name)}. {advice}"
            ) from None

    async def _search(self) -> Json:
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
        return results.of_value(found | {"input_fields": inputs})

    async def _quote(self) -> Json:
        return results.of_value(await self._backend.quote(await self._request(self._arguments)))

    async def _run(self) -> Json:
        request = await self._request(self._without("idempotency_key"))
        if request.quote:
            await self._require_within_options(request.quote)
        task = await self._submit(request, self._meta | self._arguments, self._wait_seconds)
        return tasks.handle_for(task, self._exchange, is_whole=True) or await self._outcome(task)

    async def _request(self, asked: Json) -> TaskRequest:
        backend = self._backend
        request = backend.options.request(asked, self._meta)
        fields = backend.catalog.fields_named(request.input)
        if request.capability:
            # The planner has the better words for a capability that is not on offer.
            with suppress(NotFound):
                offering = await backend.catalog.offering(request.capability, request.agent)
                fields += offering.inputs.fields
        return replace(request, input=await arguments.as_input(request.input, fields, backend))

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

    async def _task(self) -> Json:
        asked = wire.convert(self._arguments, _Awaited)
        self._follow(asked.task)
        task = await self._backend.task(asked.task, min(self._wait_seconds, asked.wait_seconds))
        if is_finished_or_asking(task):
            await self._backend.mark_delivered(task.id)
        if asked.step is None:
            return await self._outcome(task)
        for step in task.steps:
            if step.name == asked.step:
                output = task.output if len(task.steps) == 1 else step.output
                return results.of_value(replace(step, output=output))
        raise NotFound(f"This task has no step {quoted(asked.step)}. Its steps have their names.")

    async def _reply(self) -> Json:
        backend, reply = self._backend, wire.convert(self._without("task"), Reply)
        task_id = wire.convert({"task": self._arguments.get("task")}, _Named).task
        reply = await arguments.as_reply(reply, await backend.task(task_id, 0), backend)
        return await self._outcome(await backend.reply(task_id, reply, self._wait_seconds))

    async def _cancel(self) -> Json:
        task = await self._backend.cancel(wire.convert(self._arguments, _Named).task)
        return await self._outcome(task) | {"isError": False}

    async def _outcome(self, task: Task) -> Json:
        return await results.of_task(task, self._backend, self._exchange.revision)

    def _without(self, name: str) -> Json:
        return {key: value for key, value in self._arguments.items() if key != name}


_GENERAL_TOOLS = {
    tool_definitions.SEARCH: ToolCall._search,
    tool_definitions.QUOTE: ToolCall._quote,
    tool_definitions.RUN: ToolCall._run,
    tool_definitions.TASK: ToolCall._task,
    tool_definitions.REPLY: ToolCall._reply,
    tool_definitions.CANCEL: ToolCall._cancel,
}
