"""Brings a client's cancellation of a request to whichever server process is answering it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

from piecework.server.bus.signals import Signals
from piecework.server.market.callers import Caller


class Cancellations:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._watchers: dict[str, set[asyncio.Event]] = {}

    async def start(self) -> None:
        await self._signals.listen("cancelled_requests", self._hear)

    @contextmanager
    def watch(self, caller: Caller, request_id: str, is_cancelled: asyncio.Event) -> Iterator[None]:
        watchers = self._watchers.setdefault(name := _name(caller, request_id), set())
        watchers.add(is_cancelled)
        try:
            yield
        finally:
            watchers.remove(is_cancelled)
            if not watchers:
                del self._watchers[name]

    async def announce(self, caller: Caller, request_id: str) -> None:
        if (name := _name(caller, request_id)) in self._watchers:
            self._hear([name])
        else:
            await self._signals.send("cancelled_requests", [name])

    def _hear(self, names: list[str]) -> None:
        for name in names:
            for is_cancelled in self._watchers.get(name, ()):
                is_cancelled.set()


def _name(caller: Caller, request_id: str) -> str:
    """Only the API key that made a request can cancel it."""
    return sha256(f"{caller.key_id} {request_id}".encode()).hexdigest()
