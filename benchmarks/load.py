"""A closed-loop load on loopback: each connection sends its next request on getting an answer."""

import asyncio
import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Measured:
    answers: int
    per_second: float
    median_ms: float
    p99_ms: float


def post(body: bytes, api_key: str, *, path: str = "/v1/tasks", wait_seconds: int = 30) -> bytes:
    content = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    return (_head("POST", path, api_key, wait_seconds) + content).encode() + body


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
    length = _LENGTH.search(head)
    body = await reader.readexactly(int(length[1]) if length else 0)
    if not head.startswith(b"HTTP/1.1 %d" % status) or expected not in body:
        raise RuntimeError(f"An unexpected answer: {head + body!r}")
    return body


async def measure(
    port: int, requests: Sequence[bytes], seconds: float, expected: bytes, status: int = 201
) -> Measured:
    """One connection for each of `requests`."""
    started = time.perf_counter()
    loops = (_repeat(port, request, started + seconds, status, expected) for request in requests)
    latencies = sorted(each for found in await asyncio.gather(*loops) for each in found)
    return Measured(
        answers=len(latencies),
        per_second=len(latencies) / (time.perf_counter() - started),
        median_ms=statistics.median(latencies) * 1000,
        p99_ms=latencies[len(latencies) * 99 // 100] * 1000,
    )


async def _repeat(
    port: int, request: bytes, until: float, status: int, expected: bytes
) -> list[float]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies: list[float] = []
    while (sent := time.perf_counter()) < until or not latencies:
        writer.write(request)
        await answer(reader, status, expected)
        latencies.append(time.perf_counter() - sent)
    writer.close()
    return latencies
