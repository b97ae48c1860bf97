"""The faults of a run, and how each is dealt and healed."""

import asyncio
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from benchmarks.chaos.cluster import LEASE_SECONDS, Cluster
from benchmarks.chaos.members import Member

SERVER, AGENTS, NODE, DATABASE = "server", "agents", "NATS node", "PostgreSQL"
KILL, PAUSE, RESTART = "SIGKILL", "SIGSTOP", "rolling restart"
KINDS = [(blow, part) for part in (SERVER, AGENTS, NODE, DATABASE) for blow in (KILL, PAUSE)]
#: A moment, longer than a lease, and (seldom) longer than NATS's pings and an agent's silence.
_PAUSES_SECONDS = {0.5: 10, LEASE_SECONDS + 1.5: 8, 17.0: 1}
_DEATH_SECONDS = 1.0


class Fault(NamedTuple):
    blow: str
    part: str
    victim: Member
    seconds: float = 0

    async def strike(self) -> None:
        """Returns once the victim works again."""
        if self.blow == PAUSE:
            self.victim.pause()
            await asyncio.sleep(self.seconds)
            self.victim.resume()
        else:
            await (self.victim.kill() if self.blow == KILL else self.victim.stop())
            await asyncio.sleep(self.seconds)
            await self.victim.start()


def rolling_restart(cluster: Cluster, count: int) -> list[Fault]:
    servers = cluster.servers
    return [Fault(RESTART, SERVER, servers[turn % len(servers)]) for turn in range(count)]


def seeded_faults(cluster: Cluster, count: int, random: Random) -> Iterator[Fault]:
    """In rounds that each have every kind once. The first round's pauses all outlast a lease."""
    parts = {
        SERVER: cluster.servers,
        AGENTS: cluster.hosts,
        NODE: cluster.nodes,
        DATABASE: [cluster.database],
    }
    kinds: list[tuple[str, str]] = []
    for number in range(count):
        kinds = kinds or random.sample(KINDS, len(KINDS))
        blow, part = kinds.pop()
        (pause,) = random.choices([*_PAUSES_SECONDS], [*_PAUSES_SECONDS.values()])
        pause = pause if number >= len(KINDS) else LEASE_SECONDS + 1.5
        seconds = pause if blow == PAUSE else random.uniform(0, _DEATH_SECONDS)
        yield Fault(blow, part, random.choice(parts[part]), seconds)
