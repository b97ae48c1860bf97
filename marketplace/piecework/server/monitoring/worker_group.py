"""The worker processes that share one port. The one that is scraped collects all their metrics."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

import nats.errors
from msgspec import msgpack
from nats.aio.msg import Msg

from piecework.server.bus import subjects
from piecework.server.bus.connection import Bus
from piecework.server.counters import Readings

_ANSWER_SECONDS = 2


class WorkerSlot(NamedTuple):
    """Identifies a worker in its group. A restarted worker keeps its number."""

    group_id: str
    group_size: int
    number: int

    @classmethod
    def first_of(cls, group_size: int) -> Self:
        return cls(secrets.token_hex(8), group_size, 0)


SOLE_WORKER = WorkerSlot("", 1, 0)


class WorkerGroup:
    def __init__(self, bus: Bus, read: Callable[[], Readings]) -> None:
        self.slot = SOLE_WORKER
        self._bus = bus
        self._read = read

    async def join(self, slot: WorkerSlot) -> None:
        self.slot = slot
        if slot.group_size > 1:
            await self._bus.client.subscribe(self._subject(slot.number), cb=self._answer)

    async def gather(self) -> dict[int, Readings | None]:
        """The metrics by worker number, with None for a worker that did not answer."""
        return dict(enumerate(await asyncio.gather(*map(self._ask, range(self.slot.group_size)))))

    async def _ask(self, number: int) -> Readings | None:
        if number == self.slot.number:
            return self._read()
        with suppress(nats.errors.Error):
            if self._bus.client.is_connected:
                answer = await self._bus.client.request(self._subject(number), b"", _ANSWER_SECONDS)
                return msgpack.decode(answer.data, type=Readings)
        return None

    async def _answer(self, message: Msg) -> None:
        await self._bus.publish(message.reply, msgpack.encode(self._read()))

    def _subject(self, number: int) -> str:
        return subjects.signal(self._bus.deployment_id, f"metrics.{self.slot.group_id}.{number}")
