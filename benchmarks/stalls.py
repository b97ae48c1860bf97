"""A bystander's bills, and the event loop's longest pause, beside each of `heavy_loads`.

The pause is measured from outside, as the slowest answer of `/livez`, which is asked every 5 ms.
The bystander's agent works for 0.7 s at a price that includes one second, with a time-out of two.
So 0.3 s of the marketplace's own delay would show on a bill.

Usage: python -m benchmarks.stalls
"""

import asyncio
import multiprocessing
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import closing, suppress

import asyncpg
import psutil
import uvloop

from benchmarks import heavy_loads, load, rig
from piecework import Agent, AsyncClient, PieceworkError

_PROBE_SECONDS = 0.005
_MEMORY_SAMPLE_SECONDS = 0.05
_WORK_SECONDS = 0.7
_BYSTANDERS = 4
_USUAL = "completed for 0.010000"
_PRICE = {"base": "0.01", "included_seconds": 1, "per_second": "0.20"}

steady = Agent("steady", version="1.0.0", description="Always takes as long.")


@steady.capability("text.ponder", outputs=["summary"], price=_PRICE, timeout_seconds=2)
async def ponder(text: str) -> dict[str, str]:
    """Thinks about a text."""
    await asyncio.sleep(_WORK_SECONDS)
    return {"summary": f"It has {len(text)} characters."}


async def _longest_pause(port: int, over: asyncio.Future[str]) -> float:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    longest = 0.0
    with closing(writer):
        while not over.done():
            sent_at = time.perf_counter()
            writer.write(b"GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await load.answer(reader, 200, b"")
            longest = max(longest, time.perf_counter() - sent_at)
            await asyncio.sleep(_PROBE_SECONDS)
    return longest


async def _peak_memory(pid: int, over: asyncio.Future[str]) -> int:
    """Of the server and the workers that it has started."""
    server, peak = psutil.Process(pid), 0
    while not over.done():
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in [server, *server.children()]))
        await asyncio.sleep(_MEMORY_SAMPLE_SECONDS)
    return peak


async def _outcome(client: AsyncClient) -> str:
    try:
        task = await client.call("text.ponder", {"text": "Hm."})
    except PieceworkError as refusal:
        await asyncio.sleep(_WORK_SECONDS)
        return refusal.code
    retried = " after a retry" if len(task.steps[0].attempts) > 1 else ""
    return f"{task.status} for {task.charge.total}{retried}"


async def _bystander(client: AsyncClient, over: asyncio.Future[str]) -> Counter[str]:
    async def call(delay_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        while not over.done() or not outcomes:
            outcome = await _outcome(client)
            outcomes[outcome] += 1

    outcomes: Counter[str] = Counter()
    await asyncio.gather(*(call(n * _WORK_SECONDS / _BYSTANDERS) for n in range(_BYSTANDERS)))
    return outcomes


async def _database_bytes(url: str) -> int:
    connection = await asyncpg.connect(url)
    try:
        return int(await connection.fetchval("SELECT pg_database_size(current_database())"))
    finally:
        await connection.close()


async def _beside(
    market: rig.Served,
    client: AsyncClient,
    process: Executor,
    heavy: Callable[[str, str], str],
    key: str,
) -> bool:
    """Prints the figures, and says whether the bystander was untouched."""
    stored_before, started_at = await _database_bytes(market.database_url), time.perf_counter()
    over = asyncio.get_running_loop().run_in_executor(process, heavy, market.url, key)
    pause, peak, outcomes = await asyncio.gather(
        _longest_pause(market.port, over),
        _peak_memory(market.server_pid, over),
        _bystander(client, over),
    )
    stored = await _database_bytes(market.database_url) - stored_before
    print(f"{heavy.__doc__}: {over.result()}, in {time.perf_counter() - started_at:.1f} s")
    print(f"  longest pause {pause * 1000:.0f} ms", end="   ")
    print(f"peak memory {peak / 1e6:.0f} MB   database +{stored / 1e6:.1f} MB")
    print("  bystander: " + "; ".join(f"{count} {what}" for what, count in outcomes.items()))
    return outcomes.keys() == {_USUAL}


async def _run(market: rig.Served, keys: dict[str, str]) -> bool:
    """The loads have a process of their own, so that they do not hold up the measuring."""
    async with (
        steady.serving(market.url, keys["steady"]),
        AsyncClient(market.url, keys["bystander"]) as client,
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            untouched = [
                await _beside(market, client, process, heavy, keys[account])
                for heavy, account in heavy_loads.LOADS.items()
            ]
    return all(untouched)


def main() -> None:
    with rig.served() as market:
        operator, names = market.operator, (heavy_loads.SELLER, "steady", "bystander", "unfunded")
        keys = {name: operator.create_account(name).api_key for name in names}
        operator.credit("bystander", "1000", reason="Benchmark")
        for name, schema in heavy_loads.FIELDS.items():
            field = {"name": name, "description": f"The {name} of a benchmark.", "schema": schema}
            operator.request("POST", "/v1/fields", body=field)
            operator.request("POST", "/v1/proposals/approve", body={"names": [name]})
        program = [sys.executable, "-m", "benchmarks.heavy_loads"]
        key = keys[heavy_loads.SELLER]
        with rig.running(program, PIECEWORK_URL=market.url, PIECEWORK_API_KEY=key) as instance:
            rig.wait_until(lambda: rig.is_on_sale(operator, heavy_loads.SELLER), instance)
            is_untouched = uvloop.run(_run(market, keys | {"customer": market.customer_key}))
        market.audited_fees()
    if not is_untouched:
        raise SystemExit("A bystander's bill or outcome changed.")


if __name__ == "__main__":
    main()
