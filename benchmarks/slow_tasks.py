"""The server's memory and CPU while thousands of slow tasks are in flight.

Usage: python -m benchmarks.slow_tasks [TASKS] [--way WAY]
"""

import asyncio
import json
import resource
import time
from argparse import ArgumentParser
from contextlib import closing
from typing import NamedTuple

import uvloop

from benchmarks import gauges, load, rig, targets
from piecework import Agent
from piecework_schemas import limits

#: Memory is read with these shares of the tasks in flight.
_STAGES = (0.1, 0.25, 0.5, 0.75, 1)
_AIM_MB = 500
#: How many customers order, or read a result, at one time.
_AT_ONCE = 16
#: How much more a late task may add than an early one. Tables grow in jumps.
_LINEAR_WITHIN = 1.2
_SETTLE_SECONDS = 2
_WATCH_SECONDS = 6
_GIVE_UP_SECONDS = 900
_WAIT_SECONDS = limits.WAIT_SECONDS
_CALL = json.dumps({"capability": "text.count_slowly", "input": {"text": targets.TEXT}}).encode()
_COMPLETED = b'"status":"completed","output":{"word_count":3}'


class Stage(NamedTuple):
    tasks: int
    resident_mib: float
    #: Of one core, while nothing happens.
    cpu_share: float


class Crowd:
    """Customers, and an agent on the SDK that keeps their tasks until it is told to go on."""

    def __init__(self, market: rig.Rig) -> None:
        self.agent = Agent("slow", version="1.0.0", description="Takes its time.")
        self.go_on = asyncio.Event()
        self._port, self._keys = market.port, market.customer_keys(targets.KEYS)
        #: A customer has a place from ordering until the agent has begun.
        self._ordering = asyncio.Semaphore(_AT_ONCE)
        self._reading = asyncio.Semaphore(_AT_ONCE)
        self._begun = asyncio.Semaphore(0)
        self.agent.capability(
            "text.count_slowly",
            outputs=["word_count"],
            price="0.001",
            timeout_seconds=limits.TIMEOUT_SECONDS,
        )(self._count)

    async def _count(self, text: str) -> dict[str, int]:
        """Counts the words in a text, in the end."""
        self._ordering.release()
        self._begun.release()
        await self.go_on.wait()
        return {"word_count": len(text.split())}

    async def until_begun(self, tasks: int) -> None:
        for _ in range(tasks):
            await self._begun.acquire()

    async def unattended(self, number: int) -> None:
        """Orders, hangs up, and asks once it is over."""
        path = await self._order(number)
        await self.go_on.wait()
        async with self._reading:
            await self._follow(number, path)

    async def waited(self, number: int) -> None:
        """Keeps the ordering request open."""
        await self._ordering.acquire()
        request = load.post(_CALL, self._key(number), wait_seconds=_WAIT_SECONDS)
        await self._ask(request, 201, _COMPLETED)

    async def followed(self, number: int) -> None:
        """Orders, and waits for it in a second request."""
        await self._follow(number, await self._order(number))

    async def _order(self, number: int) -> str:
        await self._ordering.acquire()
        request = load.post(_CALL, self._key(number), wait_seconds=0)
        return f"/v1/tasks/{json.loads(await self._ask(request, 202, b'pending'))['id']}"

    async def _follow(self, number: int, path: str) -> None:
        request = load.get(path, self._key(number), wait_seconds=_WAIT_SECONDS)
        await self._ask(request, 200, _COMPLETED)

    async def _ask(self, request: bytes, status: int, expected: bytes) -> bytes:
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        with closing(writer):
            writer.write(request)
            return await load.answer(reader, status, expected)

    def _key(self, number: int) -> str:
        return self._keys[number % len(self._keys)]


_WAYS = {way.__name__: way for way in (Crowd.unattended, Crowd.waited, Crowd.followed)}


async def _observe(pid: int, tasks: int) -> Stage:
    await asyncio.sleep(_SETTLE_SECONDS)
    before = gauges.cpu_seconds(pid)
    await asyncio.sleep(_WATCH_SECONDS)
    cpu_share = (gauges.cpu_seconds(pid) - before) / _WATCH_SECONDS
    stage = Stage(tasks, gauges.resident_mib(pid), cpu_share)
    print(f"{tasks:8,} tasks {stage.resident_mib:6.1f} MiB {cpu_share:6.1%} of a core", flush=True)
    return stage


async def _fill_and_empty(crowd: Crowd, way: str, pid: int, tasks: int) -> list[Stage]:
    stages = [await _observe(pid, 0)]
    async with asyncio.timeout(_GIVE_UP_SECONDS), asyncio.TaskGroup() as customers:
        for share in _STAGES:
            numbers = range(stages[-1].tasks, round(tasks * share))
            for number in numbers:
                customers.create_task(_WAYS[way](crowd, number))
            await crowd.until_begun(len(numbers))
            stages.append(await _observe(pid, numbers.stop))
        crowd.go_on.set()
        released_at = time.perf_counter()
    seconds, mib = time.perf_counter() - released_at, gauges.resident_mib(pid)
    print(f"All had their results {seconds:.1f} s after the agent went on, at {mib:.1f} MiB")
    return [*stages, Stage(0, mib, 0)]


async def _measure(market: rig.Rig, seller_key: str, way: str, tasks: int) -> list[Stage]:
    crowd = Crowd(market)
    async with crowd.agent.serving(market.url, seller_key, capacity=tasks):
        return await _fill_and_empty(crowd, way, market.server_pid, tasks)


def _kib_a_task(fewer: Stage, more: Stage) -> float:
    return (more.resident_mib - fewer.resident_mib) * 1024 / (more.tasks - fewer.tasks)


def _report(stages: list[Stage]) -> None:
    _, first, _, middle, _, last, _ = stages
    early, late = _kib_a_task(first, middle), _kib_a_task(middle, last)
    print(
        f"A task adds {early:.1f} KiB from {first.tasks:,} to {middle.tasks:,}, and {late:.1f}"
        f" from there. Linear: {targets.verdict(late <= early * _LINEAR_WITHIN)}"
    )
    most_mb = max(each.resident_mib for each in stages) * limits.MIB / 1e6
    print(f"At most {most_mb:.0f} MB. Under {_AIM_MB}: {targets.verdict(most_mb < _AIM_MB)}")


def main(tasks: int, ways: list[str]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, tasks + 1024), most_files))
    for way in ways:
        print(f"\n{way.capitalize()}: {_WAYS[way].__doc__}")
        with rig.marketplace() as market:
            paid = targets.paying(market, "warming up")
            paid.run(_SETTLE_SECONDS)
            seller = market.operator.create_account("slow-seller")
            _report(uvloop.run(_measure(market, seller.api_key, way, tasks)))
            market.require_paid(paid.answers + tasks)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=int, nargs="?", default=10_000)
    parser.add_argument("--way", choices=_WAYS, help="how customers wait; all three by default")
    asked = parser.parse_args()
    main(asked.tasks, [asked.way] if asked.way else list(_WAYS))
