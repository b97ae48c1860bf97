"""Orders and faults together, paced so that every fault falls under load."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.customers import Customers
from benchmarks.chaos.faults import DATABASE, KILL, SERVER, Fault
from benchmarks.chaos.members import RunFailed, comes_true
from benchmarks.chaos.mix import Mix
from benchmarks.chaos.rogue import VICES
from benchmarks.chaos.testimony import Order

#: A client rests this long after a refusal, and between orders while the faults lag behind.
_REST_SECONDS = 1
_STALL_SECONDS = 300
_REPORTS = 20


class Storm:
    """It lasts until it has had both its tasks and its faults."""

    def __init__(
        self,
        cluster: Cluster,
        customers: Customers,
        mix: Mix,
        report: Callable[[str], None],
    ) -> None:
        self.dealt: Counter[tuple[str, str]] = Counter()
        self._cluster = cluster
        self._customers = customers
        self._mix = mix
        self._report = report
        self._open: list[Fault] = []
        self._rest_from = 0
        self._is_over = False

    async def rage(self, tasks: int, faults: Sequence[Fault], clients: int) -> None:
        for vice in () if self._mix.is_calm else VICES:
            await self._provoke(vice)
        before, orders = self._customers.tasks, self._mix.orders()
        marks = [before + tasks * turn // (len(faults) + 1) for turn in range(len(faults) + 3)]
        async with asyncio.TaskGroup() as group:
            for _ in range(clients):
                group.create_task(self._keep_ordering(orders))
            for number, fault in enumerate(faults, 1):
                self._rest_from = marks[number + 1]
                await self._await_tasks(marks[number])
                await self._begin(fault, group)
                if number % max(1, len(faults) // _REPORTS) == 0:
                    self._report(f"{self._customers.tasks:,} tasks; {fault.blow} {number}")
            await self._await(lambda: not self._open, "a fault to heal")
            # The load goes on past the last fault, to show that the marketplace does.
            self._rest_from = max(before + tasks, self._customers.tasks + clients)
            await self._await_tasks(self._rest_from)
            self._is_over = True

    async def _provoke(self, vice: str) -> None:
        """Once before any fault, so that even the shortest run has it."""

        async def is_taken() -> bool:
            await self._customers.place(order := self._mix.order(vice))
            return bool(order.sightings)

        await comes_true(is_taken)

    async def _keep_ordering(self, orders: Iterator[Order]) -> None:
        while not self._is_over:
            await self._customers.place(order := next(orders))
            if order.errors or self._customers.tasks >= self._rest_from:
                await asyncio.sleep(_REST_SECONDS)

    async def _begin(self, fault: Fault, group: asyncio.TaskGroup) -> None:
        await self._await(lambda: self._has_room_for(fault), "a fault to heal")
        self._open.append(fault)
        if fault.part == SERVER:
            # However light the load, a server is never struck empty-handed.
            order = self._mix.order("stranded")
            await self._customers.leave_at(self._cluster.url_of(fault.victim), order)
            group.create_task(self._customers.place(order))
        group.create_task(self._deal(fault))

    async def _deal(self, fault: Fault) -> None:
        await fault.strike()
        self.dealt[fault.blow, fault.part] += 1
        self._open.remove(fault)

    def _has_room_for(self, fault: Fault) -> bool:
        """Two faults may overlap, except in the calm."""
        if self._mix.is_calm or len(self._open) != 1:
            return not self._open
        (other,) = self._open
        return other.victim is not fault.victim and not (
            _keeps_from_starting(fault, other) or _keeps_from_starting(other, fault)
        )

    async def _await_tasks(self, count: int) -> None:
        while (so_far := self._customers.tasks) < count:
            await self._await(lambda: self._customers.tasks > so_far, "any task to end")

    async def _await(self, condition: Callable[[], bool], what: str) -> None:
        async def holds() -> bool:
            return condition()

        if not await comes_true(holds, _STALL_SECONDS):
            raise RunFailed(f"The run waited {_STALL_SECONDS} s for {what}.")


def _keeps_from_starting(fault: Fault, other: Fault) -> bool:
    """A server refuses to start without its database, and there is no supervisor to insist."""
    return fault.part == DATABASE and (other.blow, other.part) == (KILL, SERVER)
