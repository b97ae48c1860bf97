"""HTTP dispatch: calls an agent at its URL, directly or through a connector, and times the call."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace

from piecework.server.catalog.credentials import CredentialVault
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock
from piecework.server.engine.dispatch.connectors import ConnectorClient
from piecework.server.engine.dispatch.delivery import (
    NO_CAPACITY,
    TIMED_OUT,
    AgentTimer,
    Delivery,
    DeliveryError,
    DeliveryOptions,
    LargeInputs,
    pieces_of,
    read_answer,
)
from piecework.server.engine.dispatch.long_work import LongWork
from piecework.server.fair_queue import FairSemaphore, Permit
from piecework.server.pacing import pace
from piecework.server.tasks.cancel_scope import CancelScope
from piecework_adapters.connectors.calls import HANDED_OVER
from piecework_adapters.net import outbound
from piecework_adapters.net.http_agents import ErrorStatus, call_agent
from piecework_schemas import limits
from piecework_schemas.errors import PieceworkError, TryLater
from piecework_schemas.manifests import HttpRuntime
from piecework_schemas.messages import Assignment
from piecework_schemas.runtimes import A2aRuntime, ForeignRuntime

#: How long a cancelled connector call has to notify the agent.
_WIND_DOWN_SECONDS = 5
#: The protocols' SDKs copy a list or an object value by value, in Python.
_STRUCTURE_WEIGHT = 4
#: After a stall this long, the other side may have closed a connection for good reason.
_EXCUSING_STALL_SECONDS = 1
_WITHHELD = DeliveryError(
    "unavailable",
    "This operation overwrites or deletes, and its seller has not confirmed that it is for sale.",
    diagnosis="To sell it, import the listing again with --include for this operation.",
    sent=False,
    agents_fault=False,
)
_NO_CREDENTIAL = DeliveryError(
    "unavailable",
    "The marketplace could not read the agent's credential.",
    sent=False,
    agents_fault=False,
)


class HttpDispatcher:
    def __init__(
        self,
        web: outbound.Outbound,
        vault: CredentialVault,
        long_work: LongWork,
        clock: Clock,
        wait_seconds: float,
    ) -> None:
        self._long_work = long_work
        self._connectors = ConnectorClient(web, vault)
        self._vault = vault
        self._outbound = web
        self._calls = FairSemaphore(limits.AGENT_CALLS_AT_ONCE, "calls to agents")
        self._large_inputs = LargeInputs(_STRUCTURE_WEIGHT)
        self._clock = clock
        self._wait_seconds = wait_seconds

    async def post(
        self,
        runtime: HttpRuntime,
        version: Version,
        assignment: Assignment,
        options: DeliveryOptions,
    ) -> Delivery:
        """Sends to a native agent. After a 202, its slot is free while it works."""
        listing = version.listing
        with self._long_work.listening(assignment, options):
            if options.earlier and (delivery := await self._long_work.rejoin(assignment, options)):
                return delivery
            if not (slot := await self._wait_for_slot(listing.seller_id, options.stop)):
                return Delivery(NO_CAPACITY)
            with slot:
                if delivery := await self._post(
                    runtime.url, listing.signing_secret, assignment, options
                ):
                    return delivery
            if options.on_deferred:
                await options.on_deferred(assignment.deadline)
            sent_at = assignment.deadline - timedelta(seconds=assignment.timeout_seconds)
            return await self._long_work.wait(assignment, options, sent_at, assignment.deadline)

    async def call(
        self,
        runtime: ForeignRuntime,
        version: Version,
        assignment: Assignment,
        options: DeliveryOptions,
    ) -> Delivery:
        is_owner = options.customer_id == version.listing.seller_id
        if not is_owner and self._vault.withholds(version.listing.name, assignment.capability):
            return Delivery(_WITHHELD)
        if not (slot := await self._wait_for_slot(version.listing.seller_id, options.stop)):
            return Delivery(NO_CAPACITY)
        with slot:
            if not options.large_values:
                return await self._call(runtime, version, assignment, options)
            if not (permit := await self._large_inputs.acquire(options)):
                return Delivery(NO_CAPACITY)
            with permit:
                return await self._call(runtime, version, assignment, options)

    async def abandon(self, version: Version, continuation: str) -> None:
        """Cancel a question. Only A2A agents keep a task open while they wait for a reply."""
        if isinstance(runtime := version.manifest.runtime, A2aRuntime):
            await self._connectors.abandon(runtime, version.listing.name, continuation)

    async def _wait_for_slot(self, seller_id: str, stop: CancelScope) -> Permit | None:
        """Wait for a fair slot, so that one seller's hung agents cannot take them all."""
        if slot := self._calls.take(seller_id):
            return slot
        with suppress(TimeoutError):
            async with stop.within(self._wait_seconds):
                return await self._calls.wait(seller_id)
        return None

    async def _post(
        self, url: str, secret: str, assignment: Assignment, options: DeliveryOptions
    ) -> Delivery | None:
        """Return None if the agent will post its result later."""
        if options.large_values:
            await pace()
        if options.stop.reason:
            return Delivery(NO_CAPACITY)
        timer = options.start_timer(assignment, self._clock, is_one_exchange=True)
        if options.issue_result_token:
            assignment.result_url = self._long_work.url_for(assignment.attempt_id)
            assignment.result_token = options.issue_result_token(assignment.deadline)
        seconds = min(assignment.timeout_seconds, limits.TIMEOUT_SECONDS)
        pieces = pieces_of(assignment, options)
        try:
            async with options.wait_for_answer(timer.stopwatch.timeout(seconds)):
                now = self._clock.now()
                body = await call_agent(
                    self._outbound, url, secret, assignment, now, pieces, options.report
                )
        except ErrorStatus as answer:
            return Delivery(answer.failure, timer.elapsed_ms(), answer.body)
        except (TimeoutError, outbound.OutboundError) as fault:
            return _failed(fault, timer)
        elapsed_ms = timer.elapsed_ms()
        return None if body is None else Delivery(await read_answer(body), elapsed_ms, body)

    async def _call(
        self,
        runtime: ForeignRuntime,
        version: Version,
        assignment: Assignment,
        options: DeliveryOptions,
    ) -> Delivery:
        offer = version.offers[assignment.capability]
        try:
            call = await self._connectors.prepare(runtime, version, options)
        except PieceworkError as fault:
            return Delivery(replace(_NO_CREDENTIAL, diagnosis=fault.detail))
        if options.large_values:
            await pace()
        if options.stop.reason:
            return Delivery(NO_CAPACITY)
        # The protocol may need several requests, so any stall can delay one of them.
        timer, seconds = (
            options.start_timer(assignment, self._clock, is_one_exchange=False),
            assignment.timeout_seconds,
        )
        # It runs as a separate asyncio task, so that its clean-up time is not billed.
        calling = asyncio.create_task(call(assignment, offer.capability))
        try:
            async with options.wait_for_answer(timer.stopwatch.timeout(seconds)):
                body = await asyncio.shield(calling)
            elapsed_ms = timer.elapsed_ms()
            return Delivery(await read_answer(body), elapsed_ms, body[: limits.RESULT_BYTES])
        except (TimeoutError, outbound.OutboundError, TryLater) as fault:
            calling.cancel()
            return _failed(fault, timer)
        finally:
            await _wind_down(calling)


async def _wind_down(calling: asyncio.Task[bytes]) -> None:
    if not calling.done():
        if not calling.cancelling():
            calling.cancel(HANDED_OVER)
        await asyncio.wait([calling], timeout=_WIND_DOWN_SECONDS)
        calling.cancel()


def _failed(fault: Exception, timer: AgentTimer) -> Delivery:
    error = _error_of(fault)
    is_dropped = isinstance(fault, outbound.Unreachable | outbound.Broken)
    if is_dropped and timer.stopwatch.delay_seconds() > _EXCUSING_STALL_SECONDS:
        detail = "The marketplace was held up, and lost its connection to the agent."
        error = DeliveryError("lost", detail, sent=error.sent, agents_fault=False)
    return Delivery(error, timer.elapsed_ms())


def _error_of(fault: Exception) -> DeliveryError:
    match fault:
        case TimeoutError() | outbound.TimedOut():
            return TIMED_OUT
        case outbound.Unreachable():
            return DeliveryError("unavailable", str(fault), sent=False)
        case outbound.Broken():
            return DeliveryError("lost", str(fault))
        case TryLater():
            return DeliveryError("lost", fault.detail, agents_fault=False)
    return DeliveryError("error", str(fault))
