"""Orders and faults together, paced so that every fault falls under load."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from benchmarks.chaos.actions import read_actions
from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.customers import Customers
from benchmarks.chaos.faults import DATABASE, POOLER, SERVER, Fault
from benchmarks.chaos.mix import Mix
from benchmarks.chaos.network import RunFailed
from benchmarks.chaos.observations import Order, Resumption
from benchmarks.chaos.processes import Process, comes_true
from benchmarks.chaos.rogue import MISBEHAVIOURS
from benchmarks.chaos.stock import TIMERS
from piecework_schemas.errors import NoAgentAvailable, PieceworkError

#: A client rests this long after a refusal, and between orders while the faults lag behind.
_REST_SECONDS = 1
_STALL_SECONDS = 300
_REPORTS = 20
_FAULTS_AT_ONCE = 3
#: In faults: how far injection may pass over one that must wait, and the load may run ahead.
_LOOKAHEAD = 12
_MOST_HELD_UP = 600
_RESUMPTION_SECONDS = 60
_STRANDING_SECONDS = 3


class Load:
    """It lasts until it has had both its tasks and its faults."""

    def __init__(
        self,
        cluster: Cluster,
        customers: Customers,
        mix: Mix,
        report: Callable[[str], None],
    ) -> None:
        self.injected: Counter[str] = Counter()
        self.resumptions: list[Resumption] = []
        #: By server, how many faults it has had.
        self._hits: Counter[Process] = Counter()
        self._cluster = cluster
        self._customers = customers
        self._mix = mix
        self._report = report
        self._open: list[Fault] = []
        self._held_up: set[asyncio.Task[None]] = set()
        self._rest_from = 0
        self._is_over = False

    async def run(self, tasks: int, faults: Sequence[Fault], clients: int) -> None:
        for misbehaviour in () if self._mix.is_calm else MISBEHAVIOURS:
            await self._provoke(misbehaviour)
        before, orders = self._customers.tasks, self._mix.orders()
        remaining, tasks_a_fault = list(faults), tasks / (len(faults) + 1)
        async with asyncio.TaskGroup() as group:
            for _ in range(clients):
                group.create_task(self._keep_ordering(orders, group))
            for number in range(1, len(faults) + 1):
                self._rest_from = before + min(tasks, round(tasks_a_fault * (number + _LOOKAHEAD)))
                await self._await_tasks(before + round(tasks_a_fault * number))
                await self._begin_next(remaining, group)
                if number % max(1, len(faults) // _REPORTS) == 0:
                    self._report(f"{self._customers.tasks:,} tasks; fault {number}")
            await self._await(lambda: not self._open, "a fault to heal")
            # The load goes on past the last fault, to show that the marketplace does.
            self._rest_from = max(before + tasks, self._customers.tasks + clients)
            await self._await_tasks(self._rest_from)
            self._is_over = True

    async def _provoke(self, misbehaviour: str) -> None:
        """Once before any fault, so that even the shortest run has it."""

        async def is_taken() -> bool:
            await self._customers.place(order := self._mix.order(misbehaviour))
            # The router, and not the order, decides whether the rogue is asked to agree.
            return bool(
                read_actions(self._cluster.home)[misbehaviour]
                if misbehaviour == "wrong"
                else order.sightings
            )

        await comes_true(is_taken)

    async def _keep_ordering(self, orders: Iterator[Order], group: asyncio.TaskGroup) -> None:
        """A client leaves an order that a fault holds up, or one paused server would stop all."""
        while not self._is_over:
            placing = group.create_task(self._customers.place(order := next(orders)))
            await asyncio.wait([placing], timeout=_REST_SECONDS)
            if not placing.done() and self._open and len(self._held_up) < _MOST_HELD_UP:
                self._held_up.add(placing)
                placing.add_done_callback(self._held_up.discard)
            else:
                await placing
            if order.errors or self._customers.tasks >= self._rest_from:
                await asyncio.sleep(_REST_SECONDS)

    async def _begin_next(self, remaining: list[Fault], group: asyncio.TaskGroup) -> None:
        """The first of the next few whose victim is free."""
        await self._await(lambda: any(map(self._has_room_for, remaining[:_LOOKAHEAD])), "a healing")
        remaining.remove(fault := next(filter(self._has_room_for, remaining)))
        self._open.append(fault)
        self._hits.update(self._servers_hit_by(fault))
        group.create_task(self._inject(fault, group))

    async def _inject(self, fault: Fault, group: asyncio.TaskGroup) -> None:
        if fault.kind.part == SERVER:
            # However light the load, a server has a task when its fault comes.
            order = self._mix.order("stranded")
            with suppress(PieceworkError, TimeoutError):
                async with asyncio.timeout(_STRANDING_SECONDS):
                    await self._customers.leave_at(self._cluster.url_of(fault.victim), order, 1)
            group.create_task(self._customers.place(order))
        await fault.kind.inject(fault, partial(self._time_resumption, group))
        if fault.kind.part == DATABASE:
            await self._cluster.databases.await_replica()
        self.injected[fault.kind.name] += 1
        self._open.remove(fault)

    def _has_room_for(self, fault: Fault) -> bool:
        """Faults of different victims may overlap, except in the calm."""
        is_crowded = len(self._open) >= (1 if self._mix.is_calm else _FAULTS_AT_ONCE)
        return not is_crowded and all(other.target is not fault.target for other in self._open)

    def _servers_hit_by(self, fault: Fault) -> list[Process]:
        servers = self._cluster.servers if fault.kind.part in (SERVER, POOLER) else []
        host = fault.victim.host
        return [
            each for each in servers if each is fault.victim or (host.keeper and each.host == host)
        ]

    async def _time_resumption(self, group: asyncio.TaskGroup, event: str) -> None:
        """At each server that no other fault strikes meanwhile."""
        struck = {server for fault in self._open for server in self._servers_hit_by(fault)}
        spared = [server for server in self._cluster.servers if server not in struck]
        await asyncio.gather(*(self._time_at(server, event, group) for server in spared))

    async def _time_at(self, server: Process, event: str, group: asyncio.TaskGroup) -> None:
        began_at, hits, order = time.monotonic(), self._hits[server], self._mix.order("timed")
        order.account = TIMERS[self._cluster.servers.index(server)]

        async def is_decided() -> bool:
            url = self._cluster.url_of(server)
            return self._hits[server] > hits or await self._customers.leave_at(url, order)

        # A server that hears no agents refuses orders, whatever the state of its database.
        with suppress(NoAgentAvailable):
            await comes_true(is_decided, _RESUMPTION_SECONDS)
            if self._hits[server] == hits:
                self.resumptions.append(Resumption(event, server.name, time.monotonic() - began_at))
        group.create_task(self._customers.place(order))

    async def _await_tasks(self, count: int) -> None:
        while (so_far := self._customers.tasks) < count:
            await self._await(lambda: self._customers.tasks > so_far, "any task to end")

    async def _await(self, condition: Callable[[], bool], what: str) -> None:
        async def holds() -> bool:
            return condition()

        if not await comes_true(holds, _STALL_SECONDS):
            raise RunFailed(f"The run waited {_STALL_SECONDS} s for {what}.")
