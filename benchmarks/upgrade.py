"""Migrating a released database with many tasks, and auditing it in full and from a seal.

Usage: python -m benchmarks.upgrade [TASKS]
It restores the backup of format 1, and copies one of its paid calls in SQL, in that format.
"""

import asyncio
import resource
import sys
import time
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from zipfile import ZipFile

import asyncpg
import psutil
from sqlalchemy import text

from benchmarks import gauges
from piecework.server.backups import archives, dumps
from piecework.server.db import schema
from piecework.server.db.database import Database, reachable
from piecework.server.embedded.postgres import MAJOR_VERSION
from piecework.server.embedded.services import embedded_services
from piecework.server.tasks.audit import audit_books
from piecework_metering import seals
from piecework_metering.statements import sums
from piecework_schemas.limits import MIB
from piecework_schemas.names import first_id_at

T = TypeVar("T")

_BACKUP = Path(__file__).parent.parent / "tests/release/formats/1/backup.zip"
_MODEL = """
    CREATE TEMPORARY TABLE model AS
    SELECT tasks.id FROM tasks JOIN charges ON hold_id = tasks.id
    WHERE status = 'completed' AND "order" IS NOT NULL AND base > 0 AND waiver_id IS NULL
      AND position('conversation' IN "order") = 0
    ORDER BY octet_length(state) LIMIT 1
"""
#: They are spread over the 30 days after the backup, and none has been erased.
_COPIES = """
    CREATE TEMPORARY TABLE copies AS
    SELECT stamp, 'task_' || stamp AS task, 'step_' || stamp || '_1' AS step, at, n
    FROM generate_series(1, $1) AS n,
         LATERAL (SELECT (SELECT max(posted_at) FROM entries) + interval '30 days' * n / $1) m (at),
         LATERAL (SELECT to_hex((extract(epoch FROM at) * 1000)::bigint)) AS clock (ms),
         LATERAL (SELECT lpad(ms, 12, '0') || left(md5(n::text), 20)) AS ids (stamp)
"""
_RECORDS = """
    SELECT grant_credit(('credit_copies', account_id, 10 ^ 14, 'Benchmark', now())::credits)
    FROM tasks JOIN model USING (id);

    INSERT INTO tasks (id, account_id, key_id, idempotency_key, request_digest, trace_id, status,
                       owner, revision, "order", state, created_at, finished_at)
    SELECT task, account_id, key_id, md5(task), md5(task) || md5(step), task, status,
           owner, revision, "order",
           convert_to(replace(convert_from(state, 'UTF8'), substr(id, 6), stamp), 'UTF8'), at, at
    FROM copies, (SELECT id, account_id, key_id, status, owner, revision, "order", state || '' state
                  FROM tasks JOIN model USING (id) OFFSET 0) AS original;

    INSERT INTO attempts (task_id, id, step_id, seller_id, version_id, capability_id, outcome,
                          elapsed_ms, tool_calls, charged, input, output, started_at)
    SELECT task, 'attempt_' || stamp, step, seller_id, version_id, capability_id, outcome,
           elapsed_ms, tool_calls, charged, input, output, at
    FROM copies, attempts WHERE task_id = (TABLE model);

    INSERT INTO holds (id, owner_id, amount, spent, released_at)
    SELECT task, owner_id, amount, spent, at FROM copies, holds WHERE id = (TABLE model);

    INSERT INTO charges (id, hold_id, payer_id, payee_id, base, overage, take_basis_points, cut,
                         charged_at, key_id, listing_id, capability_id)
    SELECT step, task, payer_id, payee_id, base, overage, take_basis_points, cut,
           at, key_id, listing_id, capability_id
    FROM copies, charges WHERE hold_id = (TABLE model);

    SELECT count(post_entries(batch)) FROM (
        SELECT array_agg(
            (NULL, kind, step, from_owner, from_book, to_owner, to_book, amount, at)::entries
        ) AS batch
        FROM copies, (
            SELECT entries.* FROM entries JOIN charges ON charges.id = reference
            WHERE hold_id = (TABLE model) AND kind IN ('fee', 'cut')
        ) AS original
        GROUP BY n / 10000 ORDER BY n / 10000
    ) AS batches;
"""
_SIZE = text("SELECT pg_database_size(current_database())")


async def _write(url: str, count: int) -> None:
    with ZipFile(_BACKUP) as archive, archive.open(archives.DATABASE) as dump:
        dumps.load(dumps.client_programs(print), url, dump, int(MAJOR_VERSION))
    connection = await asyncpg.connect(url)
    await connection.execute(_MODEL)
    await connection.execute(_COPIES, count)
    await connection.execute(_RECORDS)
    await connection.execute("ANALYZE")
    await connection.close()


class Bench:
    def __init__(self, database: Database, postmaster: psutil.Process) -> None:
        self._database, self._postmaster = database, postmaster

    async def timed(self, name: str, work: Awaitable[T]) -> T:
        before, running, most_mib = self._seconds(), asyncio.ensure_future(work), 0.0
        while not (await asyncio.wait([running], timeout=0.5))[0]:
            most_mib = max(most_mib, self._postgres_mib())
        wall, own, postgres = (b - a for a, b in zip(before, self._seconds(), strict=True))
        own_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(
            f"{name}: {wall:.1f} s. CPU: {own:.1f} s here and {postgres:.1f} s in PostgreSQL. "
            f"Most memory: {own_mib} and {most_mib:.0f} MiB",
            flush=True,
        )
        return running.result()

    async def show_size(self, count: int) -> None:
        async with self._database.connection() as connection:
            print(f"{await connection.scalar(_SIZE) / count:,.0f} bytes a task", flush=True)

    async def migrate(self) -> None:
        async with self._database.transaction() as connection:
            await schema.upgrade(connection)

    async def sum_entries(self) -> None:
        while True:
            async with self._database.transaction() as connection:
                if not (watermark := await sums.read_watermark(connection)):
                    return
                await sums.advance(connection, watermark)

    async def seal(self) -> None:
        """All of it, as if its last month were over."""
        async with self._database.snapshot() as connection:
            ends_at = datetime(2999, 1, 1, tzinfo=UTC)
            first_id = first_id_at("task", ends_at)
            if not (new := await seals.following(connection, seals.BEGINNING, ends_at, first_id)):
                raise SystemExit("There is nothing to seal.")
            await seals.add(connection, seals.BEGINNING, new)

    def _seconds(self) -> tuple[float, float, float]:
        return time.monotonic(), time.process_time(), gauges.postgres_seconds(self._postmaster)

    def _postgres_mib(self) -> float:
        """Without shared buffers, whose size is fixed."""
        total = 0
        for process in self._postmaster.children():
            with suppress(psutil.NoSuchProcess):
                total += (memory := process.memory_info()).rss - memory.shared
        return total / MIB


async def _measure(url: str, count: int) -> None:
    await _write(url, count)
    print(f"{count:,} tasks are written", flush=True)
    async with reachable(url) as database:
        bench = Bench(database, await gauges.postmaster_of(database))
        await bench.show_size(count)
        await bench.timed("The migration", bench.migrate())
        await bench.show_size(count)
        await bench.sum_entries()
        whole = await bench.timed("A full audit", audit_books(database))
        await bench.timed("Sealing", bench.seal())
        recent = await bench.timed("An audit from the seal", audit_books(database, from_seal=True))
    if not (whole.ok and recent.ok):
        raise SystemExit(f"The books are not sound: {whole} {recent}")


if __name__ == "__main__":
    with TemporaryDirectory() as home, embedded_services(Path(home), print) as services:
        asyncio.run(_measure(services.database_url, int(sys.argv[1]) if sys.argv[1:] else 10**6))
