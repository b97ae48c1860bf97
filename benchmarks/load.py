"""A closed-loop load on loopback: each connection sends its next request on getting an answer."""

import asyncio
import re
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

#: Makes one call, and checks its answer.
Call = Callable[[], Awaitable[object]]
#: Opens a connection, on which calls are made one after another.
Caller = Callable[[], AbstractAsyncContextManager[Call]]

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Measured:
    answers: int
    per_second: float
    median_ms: float
    p99_ms: float


def post(
    body: bytes,
    api_key: str,
    *,
    path: str = "/v1/tasks",
    wait_seconds: int = 30,
    headers: Mapping[str, str] | None = None,
) -> bytes:
    content = {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})}
    lines = "".join(f"{name}: {value}\r\n" for name, value in content.items())
    return f"{_head('POST', path, api_key, wait_seconds)}{lines}\r\n".encode() + body


def get(path: str, api_key: str, *, wait_seconds: int) -> bytes:
    return (_head("GET", path, api_key, wait_seconds) + "\r\n").encode()


def _head(method: str, path: str, api_key: str, wait_seconds: int) -> str:
    return (
        f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {api_key}\r\nPrefer: wait={wait_seconds}\r\n"
    )


async def answer(reader: asyncio.StreamReader, status: int, expected: bytes) -> bytes:
    """The body of the next answer, which must have this status and hold `expected`."""
    head = await reader.readuntil(b"\r\n\r\n")
    if length := _LENGTH.search(head):
        body = await reader.readexactly(int(length[1]))
    else:
        body = await _chunks(reader) if b"chunked" in head else b""
    if not head.startswith(b"HTTP/1.1 %d" % status) or expected not in body:
        raise RuntimeError(f"An unexpected answer: {head + body[:2000]!r}")
    return body


async def _chunks(reader: asyncio.StreamReader) -> bytes:
    chunks = []
    while size := int(await reader.readline(), 16):
        chunks.append((await reader.readexactly(size + 2))[:-2])
    await reader.readline()
    return b"".join(chunks)


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def ask(self, request: bytes, status: int, expected: bytes) -> Awaitable[bytes]:
        self.writer.write(request)
        return answer(self.reader, status, expected)


@asynccontextmanager
async def connected(port: int) -> AsyncIterator[Connection]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        yield Connection(reader, writer)


@asynccontextmanager
async def repeating(port: int, request: bytes, status: int, expected: bytes) -> AsyncIterator[Call]:
    """A caller whose calls are all this one request."""
    async with connected(port) as connection:
        yield partial(connection.ask, request, status, expected)


async def measure(callers: Sequence[Caller], seconds: float) -> Measured:
    async with AsyncExitStack() as stack:
        calls = [await stack.enter_async_context(caller()) for caller in callers]
        started = time.perf_counter()
        found = await asyncio.gather(*(_repeat(call, started + seconds) for call in calls))
        elapsed = time.perf_counter() - started
    latencies = sorted(chain.from_iterable(found))
    return Measured(
        answers=len(latencies),
        per_second=len(latencies) / elapsed,
        median_ms=statistics.median(latencies) * 1000,
        p99_ms=latencies[len(latencies) * 99 // 100] * 1000,
    )


async def _repeat(call: Call, until: float) -> list[float]:
    latencies: list[float] = []
    while (sent := time.perf_counter()) < until or not latencies:
        await call()
        latencies.append(time.perf_counter() - sent)
    return latencies
