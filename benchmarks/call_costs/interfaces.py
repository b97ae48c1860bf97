"""The ways to make a paid call. Each sends a text, and must get it back with a full stop."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

from benchmarks import load
from benchmarks.load import Call, Connection
from piecework import AsyncClient, Client
from piecework_schemas import wire
from piecework_schemas.tasks import Task

_TASK_ID = re.compile(rb'"id":"(task_\w+)"')
_ENDED_WELL = re.compile(rb'"type":"task","at":"[^"]+","status":"completed"')
_MCP_REVISION = "2026-07-28"
#: What is replaced in each A2A message, since one that is sent again is a replay.
_MESSAGE_ID = "0" * 32


@dataclass(frozen=True)
class Order:
    port: int
    key: str
    capability: str
    text: str
    batch_rows: int

    @property
    def ending(self) -> bytes:
        """How the answer's text ends. The order's does not, so it cannot pass for the answer."""
        return f'{self.text[-100:]}."'.encode()

    def post(self, *, wait_seconds: int) -> bytes:
        body = wire.encode({"capability": self.capability, "input": {"text": self.text}})
        return load.post(body, self.key, wait_seconds=wait_seconds)


Interface = Callable[[Order], AbstractAsyncContextManager[Call]]


def wait(order: Order) -> AbstractAsyncContextManager[Call]:
    return load.repeating(order.port, order.post(wait_seconds=30), 201, order.ending)


@asynccontextmanager
async def poll(order: Order) -> AsyncIterator[Call]:
    """The order is answered at once, and a second request waits for the result."""
    request = order.post(wait_seconds=0)

    async def call() -> None:
        await _result(connection, order, await _submit(connection, request))

    async with load.connected(order.port) as connection:
        yield call


@asynccontextmanager
async def events(order: Order) -> AsyncIterator[Call]:
    """Three requests: the order, its events to their end, and the result."""
    request = order.post(wait_seconds=0)

    async def call() -> None:
        await _result(connection, order, await _follow(connection, order, request, b""))

    async with load.connected(order.port) as connection:
        yield call


@asynccontextmanager
async def streaming(order: Order) -> AsyncIterator[Call]:
    """Two requests: the order, and its events, which hold the text."""
    request = order.post(wait_seconds=0)
    async with load.connected(order.port) as connection:
        yield partial(_follow, connection, order, request, b'."')


async def _submit(connection: Connection, request: bytes) -> str:
    """The path of the new task."""
    task_id = _TASK_ID.findall(await connection.ask(request, 202, b'"id":"task_'))[0]
    return f"/v1/tasks/{task_id.decode()}"


async def _follow(connection: Connection, order: Order, request: bytes, expected: bytes) -> str:
    path = await _submit(connection, request)
    seen = await connection.ask(
        load.get(f"{path}/events", order.key, wait_seconds=0), 200, expected
    )
    if not _ENDED_WELL.search(seen):
        raise RuntimeError(f"A task did not complete: {seen[-1000:]!r}")
    return path


async def _result(connection: Connection, order: Order, path: str) -> None:
    await connection.ask(load.get(path, order.key, wait_seconds=30), 200, order.ending)


def mcp(order: Order) -> AbstractAsyncContextManager[Call]:
    tool = order.capability.replace(".", "_")
    meta = {
        "io.modelcontextprotocol/protocolVersion": _MCP_REVISION,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    body = _rpc("tools/call", {"name": tool, "arguments": {"text": order.text}, "_meta": meta})
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": _MCP_REVISION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": tool,
    }
    request = load.post(body, order.key, path="/mcp", headers=headers)
    return load.repeating(order.port, request, 200, order.ending)


@asynccontextmanager
async def a2a(order: Order) -> AsyncIterator[Call]:
    message = {
        "messageId": _MESSAGE_ID,
        "role": "ROLE_USER",
        "parts": [{"text": order.text}],
        "metadata": {"skill": order.capability},
    }
    body = _rpc("SendMessage", {"message": message})
    request = load.post(body, order.key, path="/a2a/seller/bench", headers={"A2A-Version": "1.0"})

    async def call() -> None:
        fresh = request.replace(_MESSAGE_ID.encode(), uuid4().hex.encode(), 1)
        await connection.ask(fresh, 200, order.ending)

    async with load.connected(order.port) as connection:
        yield call


def _rpc(method: str, params: object) -> bytes:
    return wire.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def openai(order: Order) -> AbstractAsyncContextManager[Call]:
    chat = {"model": order.capability, "messages": [{"role": "user", "content": order.text}]}
    request = load.post(wire.encode(chat), order.key, path="/openai/v1/chat/completions")
    return load.repeating(order.port, request, 200, order.ending)


def responses(order: Order) -> AbstractAsyncContextManager[Call]:
    asked = {"model": order.capability, "input": order.text}
    request = load.post(wire.encode(asked), order.key, path="/openai/v1/responses")
    return load.repeating(order.port, request, 200, order.ending)


@asynccontextmanager
async def sync_client(order: Order) -> AsyncIterator[Call]:
    def call() -> None:
        _require_extended(client.call(order.capability, {"text": order.text}), order)

    # The loop's own threads are too few for all the connections.
    with (
        Client(f"http://127.0.0.1:{order.port}", order.key) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        yield partial(asyncio.get_running_loop().run_in_executor, thread, call)


@asynccontextmanager
async def async_client(order: Order) -> AsyncIterator[Call]:
    async def call() -> None:
        _require_extended(await client.call(order.capability, {"text": order.text}), order)

    async with AsyncClient(f"http://127.0.0.1:{order.port}", order.key) as client:
        yield call


@asynccontextmanager
async def batch(order: Order) -> AsyncIterator[Call]:
    """Many calls as one: from the upload of the rows to the download of their results."""
    rows = (wire.encode({"text": order.text}) + b"\n") * order.batch_rows

    async def call() -> None:
        done = await client.batch(order.capability, rows, max_price="1000")
        if (await client.batch_results(done.id)).count(order.ending) != order.batch_rows:
            raise RuntimeError(f"Some rows lack their result: {done}")

    async with AsyncClient(f"http://127.0.0.1:{order.port}", order.key) as client:
        yield call


def _require_extended(task: Task, order: Order) -> None:
    if task.output != {"text": order.text + "."}:
        raise RuntimeError(f"An unexpected task: {task!r:.1000}")
