"""Trials: runs a listing's examples as paid work is run, but with no task, money or record."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal

from piecework.rules import attempt_results, verifier
from piecework.rules.examples import differences, named_example
from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Requester
from piecework.server.catalog.catalog import Availability
from piecework.server.catalog.listings import Listings
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.dispatch.delivery import DeliveryError, DeliveryOptions
from piecework.server.engine.dispatch.dispatcher import Dispatcher
from piecework.server.tasks.cancel_scope import CancelScope
from piecework.server.tasks.state import Fields
from piecework.server.tasks.verification import find_failed_checks, verify_async
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, Forbidden, InvalidRequest, NotFound, TooLarge
from piecework_schemas.listings import ExampleResult, Trial, TrialRequest
from piecework_schemas.manifests import Capability
from piecework_schemas.mappings import MappingError
from piecework_schemas.messages import Assignment, Failure, Inquiry, Result
from piecework_schemas.names import new_id

_EXAMPLES_AT_ONCE = 5

_OUT_OF_TIME = DeliveryError("capped", f"The trial's {limits.TRIAL_SECONDS} seconds ran out.")
_SUSPENDED = DeliveryError("unavailable", "The listing was suspended during the trial.")
_ABSENT = DeliveryError("unavailable", "No instance of this version is running. Start one.")
_HAS_EFFECTS = "The capability has effects. Its owner may run it, with with_effects."


@dataclass(frozen=True)
class Trials:
    listings: Listings
    dictionary: Dictionary
    dispatcher: Dispatcher
    clock: Clock

    async def run(self, caller: Caller, name: str, request: TrialRequest) -> Trial:
        """For the listing's owner and the operator."""
        caller.require("manage" if caller.operator else "sell")
        if caller.operator:
            await self.listings.catch_up()
            version = self.listings.catalog.named(name)
        else:
            version = await self.listings.own(caller, name)
        trial = _TrialRun(
            version=version,
            dictionary=self.dictionary,
            availability=self.listings.availability,
            dispatcher=self.dispatcher,
            clock=self.clock,
        )
        return await trial.run(caller, request)


@dataclass(frozen=True, kw_only=True)
class _TrialRun:
    version: Version
    dictionary: Dictionary
    availability: Availability
    dispatcher: Dispatcher
    clock: Clock
    _stop: CancelScope = field(default_factory=CancelScope)
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_EXAMPLES_AT_ONCE))

    async def run(self, caller: Caller, request: TrialRequest) -> Trial:
        listing = self.version.listing
        if request.with_effects and caller.account_id != listing.seller_id:
            raise Forbidden("Only a listing's owner may run examples that have effects.")
        if listing.suspension:
            raise Conflict(f"{listing.name} is suspended, so it gets no work.")
        due = self._examples(request.capability)
        deadline = self._stop.request_after(limits.TRIAL_SECONDS)
        who = Requester(caller.account_id, is_accepted=True)
        results = await asyncio.gather(*(self._result(*each, request, who) for each in due))
        deadline.cancel()
        passed = {result.status for result in results} - {"skipped"} == {"passed"}
        return Trial(listing.name, self.version.manifest.version, passed, results)

    def _examples(self, only: str | None) -> list[tuple[Capability, int]]:
        offers, name = self.version.offers, self.version.listing.name
        if only and only not in offers:
            raise NotFound(f'{name} does not offer "{only}".')
        capabilities = [offer.capability for id, offer in offers.items() if only in (None, id)]
        due = [(each, index) for each in capabilities for index in range(len(each.examples))]
        if not due:
            raise InvalidRequest("There are no examples to run. Publish a version that has some.")
        if len(due) > limits.EXAMPLES_PER_TRIAL:
            raise TooLarge(
                f"A trial runs {limits.EXAMPLES_PER_TRIAL} examples at most. Name a capability."
            )
        return due

    async def _result(
        self, capability: Capability, index: int, request: TrialRequest, who: Requester
    ) -> ExampleResult:
        if capability.effects and not request.with_effects:
            return ExampleResult(capability.id, index, "skipped", _HAS_EFFECTS)
        example = named_example(capability.examples[index], capability, self.dictionary)
        async with self._slots:
            answer, seconds = await self._ask(capability, example.input)
        try:
            output = await self._verified(answer, capability, who)
        except verifier.Rejected as fault:
            return ExampleResult(capability.id, index, "failed", fault.diagnosis, seconds)
        checker = self.dictionary.checker
        failures = await find_failed_checks(output, example.checks, checker, who)
        detail = " ".join([*differences(output, example), *failures]) or None
        status: Literal["failed", "passed"] = "failed" if detail else "passed"
        return ExampleResult(capability.id, index, status, detail, seconds, output)

    async def _ask(
        self, capability: Capability, input: Fields
    ) -> tuple[Result | DeliveryError, float]:
        if self._stop.reason:
            return _OUT_OF_TIME, 0.0
        if self.availability.is_suspended(self.version.listing.id):
            return _SUSPENDED, 0.0
        if self.availability.room_of(self.version) is Capacity.ABSENT:
            return _ABSENT, 0.0
        try:
            assignment = self._assignment(capability, input)
        except MappingError as fault:
            return DeliveryError("invalid_input", str(fault)), 0.0
        delivery = await self.dispatcher.deliver(
            self.version, assignment, DeliveryOptions(self._stop, waits_for_instance=False)
        )
        if delivery.acknowledge:
            delivery.acknowledge()
        is_cut_short = self._stop.reason and isinstance(delivery.answer, DeliveryError)
        return _OUT_OF_TIME if is_cut_short else delivery.answer, delivery.elapsed_ms / 1000

    def _assignment(self, capability: Capability, input: Fields) -> Assignment:
        now = self.clock.now()
        return Assignment(
            capability=capability.id,
            input=self.version.mapping(capability.id).to_agent(input),
            task_id=new_id("trial", now),
            step_id=new_id("step", now),
            attempt_id=new_id("attempt", now),
            deadline=now,
            timeout_seconds=capability.timeout_seconds,
            max_tool_calls=capability.max_tool_calls,
            max_meters={name: meter.cap for name, meter in capability.price.meters.items()},
        )

    async def _verified(
        self, answer: Result | DeliveryError, capability: Capability, who: Requester
    ) -> Fields:
        """Raises `Rejected` for anything but a result that would have been paid for."""
        match answer:
            case DeliveryError():
                raise verifier.Rejected(f"{answer.detail} {answer.diagnosis or ''}".strip())
            case Failure():
                raise verifier.Rejected(attempt_results.of_failure(answer).detail or answer.code)
            case Inquiry():
                raise verifier.Rejected("The agent asked a question, which a trial cannot answer.")
        mapping = self.version.mapping(capability.id)
        return await verify_async(answer.data, capability, mapping, self.dictionary, who)
