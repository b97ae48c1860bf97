"""One run: set up, a rolling restart, the faults, a rest, and the check."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, NamedTuple

import aiohttp
import asyncpg

from benchmarks.chaos import faults
from benchmarks.chaos.balancer import balancer
from benchmarks.chaos.books import read_books
from benchmarks.chaos.checker import INVARIANTS, Checker
from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.customers import Customers
from benchmarks.chaos.deeds import read_deeds
from benchmarks.chaos.lines import Line
from benchmarks.chaos.members import Member, RunFailed, comes_true
from benchmarks.chaos.mix import Mix
from benchmarks.chaos.plants import plant_each
from benchmarks.chaos.report import Report, count
from benchmarks.chaos.stock import Stock
from benchmarks.chaos.storm import Storm
from benchmarks.chaos.stripe import running_stripe
from benchmarks.chaos.tariff import BASES
from benchmarks.chaos.testimony import Testimony

if TYPE_CHECKING:
    from benchmarks.chaos.books import Connection

_LOGGED_ERROR = re.compile(r"^.*(?:\bERROR\b|\"level\": ?\"error\"|^Traceback).*$", re.MULTILINE)
#: Where there are faults to come, the rolling restart has one task in this many.
_CALM_SHARE = 20
_AT_REST = """
    SELECT NOT EXISTS (SELECT FROM tasks WHERE finished_at IS NULL)
       AND NOT EXISTS (SELECT FROM topups WHERE id = ANY($1) AND status <> 'paid')
       AND NOT EXISTS (
           SELECT FROM subscriptions
           WHERE id = ANY($2) AND status = 'active' AND paid_until < now() + interval '1 day'
       )
"""


class Size(NamedTuple):
    tasks: int
    faults: int
    restarts: int

    @property
    def clients(self) -> int:
        return min(200, max(12, self.tasks // 50))

    @property
    def renewal_seconds(self) -> float:
        """Servers look for renewals once a minute, so in a short run all are due at the start."""
        return max(0, 2 * self.faults - 60)


class Run:
    def __init__(self, seed: int, size: Size, say: Callable[[str], None]) -> None:
        self._seed = seed
        self._size = size
        self._say = say
        self._told = Testimony()
        self._dealt: Counter[tuple[str, str]] = Counter()

    async def carry_out(self, home: Path, *, plant: bool) -> Report:
        """Everything is kept in `home`. Whatever happens, no process is left."""
        async with AsyncExitStack() as stack:
            await self._set_up(home, stack)
            await self._rage()
            connection = await asyncpg.connect(self._cluster.settings.database_url)
            stack.push_async_callback(connection.close)
            await self._come_to_rest(connection)
            return await self._check(connection, plant=plant)

    async def _set_up(self, home: Path, stack: AsyncExitStack) -> None:
        stripe = await stack.enter_async_context(running_stripe())
        self._cluster = cluster = Cluster(home, stack.enter_context(ExitStack()), stripe.settings)
        url = await stack.enter_async_context(balancer(cluster.server_ports))
        pool = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._pool = await stack.enter_async_context(pool)
        await _start([cluster.database, *cluster.nodes])
        stock = Stock(pool, self._told)
        await stock.lay_in(cluster.settings, self._size.renewal_seconds)
        await _start(cluster.servers)
        cluster.add_hosts(url, {seller: stock.keys[seller] for seller in BASES})
        await _start(cluster.hosts)
        if not await comes_true(self._all_know_the_agents):
            raise RunFailed("The servers do not all hear the agents.")
        random = self._random("customers")
        self._customers = Customers(pool, url, stock.keys, stripe, self._told, random)

    async def _all_know_the_agents(self) -> bool:
        lines = map(self._operator_at, self._cluster.servers)
        pages = [await line.get("/v1/agents") for line in lines]
        return all(listing["available"] for page in pages for listing in page["items"])

    async def _rage(self) -> None:
        size, cluster = self._size, self._cluster
        calm_tasks = size.tasks // _CALM_SHARE if size.faults else size.tasks
        await self._storm(calm_tasks, faults.rolling_restart(cluster, size.restarts), is_calm=True)
        if size.faults:
            planned = faults.seeded_faults(cluster, size.faults, self._random("faults"))
            await self._storm(size.tasks - calm_tasks, list(planned), is_calm=False)
        self._told.ended_at = datetime.now(UTC)

    async def _storm(self, tasks: int, planned: list[faults.Fault], *, is_calm: bool) -> None:
        mix = Mix(self._random(f"orders {is_calm}"), is_calm=is_calm)
        storm = Storm(self._cluster, self._customers, mix, self._say)
        await storm.rage(tasks, planned, self._size.clients)
        self._dealt += storm.dealt

    async def _come_to_rest(self, connection: "Connection") -> None:
        """What has not ended by then is for the checker to find."""
        topups = [payment.topup_id for payment in self._told.payments]
        due = [subscription.id for subscription in self._told.due_subscriptions()]
        await comes_true(partial(connection.fetchval, _AT_REST, topups, due))

    async def _check(self, connection: "Connection", *, plant: bool) -> Report:
        cluster, told, deeds = self._cluster, self._told, read_deeds(self._cluster.home)
        audit = await self._operator_at(cluster.servers[0]).get("/v1/audit")
        async with connection.transaction(isolation="repeatable_read"):
            checker = Checker(told, deeds, books := await read_books(connection))
            caught = await plant_each(connection, told, deeds) if plant else {}
        breaches = {name: list(find(checker)) for name, find in INVARIANTS.items()}
        breaches["the marketplace's own audit"] = [str(each) for each in audit["problems"]]
        breaches["no server logs an error"] = [
            f"{server.name}: {line}"
            for server in cluster.servers
            for line in _LOGGED_ERROR.findall(server.log.path.read_text(errors="replace"))
        ]
        counts = count(told, deeds, books) | _by_kind(self._dealt)
        return Report(counts, breaches, self._size.faults >= len(faults.KINDS), caught)

    def _operator_at(self, server: Member) -> Line:
        return Line(self._pool, self._cluster.url_of(server), self._cluster.settings.operator_key)

    def _random(self, purpose: str) -> Random:
        return Random(f"{self._seed} {purpose}")


async def _start(members: Iterable[Member]) -> None:
    async with asyncio.TaskGroup() as group:
        for member in members:
            group.create_task(member.start())


def _by_kind(dealt: Counter[tuple[str, str]]) -> dict[str, Counter[str]]:
    restarts = dealt[faults.RESTART, faults.SERVER]
    blows = {f"{blow} of {part}": dealt[blow, part] for blow, part in faults.KINDS}
    return {"Restarts": +Counter({"of a server, in order": restarts}), "Faults": +Counter(blows)}
