"""Signals: notifications between server processes that something in the database changed.

A signal only wakes a process that would poll anyway, so a lost one only causes a delay.
"""

from collections.abc import Callable, Iterable
from typing import Literal

from nats.aio.msg import Msg

from piecework.server.bus import subjects
from piecework.server.bus.connection import Bus

#: `market`: the replicated cache is out of date. `progress`: these tasks have advanced. `mail`:
#: these tasks have a cancellation or a reply. `work`: these tasks have no owner.
#: `cancelled_requests`: clients have given up these requests. If that one is lost, their tasks run
#: to the end. `probes`: some are queued or have finished. `findings`: there is new evidence.
#: `posts`: an HTTP agent has posted to this attempt; a second word is a line of progress.
Topic = Literal[
    "posts", "market", "progress", "mail", "work", "cancelled_requests", "probes", "findings"
]


class Signals:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def send(self, topic: Topic, ids: Iterable[str] = ()) -> None:
        subject = subjects.signal(self._bus.deployment_id, topic)
        await self._bus.publish(subject, " ".join(ids).encode())

    async def listen(
        self, topic: Topic, hear: Callable[[list[str]], object], *, shared: bool = False
    ) -> None:
        """Subscribes to a topic. If `shared`, each signal goes to only one of the processes."""

        async def deliver(message: Msg) -> None:
            hear(message.data.decode("ascii", "ignore").split())

        subject = subjects.signal(self._bus.deployment_id, topic)
        await self._bus.client.subscribe(subject, queue="servers" if shared else "", cb=deliver)
