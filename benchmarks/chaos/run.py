"""One run: set up, a rolling restart, the faults, a rest, and the check."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack, ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, NamedTuple

import aiohttp
import asyncpg

from benchmarks.chaos import faults
from benchmarks.chaos.actions import read_actions
from benchmarks.chaos.balancer import balancer
from benchmarks.chaos.batcher import Batcher
from benchmarks.chaos.books import read_books
from benchmarks.chaos.checker import INVARIANTS, Checker
from benchmarks.chaos.clients import Client
from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.customers import Customers
from benchmarks.chaos.load import Load
from benchmarks.chaos.mix import Mix
from benchmarks.chaos.network import Namespaces, Network, RunFailed
from benchmarks.chaos.observations import Observations
from benchmarks.chaos.plants import plant_each
from benchmarks.chaos.processes import Process, comes_true
from benchmarks.chaos.releaser import LISTING, Releaser
from benchmarks.chaos.replicas import Replicas
from benchmarks.chaos.report import Report, count
from benchmarks.chaos.scheduler import end_schedules
from benchmarks.chaos.stock import BATCHER, SCHEDULER, Stock, guests_of
from benchmarks.chaos.stripe import running_stripe
from benchmarks.chaos.tariff import BASES, RELEASER, SOUND_VERSIONS
from piecework.sdk.agent.concurrency import race
from piecework.sdk.client.transport import SLOW_ANSWER_SECONDS

if TYPE_CHECKING:
    from benchmarks.chaos.books import Connection

_LOGGED_ERROR = re.compile(r"^.*(?:\bERROR\b|\"level\": ?\"error\"|^Traceback).*$", re.MULTILINE)
#: Where there are faults to come, the rolling restart has one task in this many.
_CALM_SHARE = 20
_CACHE_SECONDS = 10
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
    def disk_bytes(self) -> int:
        """A ceiling. A tmpfs takes only the memory that its files need."""
        return 2 * 1024**3 + 20_000 * self.tasks

    @property
    def renewal_seconds(self) -> float:
        """Servers look for renewals once a minute, so in a short run all are due at the start."""
        return max(0, 2 * self.faults - 60)


class Run:
    def __init__(
        self, seed: int, size: Size, kinds: Sequence[faults.Kind], say: Callable[[str], None]
    ) -> None:
        """For any kind that is not `ON_LOOPBACK`, the process must have been isolated."""
        self._kinds = kinds
        self._guests = guests_of(size.tasks)
        self._seed = seed
        self._size = size
        self._say = say
        self._told = Observations()
        self._injected: Counter[str] = Counter()

    async def carry_out(self, home: Path, *, plant: bool) -> Report:
        """Everything is kept in `home`. Whatever happens, no process is left."""
        async with AsyncExitStack() as stack:
            await self._set_up(home, stack)
            await self._run_load()
            connection = await asyncpg.connect(self._cluster.databases.primary.url)
            stack.push_async_callback(connection.close)
            await self._come_to_rest(connection)
            return await self._check(connection, plant=plant)

    async def _set_up(self, home: Path, stack: AsyncExitStack) -> None:
        processes = stack.enter_context(ExitStack())
        is_plain = set(self._kinds) <= set(faults.ON_LOOPBACK)
        network = Network() if is_plain else Namespaces(processes)
        stripe = await stack.enter_async_context(running_stripe(network.own_address))
        disk_bytes = 0 if is_plain else self._size.disk_bytes
        self._cluster = cluster = Cluster(home, processes, network, stripe.settings, disk_bytes)
        front = balancer(network.own_address, cluster.server_addresses)
        url = await stack.enter_async_context(front)
        pool = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._pool = await stack.enter_async_context(pool)
        await _start([cluster.databases, *cluster.nodes, *cluster.poolers])
        stock = Stock(pool, self._told, self._guests)
        await stock.create(cluster.settings, self._size.renewal_seconds)
        await _start(cluster.servers)
        cluster.add_hosts(url, {seller: stock.keys[seller] for seller in BASES})
        await _start(cluster.hosts)
        if not await comes_true(self._all_know_the_agents):
            raise RunFailed("The servers do not all hear the agents.")
        random = self._random("customers")
        self._customers = Customers(pool, url, stock.keys, stripe, self._told, random)
        stack.push_async_callback(self._customers.close)
        releasers = Client(pool, url, stock.keys[RELEASER], self._told.failures)
        self._releaser = Releaser(releasers, self._told, self._random("releases"))
        self._scheduler = Client(pool, url, stock.keys[SCHEDULER], self._told.failures)
        batchers = Client(pool, url, stock.keys[BATCHER], self._told.failures)
        self._batcher = Batcher(batchers, self._told, rows=self._size.clients // 2)

    async def _all_know_the_agents(self) -> bool:
        clients = map(self._operator_at, self._cluster.servers)
        pages = [await client.get("/v1/agents") for client in clients]
        return all(listing["available"] for page in pages for listing in page["items"])

    async def _run_load(self) -> None:
        size, cluster = self._size, self._cluster
        self._told.began_at = datetime.now(UTC)
        calm_tasks = size.tasks // _CALM_SHARE if size.faults else size.tasks
        await self._run_phase(
            calm_tasks, faults.rolling_restart(cluster, size.restarts), is_calm=True
        )
        if size.faults:
            planned = faults.seeded_faults(
                cluster, self._kinds, size.faults, self._random("faults")
            )
            await self._run_phase(size.tasks - calm_tasks, list(planned), is_calm=False)
        self._told.ended_at = datetime.now(UTC)

    async def _run_phase(self, tasks: int, planned: list[faults.Fault], *, is_calm: bool) -> None:
        mix = Mix(self._random(f"orders {is_calm}"), self._guests, is_calm=is_calm)
        load = Load(self._cluster, self._customers, mix, self._say)
        releases = self._releaser.keep_releasing(is_calm=is_calm)
        # PgBouncer 1.18 can crash when a query is cancelled as its server dies.
        supervisors = [pooler.supervise() for pooler in self._cluster.poolers]
        ordering = load.run(tasks, planned, self._size.clients)
        await race(ordering, releases, self._batcher.keep_ordering(), *supervisors)
        self._told.resumptions += load.resumptions
        self._injected += load.injected

    async def _come_to_rest(self, connection: "Connection") -> None:
        """What has not ended by then is for the checker to find."""
        await self._batcher.read_results()
        await end_schedules(self._scheduler, self._told)
        for account in (BATCHER, SCHEDULER):
            await self._customers.read_unattended(account)
        topups = [payment.topup_id for payment in self._told.payments]
        due = [subscription.id for subscription in self._told.due_subscriptions()]
        await comes_true(partial(connection.fetchval, _AT_REST, topups, due))
        await comes_true(partial(self._releaser.release, SOUND_VERSIONS[0]))
        await comes_true(self._all_show_the_release, _CACHE_SECONDS)

    async def _all_show_the_release(self) -> bool:
        for server in self._cluster.servers:
            listing = await self._operator_at(server).get(LISTING)
            self._told.shown_versions[server.name] = listing["version"]
        return set(self._told.shown_versions.values()) == {self._told.releases[-1]}

    async def _check(self, connection: "Connection", *, plant: bool) -> Report:
        cluster, told, actions = self._cluster, self._told, read_actions(self._cluster.home)
        audit = await self._operator_at(cluster.servers[0]).get("/v1/audit", SLOW_ANSWER_SECONDS)
        async with connection.transaction(isolation="repeatable_read"):
            checker = Checker(told, actions, books := await read_books(connection))
            caught = await plant_each(connection, told, actions, books) if plant else {}
        breaches = {name: list(find(checker)) for name, find in INVARIANTS.items()}
        breaches["the marketplace's own audit"] = [str(each) for each in audit["problems"]]
        breaches["no server logs an error"] = [
            f"{server.name}: {line}"
            for server in cluster.servers
            for line in _LOGGED_ERROR.findall(server.log.path.read_text(errors="replace"))
        ]
        counts = count(told, actions, books) | _by_kind(self._injected)
        counts["Recovery"]["starts that waited for the database"] = sum(
            server.log.path.read_bytes().count(b"Waiting for the database")
            for server in cluster.servers
        )
        counts["Recovery"]["restarts of a PgBouncer that crashed"] = sum(
            pooler.crashes for pooler in cluster.poolers
        )
        counts["Recovery"]["replicas copied afresh"] = cluster.databases.failed_rewinds
        left_out = [kind.name for kind in faults.KINDS if kind not in self._kinds]
        had_faults = self._size.faults >= len(self._kinds)
        return Report(counts, breaches, had_faults, caught, told.resumptions, left_out)

    def _operator_at(self, server: Process) -> Client:
        return Client(self._pool, self._cluster.url_of(server), self._cluster.settings.operator_key)

    def _random(self, purpose: str) -> Random:
        return Random(f"{self._seed} {purpose}")


async def _start(processes: Iterable[Process | Replicas]) -> None:
    async with asyncio.TaskGroup() as group:
        for process in processes:
            group.create_task(process.start())


def _by_kind(injected: Counter[str]) -> dict[str, Counter[str]]:
    restarts = Counter({"of a server, in order": injected[faults.RESTART.name]})
    hits = Counter({kind.name: injected[kind.name] for kind in faults.KINDS})
    return {"Restarts": +restarts, "Faults": +hits}
