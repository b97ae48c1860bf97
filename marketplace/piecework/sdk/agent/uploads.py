"""Large messages, which go to NATS over connections of their own.

On the instance's main connection a large result would hold up the heartbeats, pings and small
results behind it, for as long as a slow uplink takes to carry it.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from piecework.sdk.agent.nats_connection import NATS_ERRORS, NatsConnection
from piecework.sdk.errors import Unreachable
from piecework_schemas.limits import KIB

log = logging.getLogger("piecework.agent")

#: A quarter of a second at 2 Mbit/s.
LARGE_BYTES = 64 * KIB
_CONNECTIONS = 4
#: An upload that is slower than this is given up, and its sender repeats it.
_LEAST_BYTES_PER_SECOND = 4 * KIB
#: How long the answer to a message that has arrived may take, before a repeat is let through.
_ANSWER_SECONDS = 5.0


class Uploads:
    def __init__(self, main_connection: Callable[[], NatsConnection | None]) -> None:
        self._main_connection = main_connection
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self._idle: list[NatsConnection] = []
        self._sending: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._just_sent: set[tuple[str, int]] = set()

    @property
    def is_idle(self) -> bool:
        return not self._sending

    def send(self, subject: str, body: bytes) -> None:
        """Start to send a message, unless it is on its way or has only just arrived."""
        key = subject, hash(body)
        if key not in self._sending and key not in self._just_sent:
            self._sending[key] = task = asyncio.create_task(self._upload(key, body))
            task.add_done_callback(lambda _: self._sending.pop(key))

    async def close(self) -> None:
        """Give up every upload. Whatever is sent afterwards starts afresh."""
        for task in self._sending.values():
            task.cancel()
        await asyncio.gather(*self._sending.values(), return_exceptions=True)
        self._just_sent.clear()
        while self._idle:
            await self._idle.pop().close()

    async def _upload(self, key: tuple[str, int], body: bytes) -> None:
        async with self._slots:
            with suppress(Unreachable):
                if connection := await self._connection():
                    await self._upload_over(connection, key, body)

    async def _upload_over(
        self, connection: NatsConnection, key: tuple[str, int], body: bytes
    ) -> None:
        try:
            await connection.upload(key[0], body, len(body) / _LEAST_BYTES_PER_SECOND)
        except BaseException as fault:
            await connection.close()
            if not isinstance(fault, NATS_ERRORS):
                raise
            log.debug("A large message was not sent: %r", fault)
        else:
            self._idle.append(connection)
            self._just_sent.add(key)
            asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._just_sent.discard, key)

    async def _connection(self) -> NatsConnection | None:
        """One whose credentials are the newest, so that they outlast the upload."""
        if not (main := self._main_connection()):
            return None
        while self._idle:
            idle = self._idle.pop()
            if idle.credentials is main.credentials and not idle.lost.is_set():
                return idle
            await idle.close()
        connection = NatsConnection(main.credentials, main)
        await connection.open_for_uploads()
        return connection
