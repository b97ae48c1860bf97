"""What a tiny paid call stores, by table and index: as written, and once its payloads have expired.

Usage: python -m benchmarks.disk [CALLS_A_ROUND] [--keyed]
"""

import asyncio
import secrets
from argparse import ArgumentParser
from collections import Counter
from datetime import UTC, datetime, timedelta

import uvloop
from sqlalchemy import text

from benchmarks import gauges, load, rig, targets
from piecework.server import retention
from piecework.server.db.database import Database, reachable

_CONNECTIONS = 16
_ROUNDS = 5
_MOST_BYTES = {"Unvacuumed": 2_000, "Written": 2_000, "Expired": 1_000}
#: By then any month in which the calls were made has been over for the default 30 days.
_LATER = timedelta(days=63)

#: A partition counts for its parent. A table's size has its TOAST.
_SIZES = text("""
    SELECT CAST(CAST(coalesce(pg_partition_root(oid), oid) AS regclass) AS text), pg_table_size(oid)
    FROM pg_class WHERE relnamespace = CAST('public' AS regnamespace) AND relkind IN ('r', 'i')
""")
_WAL = text("SELECT CAST(pg_current_wal_lsn() - '0/0' AS bigint)")


class Bench:
    def __init__(self, market: rig.Served, database: Database, *, is_keyed: bool) -> None:
        self._market, self._database, self._is_keyed = market, database, is_keyed
        self._keys = market.customer_keys(targets.KEYS)

    async def call(self, calls: int) -> None:
        await asyncio.gather(*(self._repeat(n, calls // _CONNECTIONS) for n in range(_CONNECTIONS)))

    async def _repeat(self, number: int, calls: int) -> None:
        async with load.connected(self._market.port) as connection:
            for _ in range(calls):
                headers = {"Idempotency-Key": secrets.token_hex(16)} if self._is_keyed else {}
                request = load.post(
                    targets.CALL, self._keys[number % targets.KEYS], headers=headers
                )
                await connection.ask(request, 201, b'"status":"completed"')

    async def sizes(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        async with self._database.connection() as connection:
            for name, size in await connection.execute(_SIZES):
                sizes[name] += size or 0
        return sizes

    async def vacuum(self) -> None:
        """As autovacuum does. It frees rows' old versions for reuse, and compacts nothing."""
        async with self._database.connection() as connection:
            await connection.exec_driver_sql("VACUUM ANALYZE")

    async def used(self) -> tuple[int, float, float]:
        """Bytes of WAL, and the seconds of CPU of PostgreSQL's processes and of the server."""
        async with self._database.connection() as connection:
            wal_bytes = (await connection.execute(_WAL)).scalar_one()
        postgres = gauges.postgres_seconds(await gauges.postmaster_of(self._database))
        return wal_bytes, postgres, gauges.cpu_seconds(self._market.server_pid)


async def _measure(market: rig.Served, calls: int, *, is_keyed: bool) -> None:
    async with reachable(market.database_url) as database:
        bench, total = Bench(market, database, is_keyed=is_keyed), calls * _ROUNDS
        await bench.call(_CONNECTIONS)
        empty, before = await bench.sizes(), await bench.used()
        await bench.call(calls)
        first, after = await bench.sizes(), await bench.used()
        wal, postgres, server = ((b - a) / calls for a, b in zip(before, after, strict=True))
        print(f"A call: {wal:,.0f} bytes of WAL; {postgres * 1000:.3f} ms of CPU in PostgreSQL")
        print(f"        and {server * 1000:.3f} ms in the server")
        await bench.vacuum()
        await bench.call(calls)
        second = await bench.sizes()
        for _ in range(_ROUNDS):
            await bench.vacuum()
            await bench.call(calls)
        written, before = await bench.sizes(), await bench.used()
        later = datetime.now(UTC) + _LATER
        await retention.expire(database, later, later - timedelta(days=30), lambda: True)
        expired, after = await bench.sizes(), await bench.used()
        print(f"Expiry: {(after[0] - before[0]) / (total + 2 * calls):,.0f} bytes of WAL a call")
    _tabulate(
        Unvacuumed=_each(first - empty, calls),
        Written=_each(written - second, total),
        Expired=_each(expired - second + _left_of_payloads(expired, empty), total),
    )
    market.require_paid(total + 2 * calls + _CONNECTIONS)


def _left_of_payloads(expired: Counter[str], empty: Counter[str]) -> Counter[str]:
    """They have shrunk, so their growth since the second round would not show what is left."""
    return Counter({name: size for name, size in (expired - empty).items() if "payloads" in name})


def _each(grown: Counter[str], calls: int) -> dict[str, float]:
    return {name: size / calls for name, size in grown.items()}


def _tabulate(**columns: dict[str, float]) -> None:
    print(f"{'Bytes a call':28}", *(f"{heading:>11}" for heading in columns))
    for name in sorted({name for each in columns.values() for name in each if each[name] >= 3}):
        print(f"{name:28}", *(f"{each.get(name, 0):11,.0f}" for each in columns.values()))
    totals = {heading: sum(each.values()) for heading, each in columns.items()}
    print(f"{'The whole database':28}", *(f"{total:11,.0f}" for total in totals.values()))
    for heading, most in _MOST_BYTES.items():
        print(f"{heading}, at most {most:,}: {targets.verdict(totals[heading] <= most)}")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=int, nargs="?", default=8_000)
    parser.add_argument("--keyed", action="store_true", help="with idempotency keys")
    asked = parser.parse_args()
    with rig.served() as served:
        uvloop.run(_measure(served, asked.calls - asked.calls % _CONNECTIONS, is_keyed=asked.keyed))
