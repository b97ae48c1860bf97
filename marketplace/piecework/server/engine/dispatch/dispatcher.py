"""The dispatcher: sends an assignment to an instance over NATS, or passes it to `http.py`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from piecework.server.bus.instances import Instance
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock, loop_seconds
from piecework.server.engine.dispatch.delivery import (
    NO_CAPACITY,
    TIMED_OUT,
    Delivery,
    DeliveryError,
    DeliveryOptions,
    LargeInputs,
    pieces_of,
    read_answer,
)
from piecework.server.engine.dispatch.http import HttpDispatcher
from piecework.server.engine.dispatch.nats_transport import (
    InstanceGone,
    InstanceLost,
    NatsTransport,
)
from piecework.server.pacing import pace
from piecework.server.tasks.cancel_scope import Wait
from piecework_adapters.net.loop_stalls import Stopwatch
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits
from piecework_schemas.manifests import HttpRuntime
from piecework_schemas.messages import BUSY, Assignment, Failure
from piecework_schemas.runtimes import ForeignRuntime

_TOO_LARGE = DeliveryError(
    "unavailable",
    "The input is too large for NATS here. The operator can raise its max_payload.",
    sent=False,
    agents_fault=False,
)
_LOST = DeliveryError("lost", "The agent's instance went away.")
_OUR_OUTAGE = DeliveryError(
    "lost", "The marketplace lost its link to the agent.", agents_fault=False
)


class Dispatcher:
    def __init__(
        self,
        nats: NatsTransport,
        http_dispatcher: HttpDispatcher,
        clock: Clock,
        wait_seconds: float,
    ) -> None:
        self.http_dispatcher = http_dispatcher
        self._nats = nats
        self._instances = nats.instances
        self._large_inputs = LargeInputs()
        self._clock = clock
        self._wait_seconds = wait_seconds
        #: By then, every instance that outlived a restart has been heard.
        self._all_heard_at = loop_seconds() + wait_seconds

    async def deliver(
        self, version: Version, assignment: Assignment, options: DeliveryOptions
    ) -> Delivery:
        if isinstance(runtime := version.manifest.runtime, HttpRuntime):
            return await self.http_dispatcher.post(runtime, version, assignment, options)
        if options.stop.reason:
            return Delivery(NO_CAPACITY)
        if isinstance(runtime, ForeignRuntime) and not runtime.is_bridged:
            return await self.http_dispatcher.call(runtime, version, assignment, options)
        if not options.large_values:
            return await self._offer_while_task_progresses(version.id, assignment, options)
        # All instances share one NATS connection, and NATS drops a connection that falls too far
        # behind.
        if not (permit := await self._large_inputs.acquire(options)):
            return Delivery(NO_CAPACITY)
        with permit:
            options.on_receipt = permit.release
            return await self._offer_while_task_progresses(version.id, assignment, options)

    async def _offer_while_task_progresses(
        self, version_id: str, assignment: Assignment, options: DeliveryOptions
    ) -> Delivery:
        id = options.earlier.instance_id if options.earlier and not options.instance_id else None
        if id and (delivery := await self._rejoin(version_id, id, assignment, options)):
            return delivery
        while True:
            progress = options.progress()
            if delivery := await self._offer_to_instances(version_id, assignment, options):
                return delivery
            if options.stop.reason or options.progress() == progress:
                return Delivery(NO_CAPACITY)

    async def _rejoin(
        self, version_id: str, instance_id: str, assignment: Assignment, options: DeliveryOptions
    ) -> Delivery | None:
        """Return None if the instance has gone, or no longer has the step and is full."""
        instances, attempt_id = self._instances, assignment.attempt_id
        with suppress(TimeoutError):
            async with options.stop.within(max(0, self._all_heard_at - loop_seconds())):
                while not instances.named(version_id, instance_id):
                    await instances.next_turn(version_id, options.customer_id, instance_id)
        if options.stop.reason or not (instance := instances.named(version_id, instance_id)):
            return None
        instance.attempts.add(attempt_id)
        try:
            return await self._ask(instance, assignment, options)
        finally:
            instances.release(instance, attempt_id)

    def if_alive(self, version: Version, instance_id: str | None) -> str | None:
        instance = self._instances.named(version.id, instance_id) if instance_id else None
        is_alive = instance and instance.capacity and not self._instances.is_overdue(instance)
        return instance_id if is_alive else None

    async def _offer_to_instances(
        self, version_id: str, assignment: Assignment, options: DeliveryOptions
    ) -> Delivery | None:
        """Return None if no instance accepted the work within the wait for capacity."""
        waited = Stopwatch(self._clock.stalls)
        take = partial(self._instances.take, version_id, assignment.attempt_id, options.instance_id)
        while not options.stop.reason and (
            instance := take() or await self._wait_for_instance(take, version_id, options, waited)
        ):
            try:
                if options.announce:
                    await options.announce(instance.address.instance_id)
                if options.large_values:
                    await pace()
                if not options.stop.reason and (
                    delivery := await self._ask(instance, assignment, options)
                ):
                    return delivery
                self._instances.pause(instance)
            finally:
                self._instances.release(instance, assignment.attempt_id)
            if waited.seconds() >= self._wait_seconds:
                break
        return None

    async def _wait_for_instance(
        self,
        take: Callable[[], Instance | None],
        version_id: str,
        options: DeliveryOptions,
        waited: Stopwatch,
    ) -> Instance | None:
        instance = None
        with suppress(TimeoutError):
            async with Wait(options.stop, waited.timeout(self._wait_seconds)):
                while not instance and (options.waits_for_instance or self._is_served(version_id)):
                    await self._instances.next_turn(
                        version_id, options.customer_id, options.instance_id
                    )
                    instance = take()
        return instance

    def _is_served(self, version_id: str) -> bool:
        return self._instances.capacity(version_id) is not Capacity.ABSENT

    async def _ask(
        self, instance: Instance, assignment: Assignment, options: DeliveryOptions
    ) -> Delivery | None:
        """Return None if the instance did not accept the work, so that another can be tried."""
        timer = options.start_timer(
            assignment, self._clock, is_one_exchange=True, instance_id=instance.address.instance_id
        )
        seconds, link = assignment.timeout_seconds, self._nats.link_monitor.outage_count()
        if not self._nats.fits(message := pieces_of(assignment, options)):
            return Delivery(_TOO_LARGE)
        try:
            async with options.wait_for_answer(timer.stopwatch.timeout(seconds)):
                body = await self._nats.ask(
                    instance,
                    assignment.attempt_id,
                    message,
                    options.hire,
                    options.report,
                    options.on_receipt,
                )
        except InstanceGone:
            return None
        except (InstanceLost, TimeoutError) as fault:
            elapsed_ms = timer.elapsed_ms()
            await self._nats.cancel(instance, assignment.attempt_id)
            lost = isinstance(fault, InstanceLost) or self._instances.is_overdue(instance)
            ours = link is None or link != self._nats.link_monitor.outage_count()
            return Delivery(_OUR_OUTAGE if ours else _LOST if lost else TIMED_OUT, elapsed_ms)
        was_cut_off = link is None or link != self._nats.link_monitor.outage_count()
        elapsed_ms = timer.elapsed_ms(
            self._nats.link_monitor.seconds_held_up() if was_cut_off else 0
        )
        answer = await read_answer(body)
        acknowledge = partial(self._nats.acknowledge, instance.address, assignment.attempt_id)
        if isinstance(answer, Failure) and answer.code == BUSY:
            return None
        return Delivery(answer, elapsed_ms, body[: limits.RESULT_BYTES], acknowledge)
