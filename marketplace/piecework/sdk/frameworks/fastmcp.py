"""The binding for FastMCP. Each tool of a server is a capability."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from fastmcp import Client, FastMCP
from fastmcp.exceptions import ToolError, ValidationError
from fastmcp.server.middleware import Middleware

from piecework.sdk.agent.type_hints import TypedValue
from piecework.sdk.errors import AgentError
from piecework.sdk.frameworks.bindings import Binding, Call, Input, hint_for, record
from piecework_schemas.errors import InvalidManifest, did_you_mean, quoted
from piecework_schemas.messages import INVALID_INPUT

#: What a call's tool raised. A client gets only its text, which may hold the seller's secrets.
_raised: ContextVar[list[Exception] | None] = ContextVar("raised", default=None)


class Server(Binding):
    kind = FastMCP
    is_chat = False
    can_stream = False

    def __init__(self, server: Any) -> None:
        super().__init__(server)
        if not any(isinstance(each, _KeepErrors) for each in server.middleware):
            server.middleware.insert(0, _KeepErrors())

    def offered(self, id: str, tools: Sequence[str] | None) -> dict[str, Binding]:
        with ThreadPoolExecutor(1) as thread:  # This thread's event loop may be running.
            listed = thread.submit(asyncio.run, self.target.list_tools()).result()
        known = {tool.name: tool for tool in listed}
        offered: dict[str, Binding] = {}
        for name in known if tools is None else tools:
            if name not in known:
                hint = did_you_mean(name, known)
                raise InvalidManifest(f"the server has no tool {quoted(name)}.{hint}")
            if (tool_id := f"{id}.{re.sub('[^a-z0-9_-]', '_', name.lower())}") in offered:
                raise InvalidManifest(f"two tools would be {tool_id}. Choose one with tools=.")
            offered[tool_id] = _Tool(self.target, known[name])
        return offered

    async def run(self, call: Call) -> Any:
        return (await self._call(call, **call.options)).data

    async def _call(self, call: Call, tool: str, **options: Any) -> Any:
        async def report(done: float, total: float | None, message: str | None) -> None:
            call.run.context.progress(message or f"{done:g}" + (f" of {total:g}" if total else ""))

        call.run.start_tool(tool)
        raised: list[Exception] = []
        _raised.set(raised)
        async with Client(self.target, progress_handler=report) as client:
            try:
                return await client.call_tool(tool, call.input, **options)
            except ToolError as error:
                failure = raised[-1] if raised else error
        raise _for_customer(failure)


class _Tool(Server):
    def __init__(self, server: Any, tool: Any) -> None:
        super().__init__(server)
        self._name = tool.name
        self.description = tool.description
        self.inputs = {
            name: Input(hint_for(part.schema), part.is_required)
            for name, part in _properties(tool.parameters).items()
        }
        self.has_effects = not (tool.annotations and tool.annotations.read_only_hint)
        if outputs := _properties(tool.output_schema or {}):
            self.result = record(outputs)
        elif tool.output_schema:
            self.result = dict[str, Any]

    async def run(self, call: Call) -> Any:
        result = await self._call(call, self._name, **call.options)
        if self.result is not str:
            return result.structured_content
        if any(block.type != "text" for block in result.content):
            raise TypeError(f"{self._name} gave a file. To sell that, use `piecework bridge`")
        return "\n".join(block.text for block in result.content) or "Done."


def _properties(schema: Mapping[str, Any]) -> dict[str, TypedValue]:
    shared = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {
        name: TypedValue(name in schema.get("required", ()), each | shared)
        for name, each in schema.get("properties", {}).items()
    }


def _for_customer(error: BaseException) -> BaseException:
    """A tool's own `ToolError` is meant for its caller. FastMCP wraps other errors in one."""
    if isinstance(error, ValidationError):
        return AgentError(INVALID_INPUT, str(error))
    if not isinstance(error, ToolError):
        return error
    return (
        _for_customer(error.__cause__) if error.__cause__ else AgentError("tool_error", str(error))
    )


class _KeepErrors(Middleware):
    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        try:
            return await call_next(context)
        except Exception as error:
            if (raised := _raised.get()) is not None:
                raised.append(error)
            raise


BINDING = Server
