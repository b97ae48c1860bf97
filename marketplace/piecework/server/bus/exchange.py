"""Carries assignments to instances and results back, at least once, over core NATS."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from nats.aio.msg import Msg

from piecework.server.background import Background
from piecework.server.bus import hires, subjects
from piecework.server.bus.connection import Bus
from piecework.server.bus.hires import OnHire
from piecework.server.bus.instances import Instance, Instances
from piecework.server.bus.subjects import ANY_INSTANCE, Address
from piecework.server.clock import Clock
from piecework.server.settings import Settings
from piecework_schemas import limits, wire
from piecework_schemas.errors import TooLarge
from piecework_schemas.messages import Acknowledge, Cancel, Heartbeat

_ACKNOWLEDGE_SECONDS = 0.1
_RESEND_AFTER_SECONDS = 1.0
_SUBJECT_BYTES = 1024
_NO_RESPONDERS = "503"
_HIRE = ".hire"
#: Thousands of results can come together, and leases and heartbeats must not wait for them all.
_RESULTS_PER_TURN = 128


class InstanceLost(Exception):
    """The instance went away, and may have begun the work."""


class InstanceGone(InstanceLost):
    """The instance was gone before it was sent the work."""


class Flight(msgspec.Struct):
    """An assignment that is out with an instance."""

    instance: Instance
    reply_subject: str
    body: bytes
    sent_at: float
    result: asyncio.Future[bytes]
    on_hire: OnHire | None
    resent: bool = False
    #: The numbers of its hires that have not been answered yet.
    hiring: set[int] = set()


class Exchange:
    def __init__(
        self,
        bus: Bus,
        process_id: str,
        settings: Settings,
        clock: Clock,
        may_serve: Callable[[str], Awaitable[bool]],
    ) -> None:
        self.instances = Instances(clock, settings.heartbeat_seconds)
        self.pulse = bus.pulse
        self._bus = bus
        self._process_id = process_id
        self._silence_seconds = settings.silence_seconds
        self._clock = clock
        self._may_serve = may_serve
        self._flights: dict[str, Flight] = {}
        self._results = 0
        self._unacknowledged: defaultdict[Address, list[str]] = defaultdict(list)

    async def start(self, background: Background) -> None:
        client = self._bus.client
        await client.subscribe(ANY_INSTANCE.heartbeat, cb=self._on_heartbeat)
        await client.subscribe(ANY_INSTANCE.result(self._process_id, "*"), cb=self._on_result)
        await client.subscribe(
            ANY_INSTANCE.result(self._process_id, "*") + _HIRE,
            cb=partial(self._on_hire, background),
        )
        await self._bus.publish(subjects.roll_call(self._bus.deployment_id), b"")
        background.every(_ACKNOWLEDGE_SECONDS, self.send_acknowledgements)
        background.every(0.5, self._check_instances)

    def fits(self, body: bytes) -> bool:
        return len(body) + _SUBJECT_BYTES <= self._bus.client.max_payload

    async def ask(
        self, instance: Instance, attempt_id: str, body: bytes, on_hire: OnHire | None
    ) -> bytes:
        """The instance's answer, unread."""
        reply_subject = instance.address.result(self._process_id, attempt_id)
        result = asyncio.get_running_loop().create_future()
        flight = Flight(instance, reply_subject, body, self._clock.monotonic(), result, on_hire)
        self._flights[attempt_id] = flight
        try:
            await self._bus.publish(instance.work_subject, body, reply_subject)
            return await flight.result
        finally:
            del self._flights[attempt_id]

    async def cancel(self, instance: Instance, attempt_id: str) -> None:
        await self._bus.publish(instance.address.control, wire.encode(Cancel(attempt_id)))

    def acknowledge(self, address: Address, attempt_id: str) -> None:
        """Let the instance forget a result. Until it is committed, its copy is the only one."""
        self._unacknowledged[address].append(attempt_id)

    async def send_acknowledgements(self) -> None:
        due, self._unacknowledged = self._unacknowledged, defaultdict(list)
        for address, attempt_ids in due.items():
            await self._bus.publish(address.control, wire.encode(Acknowledge(attempt_ids)))

    def _flight(self, reply_subject: str) -> Flight | None:
        """The whole subject must match: an instance can answer only what it was sent."""
        flight = self._flights.get(reply_subject.rpartition(".")[2])
        is_open = flight and flight.reply_subject == reply_subject and not flight.result.done()
        return flight if is_open else None

    async def _on_hire(self, background: Background, message: Msg) -> None:
        flight = self._flight(message.subject.removesuffix(_HIRE))
        if not flight or not flight.on_hire or len(flight.hiring) >= limits.HIRES_AT_ONCE:
            return
        if (number := hires.number_of(message.data)) is not None and number not in flight.hiring:
            flight.hiring.add(number)
            background.spawn(self._answer_hire(flight, flight.on_hire, number, message.data))

    async def _answer_hire(self, flight: Flight, on_hire: OnHire, number: int, body: bytes) -> None:
        address, attempt_id = flight.instance.address, flight.reply_subject.rpartition(".")[2]
        answer = wire.encode(await hires.answer(on_hire, address.key_id, attempt_id, number, body))
        if not self.fits(answer):
            too_large = TooLarge("The hired task is too large for NATS. Read it over HTTP.")
            answer = wire.encode(hires.refusal(attempt_id, number, too_large))
        await self._bus.publish(address.control, answer)
        flight.hiring.discard(number)

    async def _on_result(self, message: Msg) -> None:
        self._results += 1
        if not self._results % _RESULTS_PER_TURN:
            await asyncio.sleep(0)
        if not (flight := self._flight(message.subject)):
            return
        if not message.data and (message.headers or {}).get("Status") == _NO_RESPONDERS:
            flight.result.set_exception(InstanceLost() if flight.resent else InstanceGone())
            flight.instance.capacity = 0
        else:
            flight.result.set_result(message.data)

    async def _on_heartbeat(self, message: Msg) -> None:
        address = Address.in_subject(message.subject)
        try:
            heartbeat = wire.load(message.data, Heartbeat)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return
        if await self._may_serve(address.key_id) and (
            instance := self.instances.hear(address, heartbeat)
        ):
            await self._resend(instance.attempts.difference(heartbeat.running))

    async def _resend(self, attempt_ids: set[str]) -> None:
        """Repeat the assignments that an instance should have, and does not list."""
        long_ago = self._clock.monotonic() - _RESEND_AFTER_SECONDS
        for attempt_id in attempt_ids:
            if (flight := self._flights.get(attempt_id)) and flight.sent_at < long_ago:
                flight.resent = True
                subject = flight.instance.work_subject
                await self._bus.publish(subject, flight.body, flight.reply_subject)

    async def _check_instances(self) -> None:
        """Give up the instances that have gone silent or lost their key, and their work too."""
        long_ago = self._clock.monotonic() - self._silence_seconds
        for instance in {*self.instances, *(flight.instance for flight in self._flights.values())}:
            if instance.heard_at < long_ago or not await self._may_serve(instance.address.key_id):
                self._give_up(instance)
        self.instances.stir()

    def _give_up(self, instance: Instance) -> None:
        self.instances.forget(instance)
        for attempt_id in instance.attempts:
            if (flight := self._flights.get(attempt_id)) and not flight.result.done():
                flight.result.set_exception(InstanceLost())
