"""Filters, search and usage by label on a long task list.

Usage: python -m benchmarks.task_list [TASKS]
"""

import statistics
import sys
import time

import asyncpg
import httpx
import uvloop

from benchmarks import history, rig

_READS = 5
#: 10,000 users, each in one of two teams. One task in 10,000 has failed.
_LABELS = """
    UPDATE task_rows SET
        metadata = jsonb_build_object('user', 'u' || n % 10000, 'team', 't' || n % 2),
        status = CASE WHEN n % 10000 = 3 THEN 'failed' ELSE status END
    FROM (SELECT id AS task_id, row_number() OVER (ORDER BY id) AS n FROM task_rows) AS numbered
    WHERE id = task_id;

    INSERT INTO task_labels (account_id, key, value, task_id)
    SELECT account_id, key, value, id FROM task_rows, jsonb_each_text(metadata) ORDER BY id;
"""
_PAGES = (
    "/v1/tasks?",
    "/v1/tasks?metadata.user=u3",
    "/v1/tasks?metadata.user=u3&metadata.team=t1",
    "/v1/tasks?metadata.user=u3&metadata.team=t0",
    "/v1/tasks?metadata.team=t1&status=failed",
    "/v1/tasks?status=failed",
    "/v1/tasks?status=executing",
    "/v1/tasks?to=2001-01-01",
    "/v1/tasks?q=three",
    "/v1/usage/labels?key=user",
    "/v1/usage/labels?key=user&value=u3",
)
#: No task matches these, and they have no index, so each reads the whole list.
_SCANS = ("key=key_none", "capability=bench.none", "agent=seller/none", "q=nowhere")


async def _label(database_url: str) -> None:
    connection = await asyncpg.connect(database_url)
    try:
        await connection.execute(_LABELS)
        await connection.execute("VACUUM ANALYZE")
    finally:
        await connection.close()


def _read(http: httpx.Client, path: str) -> None:
    times_ms = []
    for _ in range(_READS):
        started, page = time.perf_counter(), http.get(path).raise_for_status().json()
        times_ms.append((time.perf_counter() - started) * 1000)
    print(f"  {path:50} {len(page['items']):6,} items in {statistics.median(times_ms):6.0f} ms")


def _scan(http: httpx.Client, query: str) -> None:
    started, cursor, pages = time.perf_counter(), "", 0
    while cursor is not None:
        cursor = http.get(f"/v1/tasks?{query}&cursor={cursor}").raise_for_status().json()["next"]
        pages += 1
    print(f"  Scanning for {query:37} {pages:6} pages in {time.perf_counter() - started:6.1f} s")


def main(tasks: int) -> None:
    with rig.served() as market:
        uvloop.run(history.write(market, tasks * history.ENTRIES_PER_TASK))
        uvloop.run(_label(market.database_url))
        key = {"Authorization": f"Bearer {market.customer_key}"}
        with httpx.Client(base_url=market.url, headers=key, timeout=300, trust_env=False) as http:
            for path in _PAGES:
                _read(http, path)
            for query in _SCANS:
                _scan(http, query)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
