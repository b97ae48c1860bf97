"""Balances, statements, reports and the audit on large books, beside live paid calls.

Usage: python -m benchmarks.books [ENTRIES]
Memory is read from /proc, so this runs on Linux.
"""

import asyncio
import json
import re
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import httpx
import uvloop

from benchmarks import history, load, rig
from piecework import Client
from piecework.server.db.database import Database, reachable
from piecework_metering.ledger import Book
from piecework_metering.statements import months
from piecework_metering.statements.periods import Month
from piecework_schemas.statements import Party

_READS = 21
_LIVE_CONNECTIONS = 4
_CALL = {"capability": "text.count_words", "input": {"text": "one two three"}}
_PAGES = (
    "/v1/balance?",
    "/v1/statements/wallet/current?account=customer",
    "/v1/statements/earnings/current?account=seller",
    "/v1/entries?account=customer",
    "/v1/usage?account=customer",
    "/v1/usage?account=customer&by=key",
    "/v1/usage?account=customer&by=capability&daily=true",
    "/v1/usage?account=seller&book=earnings&by=agent&daily=true",
    "/v1/revenue?",
)
_BACKENDS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"


class Bench:
    def __init__(self, market: rig.Rig, database: Database, http: httpx.AsyncClient) -> None:
        self._market, self._database, self._http = market, database, http

    async def read_pages(self) -> None:
        for path in _PAGES:
            # The operator's own wallet is empty, so the balance is read with the customer's key.
            key = self._market.customer_key if "balance" in path else None
            times_ms = sorted([await self._read(path, key) * 1000 for _ in range(_READS)])
            median = statistics.median(times_ms)
            print(f"  {path.rstrip('?'):60} median {median:6.1f} ms, worst {times_ms[-1]:6.1f} ms")

    async def close_month(self, book: Book, ends_at: datetime) -> None:
        """As a server does once the month is over. It is rolled back, as calls still come in."""
        async with self._database.transaction() as connection:
            started = time.perf_counter()
            closed = await months.close_next(
                connection, book, "UTC", ends_at, (Party("Operator"), Party("Owner"))
            )
            seconds = time.perf_counter() - started
            await connection.rollback()
        entries = closed.entries if closed else 0
        print(f"  Closing the {book.name} statement of {entries:,} entries: {seconds:.2f} s")

    async def audit(self) -> str:
        books = (await self._http.get("/v1/audit")).raise_for_status().json()
        if not books["ok"]:
            raise SystemExit(f"The books do not balance: {books['problems']}")
        return "The audit"

    async def pdf(self) -> str:
        await self._read("/v1/statements/wallet/current/pdf?account=customer")
        return "The PDF"

    async def csv(self) -> str:
        lines = 0
        path = "/v1/statements/wallet/current/csv?account=customer"
        async with self._http.stream("GET", path) as response:
            async for piece in response.raise_for_status().aiter_bytes():
                lines += piece.count(b"\n")
        return f"The CSV of {lines:,} lines"

    async def watch(self, work: Callable[[], Awaitable[str]]) -> None:
        """Time it, and find the most memory that the server and PostgreSQL had meanwhile."""
        started, samples = time.perf_counter(), [await self._memory_mib()]
        running = asyncio.ensure_future(work())
        while not (await asyncio.wait([running], timeout=0.2))[0]:
            samples.append(await self._memory_mib())
        server, postgres = (f"{mib[0]} to {max(mib)} MiB" for mib in zip(*samples, strict=True))
        seconds = time.perf_counter() - started
        print(f"  {running.result()}: {seconds:.1f} s; server {server}, PostgreSQL {postgres}")

    async def _read(self, path: str, key: str | None = None) -> float:
        started = time.perf_counter()
        headers = {"Authorization": f"Bearer {key}"} if key else None
        (await self._http.get(path, headers=headers)).raise_for_status()
        return time.perf_counter() - started

    async def _memory_mib(self) -> tuple[int, int]:
        async with self._database.connection() as connection:
            backends = (await connection.exec_driver_sql(_BACKENDS)).scalars().all()
        return _own_kib(self._market.server_pid) // 1024, sum(map(_own_kib, backends)) // 1024


def _own_kib(pid: int) -> int:
    """Without shared buffers, whose size is fixed."""
    with suppress(OSError):
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1])
    return 0


@asynccontextmanager
async def _live_traffic(market: rig.Rig) -> AsyncIterator[None]:
    """The same customer pays the same developer, as fast as a few connections can."""
    with Client(market.url, market.customer_key) as customer:
        keys = [customer.create_key(f"load {n}").api_key for n in range(_LIVE_CONNECTIONS)]
    requests = [load.post(json.dumps(_CALL).encode(), key) for key in keys]
    callers = [partial(load.repeating, market.port, each, 201, b'"completed"') for each in requests]
    rounds, over = [], asyncio.Event()

    async def call() -> None:
        while not over.is_set():
            rounds.append(await load.measure(callers, 1))

    async with asyncio.TaskGroup() as group:
        group.create_task(call())
        yield
        over.set()
    rates = [each.per_second for each in rounds]
    print(f"  Paid calls a second: median {statistics.median(rates):.0f}, least {min(rates):.0f}")


async def _measure(market: rig.Served, entries: int) -> None:
    await history.write(market, entries)
    month_ends_at = Month.at(datetime.now(UTC), "UTC").end("UTC")
    headers = {"Authorization": f"Bearer {market.operator_key}"}
    async with (
        reachable(market.database_url) as database,
        httpx.AsyncClient(
            base_url=market.url, headers=headers, timeout=900, trust_env=False
        ) as http,
    ):
        bench = Bench(market, database, http)
        print("With no other traffic:")
        await bench.read_pages()
        await bench.watch(bench.audit)
        await bench.watch(bench.csv)
        print(f"Beside {_LIVE_CONNECTIONS} connections of paid calls:")
        async with _live_traffic(market):
            await bench.read_pages()
            await bench.close_month(Book(market.customer_id, "wallet"), month_ends_at)
            await bench.close_month(Book(market.seller_id, "earnings"), month_ends_at)
            for work in (bench.audit, bench.pdf, bench.csv):
                await bench.watch(work)


def main(entries: int) -> None:
    with rig.served() as market:
        uvloop.run(_measure(market, entries))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
