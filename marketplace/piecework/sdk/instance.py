"""One running copy of an agent: it stays connected, beats, takes work, and drains."""

import asyncio
import random
from collections.abc import Mapping

from nats.aio.msg import Msg

from piecework.sdk.cancellation import KeptCancellation
from piecework.sdk.grant_routes import GrantRoutes
from piecework.sdk.handlers import Handler, log
from piecework.sdk.hires import Hires
from piecework.sdk.instance_client import InstanceClient
from piecework.sdk.link import Link
from piecework.sdk.listing_watch import ListingWatch
from piecework.sdk.outbox import Outbox
from piecework.sdk.waiting import first_of, until
from piecework.sdk.workload import Workload
from piecework_schemas import limits, wire
from piecework_schemas.errors import (
    Forbidden,
    InvalidRequest,
    NotFound,
    PieceworkError,
    Unauthenticated,
)
from piecework_schemas.messages import Acknowledge, Assignment, Cancel, Control, Hired

#: Refusals of credentials that asking again cannot change.
_FINAL = (Unauthenticated, Forbidden, NotFound, InvalidRequest)
_RENEW_AT_SHARE_OF_LIFETIME = 0.6
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_ACKNOWLEDGE_SECONDS = 3.0
_TIDY_SECONDS = 2.0
#: The marketplace holds back large inputs until a heartbeat shows that earlier ones have arrived.
_REPORT_AFTER_BYTES = 8 * limits.MIB


class Instance:
    """Serves one published version of a listing."""

    def __init__(
        self,
        client: InstanceClient,
        routes: GrantRoutes,
        name: str,
        version: str,
        handlers: Mapping[str, Handler],
        capacity: int,
    ) -> None:
        self._client = client
        self._name = name
        self._version = version
        self._watch = ListingWatch(client, name, version)
        self._link: Link | None = None
        self._unreported_bytes = 0
        self._outbox = Outbox(self._send, asyncio.get_running_loop().time)
        self._hires = Hires(self._send)
        self._workload = Workload(handlers, capacity, self._outbox, self._hires, routes)

    async def serve(self, ready: asyncio.Event, stop: asyncio.Event) -> None:
        """Set `ready` once tasks can arrive. After `stop`, finish what has begun and return."""
        try:
            await first_of(
                self._stay_connected(ready), self._outbox.keep_repeating(), self._drain_after(stop)
            )
        except _FINAL as error:
            raise type(error)(f"{self._name} can no longer be served. {error.detail}") from None
        finally:
            await self._workload.abandon(_TIDY_SECONDS)
            await self._beat()
            if self._link:
                await self._link.close()

    async def _drain_after(self, stop: asyncio.Event) -> None:
        await stop.wait()
        log.info("%s takes no new work, and finishes what it has begun", self._name)
        self._workload.capacity = 0
        await self._beat()
        await until(lambda: self._workload.is_idle, limits.TIMEOUT_SECONDS)
        await until(lambda: self._outbox.is_empty, _ACKNOWLEDGE_SECONDS)

    async def _stay_connected(self, ready: asyncio.Event) -> None:
        await self._connect()
        await first_of(self._keep_beating(), self._keep_renewing(), self._watch_listing(ready))

    async def _keep_beating(self) -> None:
        while link := self._link:
            await asyncio.sleep(link.credentials.heartbeat_seconds)
            await self._beat()

    async def _keep_renewing(self) -> None:
        while link := self._link:
            renew_seconds = link.credentials.lifetime_seconds * _RENEW_AT_SHARE_OF_LIFETIME
            await first_of(link.lost.wait(), asyncio.sleep(renew_seconds))
            if was_lost := link.lost.is_set():
                log.warning("%s lost its connection", self._name)
                await asyncio.sleep(_FIRST_PAUSE_SECONDS * random.uniform(0.5, 1))
            await self._connect()
            if was_lost:
                log.info("%s is connected again", self._name)

    async def _connect(self) -> None:
        pause_seconds = _FIRST_PAUSE_SECONDS
        while True:
            try:
                with KeptCancellation():
                    return await self._replace_link()
            except _FINAL:
                raise
            except PieceworkError as error:
                log.warning("%s will try again to connect. %s", self._name, error.detail)
            await asyncio.sleep(pause_seconds * random.uniform(0.5, 1))
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)

    async def _replace_link(self) -> None:
        """The new link opens before the old one closes, so that no message falls between them."""
        old = self._link
        instance = old.credentials.instance if old else None
        new = Link(await self._client.credentials(self._name, self._version, instance=instance))
        await new.open(self._on_work, self._on_control, self._on_roll_call)
        self._link = new
        self._workload.result_bytes = min(limits.RESULT_BYTES, new.most_bytes)
        self._hires.most_bytes = min(limits.TASK_BYTES, new.most_bytes)
        try:
            await self._outbox.repeat_all()
            await self._beat()
        finally:
            if old:
                await old.close()

    async def _watch_listing(self, ready: asyncio.Event) -> None:
        await self._watch.await_listed()
        log.info("Serving %s %s", self._name, self._version)
        ready.set()
        await self._watch.keep_watching()

    async def _on_work(self, message: Msg) -> None:
        await self._workload.take(wire.load(message.data, Assignment), message.reply)
        self._unreported_bytes += len(message.data)
        if self._unreported_bytes > _REPORT_AFTER_BYTES:
            await self._beat()

    async def _on_control(self, message: Msg) -> None:
        control: Control = wire.load(message.data, Control)  # type: ignore[arg-type]
        match control:
            case Acknowledge(attempts):
                for attempt_id in attempts:
                    self._outbox.acknowledge(attempt_id)
            case Cancel(attempt_id):
                self._workload.cancel(attempt_id)
            case Hired():
                self._workload.hear(control)

    async def _on_roll_call(self, _: Msg) -> None:
        await self._beat()

    async def _beat(self) -> None:
        self._unreported_bytes = 0
        if self._link:
            heartbeat = wire.encode(self._workload.heartbeat())
            await self._link.send(self._link.credentials.heartbeat_subject, heartbeat)

    async def _send(self, subject: str, body: bytes) -> None:
        if self._link:
            await self._link.send(subject, body)
