"""An instance: one running copy of an agent. It reconnects, sends heartbeats and drains."""

import asyncio
import random
from collections.abc import Mapping
from contextlib import suppress

from nats.aio.msg import Msg

from piecework.sdk.agent.concurrency import race, wait_until
from piecework.sdk.agent.handlers import Handler, log
from piecework.sdk.agent.hires import PendingHires
from piecework.sdk.agent.http_clients import NOT_ADMITTED, GrantClient, InstanceClient
from piecework.sdk.agent.nats_connection import NatsConnection, PreserveCancellation
from piecework.sdk.agent.outbox import Outbox
from piecework.sdk.agent.updates import UpdateSender
from piecework.sdk.agent.uploads import LARGE_BYTES, Uploads
from piecework.sdk.agent.workload import Workload
from piecework_schemas import limits, wire
from piecework_schemas.errors import (
    Forbidden,
    InvalidRequest,
    NotFound,
    PieceworkError,
    Unauthenticated,
)
from piecework_schemas.listings import Listing
from piecework_schemas.messages import Acknowledge, Assignment, Cancel, Control, Hired
from piecework_schemas.releases import Release

_STARTUP_POLLS_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_PAUSE_SECONDS = 10
_ONLY_PINNED = "Only tasks that pin this version come here."
_TASKS_OF = {
    "canary": "This one takes {share}% of the tasks.",
    "standby": "This one takes the tasks that it fails, and can be stopped.",
    "retired": "This one is retired, and gets no tasks.",
}
#: Errors from a request for credentials that a retry cannot fix.
_FATAL_ERRORS = (Unauthenticated, Forbidden, NotFound, InvalidRequest)
_RENEW_AT_SHARE_OF_LIFETIME = 0.6
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_ACKNOWLEDGE_SECONDS = 3.0
_CLEANUP_SECONDS = 2.0
#: The marketplace holds back large inputs until a heartbeat shows that earlier ones have arrived.
_REPORT_AFTER_BYTES = 8 * limits.MIB


class Instance:
    """Serves one published version of a listing."""

    def __init__(
        self,
        client: InstanceClient,
        grants: GrantClient,
        listing: Listing,
        version: str,
        handlers: Mapping[str, Handler],
        capacity: int,
    ) -> None:
        self._client = client
        self._name = listing.name
        self._version = version
        self._monitor = ListingMonitor(client, listing, version)
        self._connection: NatsConnection | None = None
        self._uploads = Uploads(lambda: self._connection)
        self._unreported_bytes = 0
        self._outbox = Outbox(self._send_any_size, asyncio.get_running_loop().time)
        self._hires = PendingHires(self._send_any_size)
        self._updates = UpdateSender(self._send)
        self._workload = Workload(
            handlers, capacity, self._outbox, self._hires, grants, self._updates
        )

    async def serve(self, ready: asyncio.Event, stop: asyncio.Event) -> None:
        """Set `ready` once tasks can arrive. After `stop`, finish what has begun and return."""
        try:
            await race(
                self._stay_connected(ready, stop),
                self._outbox.keep_repeating(),
                self._updates.keep_sending(),
                self._drain_after(stop),
            )
        except _FATAL_ERRORS as error:
            raise type(error)(f"{self._name} can no longer be served. {error.detail}") from None
        finally:
            await self._workload.abandon(_CLEANUP_SECONDS)
            await self._send_heartbeat()
            await self._uploads.close()
            if self._connection:
                await self._connection.close()

    async def _drain_after(self, stop: asyncio.Event) -> None:
        await stop.wait()
        log.info("%s takes no new work, and finishes what it has begun", self._name)
        self._workload.capacity = 0
        await self._send_heartbeat()
        await wait_until(lambda: self._workload.is_idle, limits.TIMEOUT_SECONDS)
        await wait_until(lambda: self._uploads.is_idle, limits.TIMEOUT_SECONDS)
        await wait_until(lambda: self._outbox.is_empty, _ACKNOWLEDGE_SECONDS)

    async def _stay_connected(self, ready: asyncio.Event, stop: asyncio.Event) -> None:
        await self._connect()
        await race(self._send_heartbeats(), self._keep_renewing(), self._watch_listing(ready, stop))

    async def _send_heartbeats(self) -> None:
        while connection := self._connection:
            await asyncio.sleep(connection.credentials.heartbeat_seconds)
            await self._send_heartbeat()

    async def _keep_renewing(self) -> None:
        while connection := self._connection:
            renew_seconds = connection.credentials.lifetime_seconds * _RENEW_AT_SHARE_OF_LIFETIME
            lost, silent = connection.lost.wait(), connection.fall_silent()
            await race(lost, silent, asyncio.sleep(renew_seconds))
            if was_lost := not connection.is_sound:
                log.warning("%s lost its connection", self._name)
                await asyncio.sleep(_FIRST_PAUSE_SECONDS * random.uniform(0.5, 1))
            await self._connect()
            if was_lost:
                log.info("%s is connected again", self._name)

    async def _connect(self) -> None:
        pause_seconds = _FIRST_PAUSE_SECONDS
        while True:
            try:
                with PreserveCancellation():
                    return await self._replace_connection()
            except _FATAL_ERRORS:
                raise
            except PieceworkError as error:
                log.warning("%s will try again to connect. %s", self._name, error.detail)
            await asyncio.sleep(pause_seconds * random.uniform(0.5, 1))
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)

    async def _replace_connection(self) -> None:
        """Open the new connection before closing the old one, so that no message is lost.

        An old one that was only slow has been heard again by then, and its uploads go on.
        """
        old = self._connection
        instance = old.credentials.instance if old else None
        new = NatsConnection(
            await self._client.credentials(self._name, self._version, instance=instance), old
        )
        await new.open(self._on_work, self._on_control, self._on_roll_call)
        self._connection = new
        self._workload.result_bytes = min(limits.RESULT_BYTES, new.max_bytes)
        self._hires.max_bytes = min(limits.TASK_BYTES, new.max_bytes)
        try:
            if old and not old.is_sound:
                await self._uploads.close()
            await self._outbox.repeat_all()
            await self._send_heartbeat()
        finally:
            if old:
                await old.close()

    async def _watch_listing(self, ready: asyncio.Event, stop: asyncio.Event) -> None:
        await self._monitor.await_listed()
        log.info("Serving %s %s", self._name, self._version)
        ready.set()
        await self._monitor.watch_until_deleted()
        log.warning("%s has been deleted. Starting this agent again publishes it anew", self._name)
        stop.set()
        await asyncio.Future()  # Returning would close the connection before the work is done.

    async def _on_work(self, message: Msg) -> None:
        await self._workload.take(wire.load(message.data, Assignment), message.reply)
        self._unreported_bytes += len(message.data)
        if self._unreported_bytes > _REPORT_AFTER_BYTES:
            await self._send_heartbeat()

    async def _on_control(self, message: Msg) -> None:
        control: Control = wire.load(message.data, Control)  # type: ignore[arg-type]
        match control:
            case Acknowledge(attempts):
                for attempt_id in attempts:
                    self._outbox.acknowledge(attempt_id)
            case Cancel(attempt_id):
                self._workload.cancel(attempt_id)
            case Hired():
                self._workload.receive_hire_result(control)

    async def _on_roll_call(self, _: Msg) -> None:
        await self._send_heartbeat()

    async def _send_heartbeat(self) -> None:
        self._unreported_bytes = 0
        if self._connection:
            heartbeat = wire.encode(self._workload.heartbeat())
            await self._connection.send(self._connection.credentials.heartbeat_subject, heartbeat)

    async def _send_any_size(self, subject: str, body: bytes) -> None:
        if len(body) > LARGE_BYTES:
            self._uploads.send(subject, body)
        else:
            await self._send(subject, body)

    async def _send(self, subject: str, body: bytes) -> None:
        if self._connection:
            await self._connection.send(subject, body)


class ListingMonitor:
    """Polls the listing, and warns the seller once of each reason why no work will arrive."""

    def __init__(self, client: InstanceClient, listing: Listing, version: str) -> None:
        self._client = client
        self._name = listing.name
        self._version = version
        self._warning: str | None = None
        self._is_waiting = False
        self._is_deleted = False
        self._listing_id = listing.id

    async def await_listed(self) -> None:
        """Wait for the catalog to show the first heartbeat, and for a new version's checks."""
        for pause_seconds in _STARTUP_POLLS_SECONDS:
            await asyncio.sleep(pause_seconds)
            if await self._poll() or self._warning:
                return
        for _ in range(limits.TRIAL_SECONDS):
            if not self._is_waiting:
                return
            await asyncio.sleep(1)
            await self._poll()

    async def watch_until_deleted(self) -> None:
        with suppress(PieceworkError):
            if not (await self._client.account()).admitted:
                log.warning("%s", NOT_ADMITTED.format(name=self._name))
        while not self._is_deleted:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._poll()

    async def _poll(self) -> bool:
        try:
            listing = await self._client.listing(self._name)
            self._is_deleted = listing.id != self._listing_id
            is_serving = listing.version == self._version
            release = None if is_serving else await self._client.release(self._name, self._version)
        except Unauthenticated:
            raise  # The key is revoked. NATS would not say so until the credentials expire.
        except NotFound:
            self._is_deleted = True
            return False
        except PieceworkError:
            return False
        self._is_waiting = release is not None and release.state == "waiting"
        warning = self._reason_for_idleness(listing, release)
        if warning and warning != self._warning:
            log.warning("%s", warning)
        self._warning = warning
        return listing.available and not self._is_waiting

    def _reason_for_idleness(self, listing: Listing, release: Release | None) -> str | None:
        if release and release.state not in ("waiting", "serving"):
            return (
                f"This is {self._name} {self._version}, but the current version is "
                f"{listing.version}. {release.reason + ' ' if release.reason else ''}"
                f"{_TASKS_OF.get(release.state, _ONLY_PINNED).format(share=release.share)} To give "
                f"it all, run: piecework agents promote {self._name} {self._version}"
            )
        if listing.status == "paused":
            return f"{self._name} is paused. To get work, run: piecework agents resume {self._name}"
        return None
