"""Gets one assignment to an agent, over NATS, HTTP or its own protocol, and times the answer."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.bus.exchange import Exchange, InstanceGone, InstanceLost
from piecework.server.bus.hires import OnHire
from piecework.server.bus.instances import Instance
from piecework.server.clock import Clock, loop_seconds
from piecework.server.imports.vault import Vault
from piecework.server.load.lines import Line, Place
from piecework.server.market.versions import Version
from piecework.server.tasks.executor.envoy import Envoy
from piecework.server.tasks.stop import Stop
from piecework_adapters import outbound
from piecework_adapters.foreign.calls import HANDED_OVER, NO_FILES, Files
from piecework_adapters.http_agents import call_agent
from piecework_routing.router import Capacity
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, PieceworkError, TryLater
from piecework_schemas.manifests import Capability, HttpRuntime
from piecework_schemas.messages import BUSY, Assignment, Failure, Result
from piecework_schemas.runtimes.a2a import A2aRuntime
from piecework_schemas.runtimes.foreign import ForeignRuntime
from piecework_schemas.tasks import Outcome

#: How long a foreign call that is cancelled has to tell the other side.
_PARTING_SECONDS = 5


class Errand(Struct):
    """How an assignment is to be delivered."""

    stop: Stop
    #: Any errand waits for a busy instance; only a patient one waits for one to appear.
    patient: bool
    #: No other instance will do.
    instance_id: str | None = None
    #: While this number changes, the task is getting on, and the wait for room starts afresh.
    progress: Callable[[], int] = int
    #: Is told the instance's id before that is sent anything.
    announce: Callable[[str], Awaitable[None]] | None = None
    hire: OnHire | None = None
    #: How many marketplaces the task had passed through before this one.
    hops: int = 0
    files: Files = NO_FILES
    customer_id: str = ""


class Mishap(Struct, frozen=True):
    """Why there is no result. `detail` is for the customer."""

    outcome: Outcome
    detail: str
    diagnosis: str | None = None
    #: False where it is certain that the agent never got the assignment.
    sent: bool = True
    agents_fault: bool = True


class Delivery(Struct, frozen=True):
    answer: Result | Mishap
    elapsed_ms: int = 0
    body: bytes | None = None
    #: To be called once the answer has been committed.
    acknowledge: Callable[[], None] | None = None


_NO_ROOM = Mishap("unavailable", "No instance had room.", sent=False, agents_fault=False)
_TOO_LARGE = Mishap(
    "unavailable",
    "The input is too large for NATS here. The operator can raise its max_payload.",
    sent=False,
    agents_fault=False,
)
_UNPREPARED = Mishap(
    "unavailable",
    "The marketplace could not read the agent's credential.",
    sent=False,
    agents_fault=False,
)
_LOST = Mishap("lost", "The agent's instance went away.")
_LATE = Mishap("timeout", "The agent did not answer in time.")
_OUR_OUTAGE = Mishap("lost", "The marketplace lost its link to the agent.", agents_fault=False)


class Courier:
    def __init__(
        self,
        exchange: Exchange,
        web: outbound.Outbound,
        vault: Vault,
        clock: Clock,
        wait_seconds: float,
    ) -> None:
        self._envoy = Envoy(web, vault)
        self._exchange = exchange
        self._instances = exchange.instances
        self._web = web
        self._calls = Line(limits.AGENT_CALLS_AT_ONCE, "calls to agents")
        self._clock = clock
        self._wait_seconds = wait_seconds

    async def deliver(self, version: Version, assignment: Assignment, errand: Errand) -> Delivery:
        if errand.stop.reason:
            return Delivery(_NO_ROOM)
        if isinstance(runtime := version.manifest.runtime, HttpRuntime):
            return await self._dial(runtime, version, assignment, errand)
        if isinstance(runtime, ForeignRuntime) and not runtime.is_bridged:
            return await self._dial(runtime, version, assignment, errand)
        while True:
            progress = errand.progress()
            if delivery := await self._carry(version.id, assignment, errand):
                return delivery
            if errand.stop.reason or errand.progress() == progress:
                return Delivery(_NO_ROOM)

    async def abandon(self, version: Version, continuation: str) -> None:
        """Of all agents, only one that speaks A2A keeps a task open while it awaits a reply."""
        if isinstance(runtime := version.manifest.runtime, A2aRuntime):
            await self._envoy.abandon(runtime, version.listing.name, continuation)

    def if_alive(self, version: Version, instance_id: str | None) -> str | None:
        instance = self._instances.named(version.id, instance_id) if instance_id else None
        is_alive = instance and instance.capacity and not self._instances.is_overdue(instance)
        return instance_id if is_alive else None

    async def _carry(
        self, version_id: str, assignment: Assignment, errand: Errand
    ) -> Delivery | None:
        """None if no instance took the work within the wait for room."""
        give_up_at = loop_seconds() + self._wait_seconds
        while instance := await self._place(version_id, assignment.attempt_id, errand, give_up_at):
            try:
                if errand.announce:
                    await errand.announce(instance.address.instance_id)
                if not errand.stop.reason and (
                    delivery := await self._ask(instance, assignment, errand)
                ):
                    return delivery
                self._instances.rest(instance)
            finally:
                self._instances.release(instance, assignment.attempt_id)
        return None

    async def _place(
        self, version_id: str, attempt_id: str, errand: Errand, give_up_at: float
    ) -> Instance | None:
        seconds_left = give_up_at - loop_seconds()
        if errand.stop.reason or seconds_left <= 0:
            return None
        take = partial(self._instances.take, version_id, attempt_id, errand.instance_id)
        if instance := take():
            return instance
        with suppress(TimeoutError):
            async with errand.stop.within(seconds_left):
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
        sent_at, link = self._start_clock(assignment), self._exchange.pulse.link()
        if not self._exchange.fits(message := wire.encode(assignment)):
            return Delivery(_TOO_LARGE)
        try:
            async with errand.stop.within(assignment.timeout_seconds):
                body = await self._exchange.ask(
                    instance, assignment.attempt_id, message, errand.hire
                )
        except InstanceGone:
            return None
        except (InstanceLost, TimeoutError) as fault:
            elapsed_ms = self._since(sent_at)
            await self._exchange.cancel(instance, assignment.attempt_id)
            lost = isinstance(fault, InstanceLost) or self._instances.is_overdue(instance)
            ours = link is None or link != self._exchange.pulse.link()
            return Delivery(_OUR_OUTAGE if ours else _LOST if lost else _LATE, elapsed_ms)
        elapsed_ms, answer = self._since(sent_at), _read(body)
        acknowledge = partial(self._exchange.acknowledge, instance.address, assignment.attempt_id)
        if isinstance(answer, Failure) and answer.code == BUSY:
            return None
        if link is None or link != self._exchange.pulse.link():
            held_up_ms = round(self._exchange.pulse.seconds_held_up() * 1000)
            elapsed_ms = max(1, elapsed_ms - held_up_ms)
        return Delivery(answer, elapsed_ms, body[: limits.RESULT_BYTES], acknowledge)

    async def _dial(
        self,
        runtime: HttpRuntime | ForeignRuntime,
        version: Version,
        assignment: Assignment,
        errand: Errand,
    ) -> Delivery:
        if not (place := await self._line_for(version.listing.seller_id, errand.stop)):
            return Delivery(_NO_ROOM)
        with place:
            if isinstance(runtime, HttpRuntime):
                secret = version.listing.signing_secret
                return await self._post(runtime.url, secret, assignment, errand.stop)
            return await self._call(runtime, version, assignment, errand)

    async def _line_for(self, seller_id: str, stop: Stop) -> Place | None:
        """A seller whose agents hang can keep no more than a share of the connections."""
        if place := self._calls.take(seller_id):
            return place
        with suppress(TimeoutError):
            async with stop.within(self._wait_seconds):
                return await self._calls.wait(seller_id)
        return None

    async def _post(self, url: str, secret: str, assignment: Assignment, stop: Stop) -> Delivery:
        sent_at = self._start_clock(assignment)
        try:
            async with stop.within(assignment.timeout_seconds):
                body = await call_agent(self._web, url, secret, assignment, self._clock.now())
        except (TimeoutError, outbound.OutboundError) as fault:
            return Delivery(_mishap(fault), self._since(sent_at))
        elapsed_ms = self._since(sent_at)
        return Delivery(_read(body), elapsed_ms, body)

    async def _call(
        self, runtime: ForeignRuntime, version: Version, assignment: Assignment, errand: Errand
    ) -> Delivery:
        listing, offer = version.listing.name, version.offers[assignment.capability]
        try:
            call = await self._envoy.prepare(runtime, listing, errand.hops, errand.files)
        except PieceworkError as fault:
            return Delivery(replace(_UNPREPARED, diagnosis=fault.detail))
        if errand.stop.reason:
            return Delivery(_NO_ROOM)
        sent_at = self._start_clock(assignment)
        # In a task of its own, so that the time which it takes to wind down is not billed.
        calling = asyncio.create_task(call(assignment, offer.capability))
        try:
            async with errand.stop.within(assignment.timeout_seconds):
                body = await asyncio.shield(calling)
            return Delivery(_read(body), self._since(sent_at), body[: limits.RESULT_BYTES])
        except (TimeoutError, outbound.OutboundError, TryLater) as fault:
            calling.cancel()
            return Delivery(_foreign_mishap(fault, offer.capability), self._since(sent_at))
        finally:
            await _wind_down(calling)

    def _start_clock(self, assignment: Assignment) -> float:
        """The agent's time starts now, after any wait for room."""
        assignment.deadline = self._clock.now() + timedelta(seconds=assignment.timeout_seconds)
        return self._clock.monotonic()

    def _since(self, sent_at: float) -> int:
        return ceil(round((self._clock.monotonic() - sent_at) * 1000, 3))


async def _wind_down(calling: asyncio.Task[bytes]) -> None:
    if not calling.done():
        if not calling.cancelling():
            calling.cancel(HANDED_OVER)
        await asyncio.wait([calling], timeout=_PARTING_SECONDS)
        calling.cancel()


def _foreign_mishap(fault: Exception, capability: Capability) -> Mishap:
    """What is lost is sent again, but a foreign agent would then cause its effects again."""
    mishap = _mishap(fault)
    is_risky = capability.effects and mishap.outcome == "lost"
    return replace(mishap, outcome="error") if is_risky else mishap


def _mishap(fault: Exception) -> Mishap:
    match fault:
        case TimeoutError() | outbound.TimedOut():
            return _LATE
        case outbound.Unreachable():
            return Mishap("unavailable", str(fault), sent=False)
        case outbound.Broken():
            return Mishap("lost", str(fault))
        case TryLater():
            return Mishap("lost", fault.detail, agents_fault=False)
    return Mishap("error", str(fault))


def _read(body: bytes) -> Result | Mishap:
    if len(body) > limits.RESULT_BYTES:
        return Mishap("error", f"The agent's answer is over {limits.RESULT_BYTES:,} bytes.")
    try:
        result: Result = wire.decode(body, Result)  # type: ignore[arg-type]
    except InvalidRequest as fault:
        return Mishap("error", "The agent's answer is not a well-formed result.", fault.detail)
    return result
