"""Runs and supervises a local MCP server over stdio. Only the seller's own CLI uses this."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

from piecework_adapters.connectors.calls import Files
from piecework_adapters.connectors.mcp import tools
from piecework_adapters.connectors.tool_lists import Json
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.messages import Failure, Success

log = logging.getLogger("piecework.bridge")

#: Long enough for a package runner to fetch the server first.
_START_SECONDS = 120
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_OURS = "PIECEWORK_"


class StdioServer:
    """A server process.

    It gets `environment` without Piecework's settings or copies of its keys.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._name = quoted(command[0])
        self._parameters = StdioServerParameters(
            command=command[0], args=list(command[1:]), env=_without_keys(environment)
        )
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Restarts the server whenever it dies. Raises `InvalidRequest` if it never starts."""
        supervisor = asyncio.create_task(self._keep_running())
        try:
            either: list[asyncio.Future[Any]] = [supervisor, self._client]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if supervisor.done():
                supervisor.result()
            yield
        finally:
            supervisor.cancel()
            await asyncio.wait([supervisor])

    async def listed(self) -> Json:
        try:
            async with asyncio.timeout(_START_SECONDS):
                return await tools.list_all(await asyncio.shield(self._client))
        except (MCPError, TimeoutError, ValueError):
            raise InvalidRequest(f"{self._name} did not list its tools.") from None

    async def call(
        self,
        name: str,
        input: Json,
        wanted: frozenset[str],
        files: Files,
        progress: Callable[[str], None],
    ) -> Success | Failure:
        """Calls a tool. If the server is starting, this waits for it."""
        arguments = await tools.with_contents(input, files)
        client = await asyncio.shield(self._client)
        try:
            result = await client.call_tool(
                name, arguments, progress_callback=tools.progress_to(progress)
            )
        except MCPError as error:
            return tools.failure_of(error, input)
        return await tools.outcome_of(result, input, wanted, files)

    async def _keep_running(self) -> None:
        # The handshake comes first, because older servers die of a request that they do not know.
        mode = "legacy"
        if not await self._run(mode) and not await self._run(mode := "auto"):
            raise InvalidRequest(f"{self._name} did not answer as an MCP server does over stdio.")
        loop, pause_seconds = asyncio.get_running_loop(), _FIRST_PAUSE_SECONDS
        while True:
            log.warning("%s has stopped, and will be started again", self._name)
            await asyncio.sleep(pause_seconds)
            started_at = loop.time()
            with suppress(InvalidRequest):
                await self._run(mode)
            has_lasted = loop.time() - started_at > _LONGEST_PAUSE_SECONDS
            longer_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            pause_seconds = _FIRST_PAUSE_SECONDS if has_lasted else longer_seconds

    async def _run(self, mode: str) -> bool:
        """Runs the server until it dies. Returns False if it never answered."""
        has_died, has_answered = asyncio.Event(), False
        try:
            async with AsyncExitStack() as stack:
                client = tools.client_for(self._watched(has_died), mode)
                async with asyncio.timeout(_START_SECONDS):
                    self._client.set_result(await stack.enter_async_context(client))
                has_answered = True
                await has_died.wait()
                self._client = asyncio.get_running_loop().create_future()
        except TimeoutError:
            log.warning("%s did not answer within %s s", self._name, _START_SECONDS)
        except OSError as fault:
            raise InvalidRequest(f"{self._name} cannot be run: {fault.strerror}.") from None
        except Exception as error:
            log.debug("%s failed: %r", self._name, error)
        if self._client.done():
            self._client = asyncio.get_running_loop().create_future()
        return has_answered

    @asynccontextmanager
    async def _watched(self, has_died: asyncio.Event) -> AsyncIterator[tuple[Any, Any]]:
        """Sets `has_died` when the process ends. The SDK reports that only to a pending call."""
        relay, incoming = anyio.create_memory_object_stream[Any]()

        async def pass_on(messages: Any) -> None:
            with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await relay.send(message)
            has_died.set()

        with relay, incoming:
            async with (
                stdio_client(self._parameters, sys.__stderr__ or sys.stderr) as (read, write),
                anyio.create_task_group() as group,
            ):
                group.start_soon(pass_on, read)
                yield incoming, write
                group.cancel_scope.cancel()


async def list_tools(command: Sequence[str], environment: Mapping[str, str]) -> Json:
    """Runs a server just long enough to get the document that `reading.read` takes."""
    program = StdioServer(command, environment)
    async with program.running():
        return await program.listed()


def _without_keys(environment: Mapping[str, str]) -> dict[str, str]:
    ours = {name: value for name, value in environment.items() if name.startswith(_OURS)}
    keys = [value for name, value in ours.items() if value and name.endswith("_KEY")]
    return {
        name: value
        for name, value in environment.items()
        if name not in ours and not any(key in value for key in keys)
    }
