"""A quiet customer alone, beside floods and beside a hanging agent; and how soon refusals come.

The floods are of the worst kind: they ignore `Retry-After`, and send again at once.
The rounds of `benchmarks.stalls` follow.

Usage: python -m benchmarks.overload [SECONDS_A_ROUND]
"""

import asyncio
import json
import multiprocessing
import re
import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager, closing

import uvloop

from benchmarks import load, rig, stalls
from piecework import Agent

_KEYS = 20
_HUNG_TASKS = 5_000
_HUNG_AT_ONCE = 50
#: A step waits ten seconds for room, and these must still be waiting.
_ORDERING_SECONDS = 5
_QUIET_PAUSE_SECONDS = 0.02
_SETTLE_SECONDS = 2
_LENGTH = re.compile(rb"content-length: (\d+)")
_CALL = json.dumps({"capability": "text.count_words", "input": {"text": "one two three"}}).encode()
_PONDER = json.dumps({"capability": "text.ponder", "input": {"text": "Hm."}}).encode()

#: By what came of each request, the seconds that it took.
Timings = dict[str, list[float]]
_Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def _exchange(link: _Link, request: bytes, timings: Timings) -> None:
    (reader, writer), sent_at = link, time.perf_counter()
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    length = _LENGTH.search(head)
    body = await reader.readexactly(int(length[1]) if length else 0)
    timings[_outcome(head, body)].append(time.perf_counter() - sent_at)


def _outcome(head: bytes, body: bytes) -> str:
    if (status := head[9:12].decode()) in ("429", "503") and b"retry-after" not in head:
        raise RuntimeError(f"A refusal without Retry-After: {head + body!r}")
    if status == "201":
        return "completed" if b'"status":"completed","output"' in body else "failed"
    return status


def _connect(port: int) -> Awaitable[_Link]:
    return asyncio.open_connection("127.0.0.1", port)


async def _flood_for(seconds: float, port: int, requests: Sequence[bytes]) -> Timings:
    """One connection for each of `requests`."""

    async def repeat(link: _Link, request: bytes) -> None:
        with closing(link[1]):
            while time.perf_counter() < until:
                await _exchange(link, request, timings)

    timings: Timings = defaultdict(list)
    links = [await _connect(port) for _ in requests]
    until = time.perf_counter() + seconds
    await asyncio.gather(*map(repeat, links, requests))
    return timings


def _flood(seconds: float, port: int, requests: Sequence[bytes]) -> Timings:
    return uvloop.run(_flood_for(seconds, port, requests))


def _show(who: str, timings: Timings) -> None:
    for outcome, seconds in sorted(timings.items()):
        p99 = sorted(seconds)[len(seconds) * 99 // 100]
        print(
            f"  {who:19}{outcome:10}{len(seconds):8,}"
            f"   median {statistics.median(seconds) * 1000:7.1f} ms   p99 {p99 * 1000:7.1f} ms"
        )


class Rounds:
    """The quiet customer calls on a connection that it keeps, and on a new one each time."""

    def __init__(self, market: rig.Rig, link: _Link, seconds: float) -> None:
        self._port = market.port
        self._link = link
        self._seconds = seconds
        self._order = load.post(_CALL, market.operator.create_account("quiet").api_key)
        market.operator.credit("quiet", "1000", reason="Benchmark")

    async def quietly(self, title: str) -> None:
        print(title)
        kept, new = await asyncio.gather(self._call_on(self._link), self._call_on(None))
        _show("quiet", kept)
        _show("quiet, connecting", new)

    async def _call_on(self, kept: _Link | None) -> Timings:
        timings: Timings = defaultdict(list)
        until = time.perf_counter() + self._seconds
        while time.perf_counter() < until:
            link = kept or await _connect(self._port)
            await _exchange(link, self._order, timings)
            if not kept:
                link[1].close()
            await asyncio.sleep(_QUIET_PAUSE_SECONDS)
        return timings

    async def beside(self, title: str, requests: Sequence[bytes]) -> None:
        """The flood has a process of its own, so that it does not hold up the quiet client."""
        loop, seconds = asyncio.get_running_loop(), self._seconds + 2 * _SETTLE_SECONDS
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            await loop.run_in_executor(process, _flood, 0, self._port, [])
            flood = loop.run_in_executor(process, _flood, seconds, self._port, requests)
            await asyncio.sleep(_SETTLE_SECONDS)
            await self.quietly(f"Beside {len(requests):,} connections of {title}")
            _show("flood", await flood)


@asynccontextmanager
async def _hanging_agent(market: rig.Rig) -> AsyncIterator[None]:
    """It is given tasks until its instance is full, and many more wait for room."""
    agent, over = Agent("hanging", version="1.0.0", description="Never answers."), asyncio.Event()

    @agent.capability("text.ponder", outputs=["summary"], price="0", timeout_seconds=600)
    async def ponder(text: str) -> dict[str, str]:
        """Thinks about a text until the round is over."""
        await over.wait()
        return {"summary": text}

    key = market.operator.create_account("hanger").api_key
    # An account that has never had money may have few unfinished tasks.
    market.operator.credit("hanger", "1", reason="Benchmark")
    async with agent.serving(market.url, key):
        await _order_many(market.port, load.post(_PONDER, key, wait_seconds=0))
        yield
        over.set()


async def _order_many(port: int, request: bytes) -> None:
    async def repeat() -> None:
        link = await _connect(port)
        with closing(link[1]):
            while len(timings["202"]) < _HUNG_TASKS and time.perf_counter() < until:
                await _exchange(link, request, timings)

    timings: Timings = defaultdict(list)
    until = time.perf_counter() + _ORDERING_SECONDS
    await asyncio.gather(*(repeat() for _ in range(_HUNG_AT_ONCE)))
    print(f"{len(timings['202']):,} tasks have been ordered from an agent that hangs")


async def _run(market: rig.Rig, seconds: float) -> None:
    keys = market.customer_keys(_KEYS)
    rounds = Rounds(market, await _connect(market.port), seconds)
    orders = [load.post(_CALL, keys[n % _KEYS]) for n in range(3_000)]
    reads = [load.get("/v1/tasks", keys[n % _KEYS], wait_seconds=0) for n in range(500)]
    await rounds.quietly("Alone")
    await rounds.beside("orders", orders[:500])
    await rounds.beside("orders", orders)
    await rounds.beside("reads", reads)
    await rounds.beside("wrong keys", [load.post(_CALL, f"wrong {n}") for n in range(500)])
    async with _hanging_agent(market):
        await rounds.quietly("Beside that agent")


def main(seconds: float) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with rig.marketplace() as market:
        uvloop.run(_run(market, seconds))
        if not (books := market.operator.audit()).ok:
            raise SystemExit(f"The books do not balance: {books}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 4)
    stalls.main()
