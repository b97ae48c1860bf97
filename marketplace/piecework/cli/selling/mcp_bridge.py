"""The MCP bridge: an agent that forwards each capability to a tool of a local stdio server."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from piecework.sdk.agent.agent import Agent
from piecework.sdk.agent.concurrency import race
from piecework.sdk.agent.context import Context
from piecework.sdk.client.saved_login import effective_login
from piecework.sdk.errors import AgentError
from piecework_adapters.connectors.calls import Attachment, require_small, sanitized, wanted_parts
from piecework_adapters.connectors.mcp.stdio import StdioServer
from piecework_adapters.connectors.parts import FILE, FILES, strings_in
from piecework_adapters.connectors.tool_lists import text_at
from piecework_schemas import wire
from piecework_schemas.errors import (
    Forbidden,
    InvalidInput,
    InvalidManifest,
    NotFound,
    did_you_mean,
    quoted,
)
from piecework_schemas.files import File
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.messages import INVALID_INPUT, Failure
from piecework_schemas.names import is_id
from piecework_schemas.runtimes import McpRuntime


async def serve_bridged(
    manifest: Manifest,
    command: Sequence[str],
    environment: Mapping[str, str],
    capacity: int,
    stop: asyncio.Event,
) -> None:
    """Nothing is published until the server has shown that it has the manifest's tools."""
    runtime, program = manifest.runtime, StdioServer(command, environment)
    if not isinstance(runtime, McpRuntime) or not runtime.is_bridged:
        raise InvalidManifest("runtime: a bridge serves one of kind mcp that has no url.")
    tools = {capability.id: runtime.tools[capability.id] for capability in manifest.capabilities}
    login, has_started = effective_login(os.environ), asyncio.Event()

    async def serve() -> None:
        async with program.running():
            _require_tools(tools, await program.listed())
            has_started.set()
            agent = _BridgedAgent(manifest, tools, program)
            await agent.serve(login.url, login.api_key, capacity=capacity, stop=stop)

    async def stop_while_starting() -> None:
        await stop.wait()
        if has_started.is_set():
            await asyncio.Future()

    await race(serve(), stop_while_starting())


def _require_tools(tools: Mapping[str, str], listed: dict[str, Any]) -> None:
    known = [text_at(tool, "name") for tool in listed["tools"]]
    for name in tools.values():
        if name not in known:
            raise InvalidManifest(
                f"runtime.tools: the server has no tool {quoted(name)}.{did_you_mean(name, known)}"
            )


class _BridgedAgent(Agent):
    def __init__(self, manifest: Manifest, tools: Mapping[str, str], program: StdioServer) -> None:
        super().__init__(manifest.name, version=manifest.version, description=manifest.description)
        self._published = manifest
        for capability in manifest.capabilities:
            self._offer(capability, tools[capability.id], program)

    def manifest(self) -> Manifest:
        return self._published

    def _offer(self, capability: Capability, tool: str, program: StdioServer) -> None:
        wanted, terms = wanted_parts(capability), wire.to_plain(capability)
        terms.pop("read_only", None)

        # A tool may well have an argument called "context".
        async def forward(_piecework_context: Context, **input: Any) -> dict[str, Any]:
            files = _GrantedFiles(_piecework_context, may_store=bool(wanted & {FILE, FILES}))
            await files.find_in(input)
            result = await program.call(tool, input, wanted, files, _piecework_context.progress)
            if isinstance(result, Failure):
                raise _as_error(result)
            return result.data

        self.capability(terms.pop("id"), **terms)(forward)


class _GrantedFiles:
    def __init__(self, context: Context, *, may_store: bool) -> None:
        self.given: dict[str, File] = {}
        self.may_store = may_store
        self._context = context

    async def find_in(self, input: dict[str, Any]) -> None:
        """A bridge has no dictionary, so it asks which of the ids are this step's files."""
        for text in strings_in(input):
            if text.startswith("file_") and is_id(text):
                with suppress(Forbidden, NotFound):
                    self.given[text] = await self._context.file(text)
        try:
            require_small(sum(file.size for file in self.given.values()))
        except InvalidInput as fault:
            raise AgentError(INVALID_INPUT, fault.detail) from None

    async def read(self, file_id: str) -> Attachment:
        file = self.given[file_id]
        return Attachment(file.name, file.media_type, await self._context.download(file_id))

    async def store(self, attachment: Attachment) -> str:
        file = sanitized(attachment)
        return (await self._context.upload(file.content, file.name, media_type=file.media_type)).id


def _as_error(failure: Failure) -> AgentError:
    return AgentError(
        failure.code,
        failure.message,
        retryable=failure.retryable,
        nothing_done=failure.nothing_done,
    )
