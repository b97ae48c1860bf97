"""The delay of a stream's first piece, and what a thousand streams at once cost the server.

Usage: python -m benchmarks.streams [STREAMS] [--seconds SECONDS]

Each piece is the time at which the agent wrote it, so its reader knows how long it took.
"""

import asyncio
import json
import re
import resource
import statistics
import time
from argparse import ArgumentParser
from contextlib import closing

import asyncpg
import uvloop

from benchmarks import gauges, load, rig, targets
from piecework import Agent, Context

_PIECES_PER_SECOND = 20
_FIRST_PIECES = 100
#: The streams write in so many groups, one after another, and not all in the same instant.
_GROUPS = 10
_AT_ONCE = 16
_INPUT = {"message": "Go on."}
_CALL = json.dumps({"capability": "text.tell_time", "input": _INPUT}).encode()
_MESSAGES = [{"role": "user", "content": _INPUT["message"]}]
_CHAT = json.dumps({"model": "text.tell_time", "messages": _MESSAGES, "stream": True}).encode()
_PIECE = re.compile(rb"<(\d+\.\d{6})>")
_COMPLETED = re.compile(rb'"type":"task","at":"[^"]+","status":"completed"|\[DONE\]')


class Writer:
    """An agent on the SDK. It streams when it is told to, until it is told to finish."""

    def __init__(self) -> None:
        self.agent = Agent("writer", version="1.0.0", description="Tells the time.")
        self.running: dict[str, Context] = {}
        self.finish = asyncio.Event()
        self.writes_at_once = False
        self.agent.capability(
            "text.tell_time", outputs=["reply"], streams="reply", price="0.001", timeout_seconds=600
        )(self._answer)

    async def _answer(self, message: str, context: Context) -> None:
        """Tells the time, again and again."""
        self.running[context.task_id] = context
        if self.writes_at_once:
            write(context)
        await self.finish.wait()

    def end_all(self) -> None:
        self.finish.set()
        self.finish, self.running = asyncio.Event(), {}


def write(context: Context) -> None:
    context.stream(f"<{time.monotonic():.6f}>")


class Reader(asyncio.Protocol):
    """Notes when each part of an answer came, and parses nothing until the end."""

    def __init__(self) -> None:
        self.parts: list[tuple[float, bytes]] = []
        self._arrived = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.parts.append((time.monotonic(), data))
        self._arrived.set()

    async def until(self, pattern: re.Pattern[bytes]) -> float:
        """When the pattern came."""
        seen = 0
        while True:
            for at, data in self.parts[seen:]:
                if pattern.search(data):
                    return at
            seen = len(self.parts)
            self._arrived.clear()
            await self._arrived.wait()

    def delays(self) -> list[float]:
        """Of every piece, in seconds. The pieces must be in order, and none doubled."""
        pieces = [(at, float(sent)) for at, data in self.parts for sent in _PIECE.findall(data)]
        if [sent for _, sent in pieces] != sorted({sent for _, sent in pieces}):
            raise SystemExit("A stream's pieces came twice, or out of order.")
        return [at - sent for at, sent in pieces]


class Customers:
    def __init__(self, market: rig.Rig, writer: Writer) -> None:
        self._port, self._keys = market.port, market.customer_keys(targets.KEYS)
        self._writer = writer
        self._ordering = asyncio.Semaphore(_AT_ONCE)
        self.orders = 0

    async def follow_new_task(self) -> tuple[asyncio.Transport, Reader]:
        async with self._ordering:
            key = self._next_key()
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            with closing(writer):
                writer.write(load.post(_CALL, key, wait_seconds=0))
                task_id = json.loads(await load.answer(reader, 202, b"pending"))["id"]
            connection = await self._send(
                load.get(f"/v1/tasks/{task_id}/events", key, wait_seconds=0)
            )
            await connection[1].until(re.compile(b"pending"))
            return connection

    async def chat(self) -> tuple[asyncio.Transport, Reader]:
        return await self._send(
            load.post(_CHAT, self._next_key(), path="/openai/v1/chat/completions")
        )

    async def first_piece_ms(self, way: str) -> float:
        """From the agent's writing for a reader who waits, and otherwise from the order."""
        self._writer.writes_at_once, began = way != "waiting", time.monotonic()
        transport, reader = await (self.chat() if way == "chat" else self.follow_new_task())
        with closing(transport):
            if way == "waiting":
                await self.until_running(1)
                began = time.monotonic()
                write(*self._writer.running.values())
            came = await reader.until(_PIECE)
            self._writer.end_all()
            await reader.until(_COMPLETED)
        return (came - began) * 1000

    async def until_running(self, count: int) -> None:
        while len(self._writer.running) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.005)

    async def _send(self, request: bytes) -> tuple[asyncio.Transport, Reader]:
        loop = asyncio.get_running_loop()
        transport, reader = await loop.create_connection(Reader, "127.0.0.1", self._port)
        transport.write(request)
        return transport, reader

    def _next_key(self) -> str:
        self.orders += 1
        return self._keys[self.orders % len(self._keys)]


async def _first_pieces(customers: Customers) -> None:
    for way, label in (
        ("waiting", "from the agent to a reader of the events"),
        ("events", "from the order, then reading its events"),
        ("chat", "from the order, through the OpenAI gateway"),
    ):
        times = sorted([await customers.first_piece_ms(way) for _ in range(_FIRST_PIECES)])
        median, slow = statistics.median(times), times[len(times) * 95 // 100]
        print(f"The first piece, {label}: median {median:.1f} ms, p95 {slow:.1f} ms")


async def _write_for(seconds: float, contexts: list[Context]) -> int:
    """Every stream writes its share, however late. Returns how many pieces that makes."""
    began, turns = time.monotonic(), round(seconds * _PIECES_PER_SECOND)
    for turn in range(turns * _GROUPS):
        await asyncio.sleep(began + turn / _GROUPS / _PIECES_PER_SECOND - time.monotonic())
        for context in contexts[turn % _GROUPS :: _GROUPS]:
            write(context)
    return turns * len(contexts)


async def _many_streams(
    market: rig.Served, customers: Customers, writer: Writer, count: int, seconds: float
) -> None:
    writer.writes_at_once = False
    connections = await asyncio.gather(*(customers.follow_new_task() for _ in range(count)))
    await customers.until_running(count)
    for _, reader in connections:
        await reader.until(re.compile(b'"type":"step"'))
    database, pid = await asyncpg.connect(market.database_url), market.server_pid
    saves = "SELECT sum(revision), pg_current_xact_id()::text::bigint FROM tasks"
    before, cpu, began = (await database.fetch(saves))[0], gauges.cpu_seconds(pid), time.monotonic()
    own_cpu = time.process_time()
    pieces = await _write_for(seconds, list(writer.running.values()))
    took, cpu = time.monotonic() - began, gauges.cpu_seconds(pid) - cpu
    own_cpu = time.process_time() - own_cpu
    after, resident_mib = (await database.fetch(saves))[0], gauges.resident_mib(pid)
    await database.close()
    writer.end_all()
    for transport, reader in connections:
        await reader.until(_COMPLETED)
        transport.close()
    delays = sorted(delay for _, reader in connections for delay in reader.delays())
    if len(delays) != pieces:
        raise SystemExit(f"{pieces:,} pieces were written, and {len(delays):,} were read.")
    megabytes = max(resident_mib, gauges.resident_mib(pid)) * 2**20 / 1e6
    print(
        f"{count:,} streams: {pieces:,} pieces at {pieces / took:,.0f} a second, each read once\n"
        f"  delay: median {statistics.median(delays) * 1000:.1f} ms, "
        f"p99 {delays[len(delays) * 99 // 100] * 1000:.1f} ms\n"
        f"  server: {megabytes:.0f} MB, {cpu / pieces * 1e6:.0f} µs of CPU a piece\n"
        f"  the agent and the readers: {own_cpu / pieces * 1e6:.0f} µs of CPU a piece\n"
        f"  database: {after[0] - before[0]} saves of a task, "
        f"{after[1] - before[1] - 1} writing transactions of any kind"
    )


async def _run(market: rig.Served, count: int, seconds: float) -> int:
    writer, key = Writer(), market.operator.create_account("writer").api_key
    async with writer.agent.serving(market.url, key, capacity=count):
        customers = Customers(market, writer)
        await _first_pieces(customers)
        await _many_streams(market, customers, writer, count, seconds)
    return customers.orders


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="?", type=int, default=1_000)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with rig.served() as market:
        market.require_paid(uvloop.run(_run(market, options.streams, options.seconds)))


if __name__ == "__main__":
    main()
