"""The faults of a run, and how each is injected and healed."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, cast

from benchmarks.chaos.cluster import LEASE_SECONDS, Cluster
from benchmarks.chaos.network import Host, Namespaces
from benchmarks.chaos.processes import Process, comes_true

SERVER, AGENTS, NODE, POOLER = "a server", "agents", "a NATS node", "PgBouncer"
DATABASE = "PostgreSQL"
PROMOTION, ROOM = "a promotion", "room was made"
#: A moment, longer than a lease, and (seldom) longer than every time-out and an agent's silence.
_LENGTHS_SECONDS = {0.5: 10, LEASE_SECONDS + 1.5: 8, 17.0: 1}
_DEATH_SECONDS = 1.0
#: Long enough for commits to be under way, and for servers to try a primary that is back.
_EXPOSURE_SECONDS = 1.5
_WAL_SEGMENTS = 30


@dataclass(frozen=True)
class Fault:
    """Each method injects one, and returns once its victim works again."""

    kind: "Kind"
    cluster: Cluster
    #: None for PostgreSQL, whose primary is known only when the fault is injected.
    target: Process | None
    seconds: float = 0
    death_seconds: float = 0

    @property
    def victim(self) -> Process:
        return self.target or self.cluster.databases.primary.process

    async def restart(self, _: "Timer") -> None:
        await self.victim.stop()
        await self.victim.start()

    async def kill(self, _: "Timer") -> None:
        await self.victim.kill()
        await asyncio.sleep(self.death_seconds)
        await self.victim.start()

    async def pause(self, _: "Timer") -> None:
        self.victim.pause()
        await asyncio.sleep(self.seconds)
        self.victim.resume()

    async def cut_off(self, _: "Timer") -> None:
        await self._cut(self.victim.host, ["all"])

    async def cut_from_database(self, _: "Timer") -> None:
        nodes = self.cluster.databases.primary, self.cluster.databases.replica
        addresses = [Namespaces.moving_address, *(node.host.address for node in nodes)]
        await self._cut(self.victim.host, addresses)

    async def cut_from_nodes(self, _: "Timer") -> None:
        others = [node.host.address for node in self.cluster.nodes if node is not self.victim]
        await self._cut(self.victim.host, others)

    async def cut_from_replica(self, _: "Timer") -> None:
        await self._cut(self.victim.host, [self.cluster.databases.replica.host.address])

    async def fail_over_dead(self, timer: "Timer") -> None:
        await self.victim.kill()
        await self.cluster.databases.promote()
        await asyncio.gather(timer(PROMOTION), self.cluster.databases.rejoin())

    async def fail_over_frozen(self, timer: "Timer") -> None:
        (old := self.victim).pause()
        await self._promote(timer)
        old.resume()
        await self._depose()

    async def fail_over_cut_off(self, timer: "Timer") -> None:
        with self._partition(self.victim.host, ["all"]):
            await self._promote(timer)
        await self._depose()

    async def fail_over_ahead(self, timer: "Timer") -> None:
        """The primary shows commits that its replica lacks, and stays up after the promotion."""
        replica = self.cluster.databases.replica.process
        await replica.kill()
        await asyncio.sleep(_EXPOSURE_SECONDS / 3)
        await self.kill(timer)
        await asyncio.sleep(_EXPOSURE_SECONDS)
        addresses = [self.victim.host.address]
        with self._partition(replica.host, addresses):
            await replica.start()
            await self._promote(timer)
        await self.cluster.databases.rejoin()

    async def fill_disk(self, timer: "Timer") -> None:
        await self.cluster.databases.primary.disk.fill()
        await self._make_room(timer)

    async def fill_disk_under_wal(self, timer: "Timer") -> None:
        """PostgreSQL stops when it cannot begin a segment of its WAL."""
        await (primary := self.cluster.databases.primary).disk.fill()
        for _ in range(_WAL_SEGMENTS):
            if not await primary.says("SELECT pg_switch_wal(), pg_current_xact_id()"):
                break
        await self._make_room(timer)

    async def _make_room(self, timer: "Timer") -> None:
        """If PostgreSQL has given up, it is started again, as its supervisor would do."""
        primary = self.cluster.databases.primary

        async def is_settled() -> bool:
            return not primary.process.is_alive or await primary.says()

        await asyncio.sleep(max(self.seconds, 2 * _EXPOSURE_SECONDS))
        primary.disk.make_room()
        await comes_true(is_settled)
        if not primary.process.is_alive:
            await primary.process.start()
        await timer(ROOM)

    async def _promote(self, timer: "Timer") -> None:
        await self.cluster.databases.promote()
        await timer(PROMOTION)

    async def _depose(self) -> None:
        """For a while the former primary is back, and takes itself for the primary."""
        await asyncio.sleep(_EXPOSURE_SECONDS)
        await self.cluster.databases.rejoin()

    async def _cut(self, host: Host, others: Sequence[str]) -> None:
        with self._partition(host, others):
            await asyncio.sleep(self.seconds)

    def _partition(self, host: Host, others: Sequence[str]) -> AbstractContextManager[None]:
        return cast(Namespaces, self.cluster.network).partition(host, others)


#: Times how long orders take to resume after the named event, which has just happened.
Timer = Callable[[str], Awaitable[None]]


class Kind(NamedTuple):
    name: str
    part: str
    inject: Callable[[Fault, Timer], Awaitable[None]]


RESTART = Kind("rolling restart", SERVER, Fault.restart)
#: These need no rights.
SIGNALS = [
    Kind(f"{signal} of {part}", part, inject)
    for part in (SERVER, AGENTS, NODE, DATABASE)
    for signal, inject in (("SIGKILL", Fault.kill), ("SIGSTOP", Fault.pause))
]
ON_LOOPBACK = [
    *SIGNALS,
    Kind("failover from a dead primary", DATABASE, Fault.fail_over_dead),
    Kind("failover from a frozen primary", DATABASE, Fault.fail_over_frozen),
]
KINDS = [
    *ON_LOOPBACK,
    Kind("failover from a primary that is cut off", DATABASE, Fault.fail_over_cut_off),
    Kind("failover from a primary that is ahead", DATABASE, Fault.fail_over_ahead),
    *(Kind(f"partition of {part}", part, Fault.cut_off) for part in (SERVER, AGENTS, NODE)),
    Kind("partition of a server from PostgreSQL", SERVER, Fault.cut_from_database),
    Kind("partition between NATS nodes", NODE, Fault.cut_from_nodes),
    Kind("partition from the replica", DATABASE, Fault.cut_from_replica),
    Kind("full disk", DATABASE, Fault.fill_disk),
    Kind("full disk under the WAL", DATABASE, Fault.fill_disk_under_wal),
    Kind("SIGKILL of PgBouncer", POOLER, Fault.kill),
]
#: In a later round. Every fault of PostgreSQL stops all orders, so it has each of its own once.
_TIMES_A_ROUND = {SERVER: 3, AGENTS: 3, NODE: 3, POOLER: 1, DATABASE: 1}


def rolling_restart(cluster: Cluster, count: int) -> list[Fault]:
    servers = cluster.servers
    return [Fault(RESTART, cluster, servers[turn % len(servers)]) for turn in range(count)]


def seeded_faults(
    cluster: Cluster, kinds: Sequence[Kind], count: int, random: Random
) -> Iterator[Fault]:
    """In rounds. The first has every kind once, and its faults all outlast a lease."""
    targets: dict[str, Sequence[Process | None]] = {
        SERVER: cluster.servers,
        AGENTS: cluster.hosts,
        NODE: cluster.nodes,
        POOLER: cluster.poolers,
        DATABASE: [None],
    }
    later = [kind for kind in kinds for _ in range(_TIMES_A_ROUND[kind.part])]
    remaining = random.sample(kinds, len(kinds))
    for number in range(count):
        remaining = remaining or random.sample(later, len(later))
        (seconds,) = random.choices([*_LENGTHS_SECONDS], [*_LENGTHS_SECONDS.values()])
        seconds = seconds if number >= len(kinds) else LEASE_SECONDS + 1.5
        target = random.choice(targets[(kind := remaining.pop()).part])
        yield Fault(kind, cluster, target, seconds, random.uniform(0, _DEATH_SECONDS))
