"""Gets one assignment to an instance over NATS, or hands it to the dialler."""

from contextlib import suppress
from functools import partial

from piecework.server.bus.exchange import Exchange, InstanceGone, InstanceLost
from piecework.server.bus.instances import Instance
from piecework.server.clock import Clock
from piecework.server.load.pacing import pace
from piecework.server.market.versions import Version
from piecework.server.tasks.executor.dialler import Dialler
from piecework.server.tasks.executor.errands import (
    LATE,
    NO_ROOM,
    Delivery,
    Errand,
    LargeInputs,
    Mishap,
    pieces_of,
    read_answer,
)
from piecework_adapters.stalls import Stopwatch
from piecework_routing.router import Capacity
from piecework_schemas import limits
from piecework_schemas.manifests import HttpRuntime
from piecework_schemas.messages import BUSY, Assignment, Failure
from piecework_schemas.runtimes.foreign import ForeignRuntime

_TOO_LARGE = Mishap(
    "unavailable",
    "The input is too large for NATS here. The operator can raise its max_payload.",
    sent=False,
    agents_fault=False,
)
_LOST = Mishap("lost", "The agent's instance went away.")
_OUR_OUTAGE = Mishap("lost", "The marketplace lost its link to the agent.", agents_fault=False)


class Courier:
    def __init__(
        self, exchange: Exchange, dialler: Dialler, clock: Clock, wait_seconds: float
    ) -> None:
        self.dialler = dialler
        self._exchange = exchange
        self._instances = exchange.instances
        self._large_inputs = LargeInputs()
        self._clock = clock
        self._wait_seconds = wait_seconds

    async def deliver(self, version: Version, assignment: Assignment, errand: Errand) -> Delivery:
        if errand.stop.reason:
            return Delivery(NO_ROOM)
        if isinstance(runtime := version.manifest.runtime, HttpRuntime):
            return await self.dialler.dial(runtime, version, assignment, errand)
        if isinstance(runtime, ForeignRuntime) and not runtime.is_bridged:
            return await self.dialler.dial(runtime, version, assignment, errand)
        if not errand.large_values:
            return await self._keep_offering(version.id, assignment, errand)
        # All instances share one connection, and NATS drops one that is sent more than it reads.
        if not (room := await self._large_inputs.room_for(errand)):
            return Delivery(NO_ROOM)
        with room:
            errand.on_receipt = room.leave
            return await self._keep_offering(version.id, assignment, errand)

    async def _keep_offering(
        self, version_id: str, assignment: Assignment, errand: Errand
    ) -> Delivery:
        while True:
            progress = errand.progress()
            if delivery := await self._carry(version_id, assignment, errand):
                return delivery
            if errand.stop.reason or errand.progress() == progress:
                return Delivery(NO_ROOM)

    def if_alive(self, version: Version, instance_id: str | None) -> str | None:
        instance = self._instances.named(version.id, instance_id) if instance_id else None
        is_alive = instance and instance.capacity and not self._instances.is_overdue(instance)
        return instance_id if is_alive else None

    async def _carry(
        self, version_id: str, assignment: Assignment, errand: Errand
    ) -> Delivery | None:
        """None if no instance took the work within the wait for room."""
        waited = Stopwatch(self._clock.stalls)
        while instance := await self._place(version_id, assignment.attempt_id, errand, waited):
            try:
                if errand.announce:
                    await errand.announce(instance.address.instance_id)
                if errand.large_values:
                    await pace()
                if not errand.stop.reason and (
                    delivery := await self._ask(instance, assignment, errand)
                ):
                    return delivery
                self._instances.rest(instance)
            finally:
                self._instances.release(instance, assignment.attempt_id)
        return None

    async def _place(
        self, version_id: str, attempt_id: str, errand: Errand, waited: Stopwatch
    ) -> Instance | None:
        if errand.stop.reason or waited.seconds() >= self._wait_seconds:
            return None
        take = partial(self._instances.take, version_id, attempt_id, errand.instance_id)
        if instance := take():
            return instance
        with suppress(TimeoutError):
            async with errand.stop.within(limits.TASK_SECONDS), waited.timeout(self._wait_seconds):
                while not instance and (errand.patient or self._is_served(version_id)):
                    await self._instances.next_turn(
                        version_id, errand.customer_id, errand.instance_id
                    )
                    instance = take()
        return instance

    def _is_served(self, version_id: str) -> bool:
        return self._instances.capacity(version_id) is not Capacity.ABSENT

    async def _ask(
        self, instance: Instance, assignment: Assignment, errand: Errand
    ) -> Delivery | None:
        """None if the instance did not take the work, so that another may."""
        timer = errand.start_timer(assignment, self._clock, is_one_exchange=True)
        seconds, link = assignment.timeout_seconds, self._exchange.pulse.link()
        if not self._exchange.fits(message := pieces_of(assignment, errand)):
            return Delivery(_TOO_LARGE)
        try:
            async with errand.wait_for_answer(), timer.stopwatch.timeout(seconds):
                body = await self._exchange.ask(
                    instance, assignment.attempt_id, message, errand.hire, errand.on_receipt
                )
        except InstanceGone:
            return None
        except (InstanceLost, TimeoutError) as fault:
            elapsed_ms = timer.elapsed_ms()
            await self._exchange.cancel(instance, assignment.attempt_id)
            lost = isinstance(fault, InstanceLost) or self._instances.is_overdue(instance)
            ours = link is None or link != self._exchange.pulse.link()
            return Delivery(_OUR_OUTAGE if ours else _LOST if lost else LATE, elapsed_ms)
        was_cut_off = link is None or link != self._exchange.pulse.link()
        elapsed_ms = timer.elapsed_ms(self._exchange.pulse.seconds_held_up() if was_cut_off else 0)
        answer = await read_answer(body)
        acknowledge = partial(self._exchange.acknowledge, instance.address, assignment.attempt_id)
        if isinstance(answer, Failure) and answer.code == BUSY:
            return None
        return Delivery(answer, elapsed_ms, body[: limits.RESULT_BYTES], acknowledge)
