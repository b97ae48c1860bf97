"""A large batch beside 64 connections of single calls: rate, memory, and another's latency.

Usage: python -m benchmarks.batches [ROWS]
"""

import asyncio
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import gauges, load, rig, targets
from benchmarks.targets import CALL, CONNECTIONS, TEXT
from piecework import Client, Money
from piecework_schemas.batches import Batch

_ROWS = 100_000
_CAPABILITY = "text.count_words"
_FEE = 1_000
_SINGLE_CALLS_SECONDS = 5
_NEIGHBOUR_PAUSE_SECONDS = 0.05
_MOST_MEDIAN_MS = 50
_MOST_GROWTH_MIB = 10


class Measured(NamedTuple):
    seconds: float
    server_seconds: float
    #: The server's memory, as a tenth of the rows had ended and at its most from then on.
    early_mib: float
    most_mib: float


def _run_batch(market: rig.Rig, file: Path, rows: int) -> Measured:
    """From the upload to the last line of the results, with a cap that is exactly the cost."""
    memory: list[float] = []

    def sample(batch: Batch) -> None:
        if batch.completed * 10 >= rows:
            memory.append(gauges.resident_mib(market.server_pid))

    began, used = time.perf_counter(), gauges.cpu_seconds(market.server_pid)
    with Client(market.url, market.customer_key) as client:
        batch = client.batch(_CAPABILITY, file, max_price=Money(rows * _FEE), on_progress=sample)
        results = client.batch_results(batch.id)
    seconds = time.perf_counter() - began
    sample(batch)
    if results.count(b'"output":{"word_count":%d}' % (len(TEXT.split()) + 1)) != rows:
        raise SystemExit(f"Some rows lack their result: {batch}")
    return Measured(seconds, gauges.cpu_seconds(market.server_pid) - used, memory[0], max(memory))


async def _beside_a_neighbour(
    market: rig.Rig, file: Path, rows: int
) -> tuple[Measured, list[float]]:
    """Another customer makes one call after another meanwhile. Also returns their times, in ms."""
    key = market.operator.create_account("neighbour").api_key
    market.operator.credit("neighbour", "1000", reason="Benchmark")
    times = []
    with ThreadPoolExecutor() as threads:
        running = threads.submit(_run_batch, market, file, rows)
        async with load.repeating(market.port, load.post(CALL, key), 201, b"completed") as call:
            while not running.done():
                sent = time.perf_counter()
                await call()
                times.append((time.perf_counter() - sent) * 1000)
                await asyncio.sleep(_NEIGHBOUR_PAUSE_SECONDS)
    return running.result(), sorted(times)


def main(rows: int) -> None:
    with TemporaryDirectory() as folder, rig.marketplace() as market:
        file = Path(folder, "rows.csv")
        file.write_text("id,text\n" + "".join(f"{n},{TEXT} {n}\n" for n in range(rows)))
        single = targets.paying(market, "Single calls")
        single.run(_SINGLE_CALLS_SECONDS / 2)
        before = single.run(_SINGLE_CALLS_SECONDS)
        batch, times = asyncio.run(_beside_a_neighbour(market, file, rows))
        after = single.run(_SINGLE_CALLS_SECONDS)
        market.require_paid(single.answers + rows + len(times))
    rate, single_rate = rows / batch.seconds, (before.per_second + after.per_second) / 2
    median, growth = statistics.median(times), batch.most_mib - batch.early_mib
    print(
        f"{rows:,} rows in {batch.seconds:.1f} s: {rate:,.0f} a second, and "
        f"{batch.server_seconds / rows * 1e6:.0f} µs of the server's CPU each\n"
        f"{CONNECTIONS} connections: {before.per_second:,.0f} a second before and "
        f"{after.per_second:,.0f} after, and {after.cpu_ms * 1000:.0f} µs each\n"
        f"Rate: {rate / single_rate:.2f} times. "
        f"At least 1: {targets.verdict(rate >= single_rate)}\n"
        f"Another customer: median {median:.1f} ms, 99th percentile "
        f"{times[len(times) * 99 // 100]:.1f} ms. "
        f"Under {_MOST_MEDIAN_MS} ms: {targets.verdict(median < _MOST_MEDIAN_MS)}\n"
        f"The server's memory: {batch.early_mib:.0f} MiB after a tenth of the rows, and at most "
        f"{batch.most_mib:.0f} MiB from then on. "
        f"Within {_MOST_GROWTH_MIB} MiB: {targets.verdict(growth <= _MOST_GROWTH_MIB)}"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else _ROWS)
