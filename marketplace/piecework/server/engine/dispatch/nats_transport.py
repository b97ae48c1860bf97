"""The NATS transport: at-least-once delivery of assignments, results and hires.

It uses core NATS, so it resends any assignment that an instance's heartbeat does not list.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from piecework.server.bus.connection import Bus
from piecework.server.bus.instances import Instance, Instances
from piecework.server.bus.subjects import HEARTBEATS, HIRE, Address
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.engine.dispatch.flood_control import FloodControl
from piecework.server.jobs import BackgroundJobs
from piecework.server.pacing import json_start, pace
from piecework.server.settings import Settings
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, PieceworkError, TooLarge, TryLater
from piecework_schemas.messages import (
    STREAM_SUFFIX,
    Acknowledge,
    Cancel,
    Heartbeat,
    Hire,
    Hired,
    Log,
    Update,
)
from piecework_schemas.tasks import Problem, Task

log = logging.getLogger(__name__)

#: Takes the id of the instance's key. Returns the hired task once it has ended or needs input.
OnHire = Callable[[str, Hire], Awaitable[Task]]
_ACKNOWLEDGE_SECONDS = 0.1
_RESEND_AFTER_SECONDS = 1.0
_SUBJECT_BYTES = 1024
#: Time spent on a backlog is added up in steps. After a longer gap, it is another backlog.
_BACKLOG_STEP_SECONDS, _BACKLOG_GAP_SECONDS = 0.01, 0.25
#: Against the rate limit, a hire counts as this many messages, since it may be planned and stored.
_HIRE_COST = 5
#: The same for a malformed or too frequent heartbeat, so that a flood is muted before much of it
#: has queued.
_USELESS_COST = 25
#: The same for an update of an attempt that is running, which has a rate of its own too.
_UPDATE_COST = 1 / 20


class InstanceLost(Exception):
    """The instance went away, and may have begun the work."""


class InstanceGone(InstanceLost):
    """The instance was gone before it was sent the work."""


class _InFlight(msgspec.Struct):
    """An assignment that has been sent to an instance and not answered yet."""

    instance: Instance
    reply_subject: str
    #: Joined only for sending, since other flights may share a large piece.
    pieces: list[bytes]
    sent_at: float
    result: asyncio.Future[bytes]
    on_hire: OnHire | None
    on_update: Callable[[Update], None]
    resent: bool = False
    #: The numbers of its hires that have not been answered yet.
    hiring: set[int] = set()
    #: The numbers of those that have been answered with a task.
    hired: set[int] = set()


class NatsTransport:
    def __init__(
        self, bus: Bus, process_id: str, settings: Settings, clock: Clock, cache: ReplicatedCache
    ) -> None:
        self.flood_control = FloodControl(bus, cache, process_id)
        self.instances = Instances(clock, settings.heartbeat_seconds)
        self.link_monitor = bus.link_monitor
        self._bus = bus
        self._process_id = process_id
        self._silence_seconds = settings.silence_seconds
        self._clock = clock
        self._flights: dict[str, _InFlight] = {}
        self._backlog_read_at = float("-inf")
        #: By attempt id, whom to tell when a heartbeat first lists the attempt.
        self._awaiting_receipt: dict[str, Callable[[], None]] = {}
        self._unacknowledged: defaultdict[Address, list[str]] = defaultdict(list)

    async def start(self, background: BackgroundJobs) -> None:
        self._bus.client.on_agent_message = partial(self._receive, background)
        self._bus.client.on_backlog = self._note_backlog
        await self.flood_control.start(background)
        background.every(
            _ACKNOWLEDGE_SECONDS, self.send_acknowledgements, name="Exchange.send_acknowledgements"
        )
        background.every(0.5, self._check_instances, name="Exchange._check_instances")

    def fits(self, pieces: list[bytes]) -> bool:
        return sum(map(len, pieces)) + _SUBJECT_BYTES <= self._bus.client.max_payload

    async def ask(
        self,
        instance: Instance,
        attempt_id: str,
        pieces: list[bytes],
        on_hire: OnHire | None,
        on_update: Callable[[Update], None],
        on_receipt: Callable[[], None] | None = None,
    ) -> bytes:
        """Sends an assignment, and returns the instance's undecoded result."""
        reply_subject = instance.address.result(self._process_id, attempt_id)
        result = asyncio.get_running_loop().create_future()
        flight = _InFlight(
            instance, reply_subject, pieces, self._clock.monotonic(), result, on_hire, on_update
        )
        self._flights[attempt_id] = flight
        if on_receipt:
            self._awaiting_receipt[attempt_id] = on_receipt
        try:
            await self._bus.publish(instance.work_subject, b"".join(pieces), reply_subject)
            return await flight.result
        finally:
            del self._flights[attempt_id]
            self._awaiting_receipt.pop(attempt_id, None)

    async def cancel(self, instance: Instance, attempt_id: str) -> None:
        await self._bus.publish(instance.address.control, wire.encode(Cancel(attempt_id)))

    def acknowledge(self, address: Address, attempt_id: str) -> None:
        """Let the instance forget a result. Until it is committed, its copy is the only one."""
        self._unacknowledged[address].append(attempt_id)

    async def send_acknowledgements(self) -> None:
        due, self._unacknowledged = self._unacknowledged, defaultdict(list)
        for address, attempt_ids in due.items():
            await self._bus.publish(address.control, wire.encode(Acknowledge(attempt_ids)))

    def _flight(self, reply_subject: str) -> _InFlight | None:
        """The whole subject must match: an instance can answer only what it was sent."""
        flight = self._flights.get(reply_subject.rpartition(".")[2])
        is_open = flight and flight.reply_subject == reply_subject and not flight.result.done()
        return flight if is_open else None

    def _receive(
        self, background: BackgroundJobs, subject: str, body: bytes, was_unreceived: bool
    ) -> bool:
        """Whether the message may have started work. The next is not read until this returns."""
        if subject.startswith(HEARTBEATS):
            self._on_heartbeat(background, Address.in_subject(subject), body)
            return False
        if flight := self._flight(subject):
            self._on_result(flight, body, was_unreceived)
            return True
        if subject.endswith(STREAM_SUFFIX):
            return self._on_update(subject.removesuffix(STREAM_SUFFIX), body)
        if subject.endswith(HIRE):
            return self._on_hire(background, subject.removesuffix(HIRE), body)
        self.flood_control.admit(Address.in_subject(subject), "results", _cost(body))
        return False

    def _note_backlog(self) -> None:
        """Records a flood's backlog as a stall, so that nobody is billed for results it delayed."""
        waited_seconds = self._clock.running() - self._backlog_read_at
        if waited_seconds >= _BACKLOG_STEP_SECONDS:
            if waited_seconds < _BACKLOG_GAP_SECONDS:
                self._clock.stalls.add(waited_seconds)
            self._backlog_read_at = self._clock.running()

    def _on_update(self, reply_subject: str, body: bytes) -> bool:
        if not (flight := self._flight(reply_subject)):
            self.flood_control.admit(Address.in_subject(reply_subject), "updates", _cost(body))
            return False
        if self.flood_control.admit(flight.instance.address, "updates", _UPDATE_COST * _cost(body)):
            flight.on_update(_read_update(body))
        return True

    def _on_hire(self, background: BackgroundJobs, reply_subject: str, body: bytes) -> bool:
        if not self.flood_control.admit(
            Address.in_subject(reply_subject), "hires", _hire_cost(body)
        ):
            return False
        flight = self._flight(reply_subject)
        if not flight or not flight.on_hire or len(flight.hiring) >= limits.HIRES_AT_ONCE:
            return False
        if (number := _hire_number(body)) is not None and number not in flight.hiring:
            flight.hiring.add(number)
            background.spawn(self._answer_hire(flight, flight.on_hire, number, body))
        return True

    async def _answer_hire(
        self, flight: _InFlight, on_hire: OnHire, number: int, body: bytes
    ) -> None:
        address, attempt_id = flight.instance.address, flight.reply_subject.rpartition(".")[2]
        hired = await _run_hire(on_hire, address.key_id, attempt_id, number, body)
        if hired.task and number not in flight.hired:
            flight.hired.add(number)
            self.flood_control.reward(address.key_id, _hire_cost(body))
        if not (answer := self._encoded_if_it_fits(hired)):
            too_large = TooLarge("The hired task is too large for NATS. Read it over HTTP.")
            answer = wire.encode(_refused_hire(attempt_id, number, too_large))
        await self._bus.publish(address.control, answer)
        flight.hiring.discard(number)

    def _encoded_if_it_fits(self, hired: Hired) -> bytes | None:
        """A task may have hundreds of megabytes of results, so those are measured first."""
        most_bytes = self._bus.client.max_payload
        if hired.task and len(json_start(hired.task.output, most_bytes)) > most_bytes:
            return None
        return answer if self.fits([answer := wire.encode(hired)]) else None

    def _on_result(self, flight: _InFlight, body: bytes, was_unreceived: bool) -> None:
        if was_unreceived:
            flight.result.set_exception(InstanceLost() if flight.resent else InstanceGone())
            flight.instance.capacity = 0
        else:
            flight.result.set_result(body)
            self.flood_control.reward(flight.instance.address.key_id, _cost(body))

    def _on_heartbeat(self, background: BackgroundJobs, address: Address, body: bytes) -> None:
        if not self.flood_control.admit(address, "heartbeats", _cost(body)):
            return
        heartbeat = _read_heartbeat(body)
        if heartbeat is None or self.instances.was_just_heard(address):
            self.flood_control.admit(address, "heartbeats", _USELESS_COST * _cost(body))
        if heartbeat is None:
            return
        instance = self.instances.record_heartbeat(address, heartbeat)
        if instance and self._awaiting_receipt:
            for attempt_id in instance.attempts.intersection(heartbeat.running):
                if on_receipt := self._awaiting_receipt.pop(attempt_id, None):
                    on_receipt()
        if instance and (due := self._overdue(instance.attempts.difference(heartbeat.running))):
            background.spawn(self._resend(due))

    def _overdue(self, attempt_ids: set[str]) -> list[_InFlight]:
        """Which of the assignments missing from a heartbeat should be resent now.

        They are marked as sent, so that further heartbeats do not cause more copies.
        """
        now = self._clock.monotonic()
        flights = filter(None, map(self._flights.get, attempt_ids))
        due = [flight for flight in flights if flight.sent_at < now - _RESEND_AFTER_SECONDS]
        for flight in due:
            flight.sent_at, flight.resent = now, True
        return due

    async def _resend(self, flights: list[_InFlight]) -> None:
        for flight in flights:
            await pace()
            if not flight.result.done():
                subject = flight.instance.work_subject
                await self._bus.publish(subject, b"".join(flight.pieces), flight.reply_subject)

    async def _check_instances(self) -> None:
        """Drops instances that are silent or whose key was revoked, and fails their attempts."""
        long_ago = self._clock.running() - self._silence_seconds
        for instance in {*self.instances, *(flight.instance for flight in self._flights.values())}:
            if instance.heard_at < long_ago or not self.flood_control.is_live(
                instance.address.key_id
            ):
                self._drop(instance)
        self.instances.wake_waiters()

    def _drop(self, instance: Instance) -> None:
        self.instances.forget(instance)
        for attempt_id in instance.attempts:
            if (flight := self._flights.get(attempt_id)) and not flight.result.done():
                flight.result.set_exception(InstanceLost())


def _cost(body: bytes) -> int:
    return 1 + len(body) // limits.KIB


def _hire_cost(body: bytes) -> int:
    return _HIRE_COST + len(body) // limits.KIB


def _read_heartbeat(body: bytes) -> Heartbeat | None:
    try:
        return wire.load(body, Heartbeat) if len(body) <= limits.HEARTBEAT_BYTES else None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _read_update(body: bytes) -> Update:
    try:
        update: Update = wire.decode(body, Update)  # type: ignore[arg-type]
    except InvalidRequest as fault:
        return Log(f"The marketplace could not read an update: {fault.detail}")
    return update


class _Numbered(msgspec.Struct):
    number: int


def _hire_number(body: bytes) -> int | None:
    """Returns None for a message too malformed to be answered."""
    try:
        return wire.decode(body, _Numbered).number
    except PieceworkError:
        return None


async def _run_hire(
    on_hire: OnHire, key_id: str, attempt_id: str, number: int, body: bytes
) -> Hired:
    try:
        if len(body) > limits.TASK_BYTES:
            raise TooLarge(f"A hire may be {limits.TASK_BYTES:,} bytes at most.")
        return Hired(attempt_id, number, task=await on_hire(key_id, wire.decode(body, Hire)))
    except PieceworkError as error:
        return _refused_hire(attempt_id, number, error)
    except Exception:
        log.exception("A hire of %s failed", attempt_id)
        return _refused_hire(
            attempt_id, number, TryLater("The marketplace could not take the hire.")
        )


def _refused_hire(attempt_id: str, number: int, error: PieceworkError) -> Hired:
    return Hired(attempt_id, number, error=Problem(error.code, error.detail))
