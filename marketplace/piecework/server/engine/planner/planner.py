"""The planner: turns a request into a draft. Every kind of request becomes a workflow."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.scope import CatalogScope, Pin
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.agreed_prices import UsualUsage
from piecework.server.engine.planner import agreement, derivations, pricing, workflows
from piecework.server.engine.planner.drafts import Draft, Proposal
from piecework.server.engine.planner.selection import (
    Choice,
    SelectionContext,
    Selector,
    assign_checks,
    checked_field,
    checked_steps,
    fields_needed_from,
)
from piecework.server.engine.planner.task_fields import TaskFields
from piecework.server.engine.planner.workflows import WiredStep, Wiring, with_ids
from piecework.server.pacing import Stage
from piecework.server.shared_settings import SettingsStore
from piecework.server.tasks.live import input_size_of
from piecework_metering.waivers import Waiver
from piecework_routing.derivation.derive import Derivation
from piecework_routing.derivation.experience import DerivationTrace, Experience
from piecework_routing.derivation.grounding import Grounding
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.estimates import Estimate
from piecework_routing.ranking.results import Capacity
from piecework_routing.ranking.router import Router
from piecework_routing.reputation.opinions import UNTESTED
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, NoAgentAvailable, NoPlan, TooLarge
from piecework_schemas.requests import TaskRequest
from piecework_schemas.workflows import WorkflowStep

_CHECKING, _WIRING, _RANKING = Stage(), Stage(), Stage()


class Buyer(Struct, frozen=True):
    id: str
    #: By capability, the listing that the task's conversation has reached before.
    partners: Mapping[str, str] = {}
    #: By listing id, the subscribed calls that are left.
    waivers: Mapping[str, Waiver] = {}
    #: Whether the buyer has set a cap for this task, or will see its ceiling before anything runs.
    agrees_to_ceiling: bool = False
    #: The ids of the listings with free calls left, if nothing else fits the task's cap.
    free: frozenset[str] = frozenset()
    #: The connected app that buys for the account, if one does.
    app_id: str = ""


class Progress(Struct, frozen=True, kw_only=True):
    """How far a task has come, for planning another route."""

    #: The names of all its steps so far, and for each field obtained, the step that gave it.
    steps: Collection[str] = ()
    holders: Mapping[str, str] = {}
    facts: frozenset[str] = frozenset()
    #: The effects that a new step may have: those that were planned and certainly have not
    #: happened.
    effects: frozenset[str] | None = None
    #: By capability, the ids of the listings that have failed at it.
    barred: Mapping[str, Collection[str]] = {}
    #: The input's fields that finished steps have worked on.
    used: frozenset[str] = frozenset()
    #: If the wanted fields will feed one more step, all the fields that that step takes.
    next_inputs: frozenset[str] | None = None


class Planner:
    def __init__(
        self,
        catalog: Catalog,
        dictionary: Dictionary,
        router: Router,
        availability: Availability,
        shared: SettingsStore,
        database: Database,
        clock: Clock,
    ) -> None:
        self._catalog = catalog
        self._dictionary = dictionary
        self._router = router
        self._availability = availability
        self._shared = shared
        self._database = database
        self._clock = clock
        self._selector = Selector(catalog, router, availability)

    async def load_pinned_versions(self, request: TaskRequest) -> None:
        """Earlier versions are in memory only once a task has named them."""
        pins = [(request.agent, request.version)]
        pins += [(step.agent, step.version) for step in workflows.steps_of(request)]
        for listing, number in dict.fromkeys(pins):
            if listing and number and self._catalog.lacks(listing, number):
                async with self._database.connection() as connection:
                    await self._catalog.load_pinned(connection, listing, number)

    async def plan(self, buyer: Buyer, request: TaskRequest) -> Draft:
        if request.want:
            input = await self._dictionary.checked_input(request.input, buyer.id)
            request = replace(request, input=input)
            return await self.derive(buyer, request, self._wanted(request), Progress())
        if not (steps := workflows.steps_of(request)):
            return await self.arrange(buyer, request, [WorkflowStep(request.capability or "")])
        return await self.arrange(buyer, workflows.as_stored(request), steps)

    async def arrange(
        self, buyer: Buyer, request: TaskRequest, steps: Sequence[WorkflowStep]
    ) -> Draft:
        """Check the input and the steps' values, and plan exactly these steps."""
        await _CHECKING
        context = self.context(buyer, request, steps)
        own = self._selector.offers_with_own_fields(steps, context, request.input)
        fields = TaskFields(self._dictionary, buyer.id, own, steps)
        try:
            # A goal's input is checked once, before any of its workflows is tried.
            input = await fields.checked_input(request.input, was_checked=bool(request.goal))
            request = replace(request, input=input)
        except InvalidInput:
            # The fields of a mistyped capability are unknown too, but it is the cause.
            workflows.contracts_of(steps, context.scope)
            raise
        if any(step.input for step in steps):
            await fields.check_written_values(with_ids(steps, ()))
        await _WIRING
        wired = Wiring(context.scope, fields, request.input, request.facts).wire(steps)
        barred = {}
        for step in wired if own else ():
            barred[step.plan.name] = await fields.refusing(step.written, step.plan, request.input)
        await _RANKING
        now = self._clock.now().timestamp()
        needed = fields_needed_from(wired) if len(wired) > 1 else {}
        checked = checked_steps(request, wired, context.scope.index, fields.all)
        choices = [
            self._selector.rank(
                step,
                context,
                now,
                must_give=needed.get(step.plan.name, ()),
                barred=barred.get(step.plan.name, ()),
                has_checks=step.plan.name in checked,
            )
            for step in wired
        ]
        self._require_pin_used(request, choices, context.scope)
        return self._draft(buyer, request, wired, choices, fields, is_whole=True)

    async def derive(
        self, buyer: Buyer, request: TaskRequest, wanted: tuple[str, ...], progress: Progress
    ) -> Draft:
        """Plan the best route to the wanted fields, from the input and any results so far."""
        async with self._database.connection() as connection:
            experience = await derivations.experience_of(connection, buyer.id)
        context, now = self.context(buyer, request), self._clock.now().timestamp()
        derivation, trace = self._search(experience, request, wanted, progress, context, now)
        steps = derivations.as_steps(derivation, progress.holders, progress.steps)
        facts = progress.facts.union(request.facts)
        fields = TaskFields(self._dictionary, buyer.id, {}, steps)
        wiring = Wiring(context.scope, fields, request.input, facts, progress.steps)
        wired = wiring.wire(steps, by_name=False)
        places = {step.id: place for place, step in enumerate(steps)}
        checked = checked_steps(request, wired, context.scope.index, self._dictionary)
        choices = []
        for step in wired:
            place = places[step.written.id]
            choice = self._selector.rank(
                step,
                context,
                now,
                must_give=derivations.fields_given_by(derivation, place),
                barred=progress.barred.get(step.plan.capability, ()),
                has_checks=step.plan.name in checked,
                is_derived=True,
            )
            _put_first(choice, derivation.steps[place].offer)
            step.plan.place = None if progress.steps else place
            choices.append(choice)
        draft = self._draft(buyer, request, wired, choices, fields, is_whole=not progress.steps)
        draft.proposal.wanted, draft.proposal.derivation = wanted, trace
        return draft

    def context(
        self, buyer: Buyer, request: TaskRequest, steps: Sequence[WorkflowStep] = ()
    ) -> SelectionContext:
        pins: list[Pin] = [(step.agent, step.capability) for step in steps if step.agent]
        if request.agent:
            pins.append((request.agent, None))
        if partners := buyer.partners:
            pins += [(listing, capability) for capability, listing in partners.items()]
        usual = None
        if request.max_price is not None or request.deadline_seconds:
            now = self._clock.now().timestamp()
            size = input_size_of(request.input) + sum(input_size_of(step.input) for step in steps)
            usual = UsualUsage(self._router.profiles, buyer.id, size, now, buyer.waivers)
        constraints = _constraints(buyer, request, usual, self._shared.current.safe_ceiling)
        calls = {listing_id: waiver.calls for listing_id, waiver in buyer.waivers.items()}
        numbers = _version_pins(request, steps) if pins else None
        scope = CatalogScope(self._catalog, buyer.id, pins, constraints, numbers)
        return SelectionContext(constraints, partners, scope, calls)

    def material_of(self, request: TaskRequest) -> frozenset[str]:
        """The input fields that are to be worked on. Options count only if there are no others."""
        given = frozenset(request.input)
        fields = filter(None, map(self._dictionary.find, given))
        options = {each.name for each in fields if derivations.is_option(each.field.schema)}
        return given - options or given

    def _search(
        self,
        experience: Experience,
        request: TaskRequest,
        wanted: tuple[str, ...],
        progress: Progress,
        context: SelectionContext,
        now: float,
    ) -> tuple[Derivation, DerivationTrace]:
        have = frozenset(request.input).union(progress.holders)
        facts = progress.facts.union(request.facts)
        least_bill = context.constraints.least_bill
        search = partial(
            experience.plan,
            context.scope.index,
            have,
            facts,
            wanted,
            prefer=request.preference,
            now=now,
            base_fee=least_bill,
            grounding=self._grounds(request, progress),
        )
        context = replace(context, constraints=replace(context.constraints, max_price=None))
        estimate = partial(self._estimate, context, progress, wanted, now)
        estimate_if_up = partial(self._estimate, context, progress, wanted, None)
        has_high_ceiling = partial(self._has_high_ceiling, context)
        try:
            capped = partial(search, max_price=request.max_price)
            best = partial(
                derivations.avoiding, capped, self._second_choices(request, wanted, context)
            )
            liked = partial(derivations.around, best, partial(self._is_disliked, context, now))
            return derivations.without_high_ceilings(
                liked, estimate, estimate_if_up, has_high_ceiling
            )
        except NoPlan:
            # If there would be a route with every agent available, the customer should retry later.
            derivation, _ = search(estimate_if_up, max_price=None)
            away = [step.offer.listing for step in derivation.steps if not estimate(step.offer)]
            detail = f"The way to those fields needs {', '.join(away)}, which cannot work now."
            raise NoAgentAvailable(detail, 5) from None

    def _second_choices(
        self, request: TaskRequest, wanted: tuple[str, ...], context: SelectionContext
    ) -> list[Callable[[Offer], bool]]:
        """The router's tiers, across capabilities: included calls first, then accepted checks."""
        prepaid = {id for id, calls in context.included_calls.items() if calls}
        offers = (offer for id in prepaid for offer in context.scope.index.listed(id))
        included = {name for offer in offers for name in offer.capability.outputs} & set(wanted)
        checked = {checked_field(name, self._dictionary) for name in request.checks}

        def is_paid(offer: Offer) -> bool:
            gives = offer.capability.outputs
            return offer.listing_id not in prepaid and not included.isdisjoint(gives)

        def ignores_checks(offer: Offer) -> bool:
            gives = offer.capability.all_outputs
            return not offer.capability.accepts_checks and not checked.isdisjoint(gives)

        return [test for test, fields in ((is_paid, included), (ignores_checks, checked)) if fields]

    def _grounds(self, request: TaskRequest, progress: Progress) -> Grounding:
        given, taken_next = frozenset(request.input), progress.next_inputs or frozenset()
        material = self.material_of(request)
        is_free = not material or not material.isdisjoint(taken_next)
        return Grounding(
            material=frozenset() if is_free else material.union(progress.holders),
            options=given - material,
            unused=material - progress.used - taken_next,
            feeds_a_step=progress.next_inputs is not None,
        )

    def _is_disliked(self, context: SelectionContext, now: float, offer: Offer) -> bool:
        """Whether the customer complains of it, or it gets most of their cases wrong."""
        return self._router.demotion_of(offer, context.constraints.customer_id, now) > UNTESTED

    def _has_high_ceiling(self, context: SelectionContext, offer: Offer) -> bool:
        safe = context.constraints.safe_ceiling
        if safe is None or offer.ceiling <= safe or offer.listing_id in context.constraints.waived:
            return False
        return not self._selector.constraints_for(offer.capability.id, context).agent

    def _estimate(
        self,
        context: SelectionContext,
        progress: Progress,
        wanted: tuple[str, ...],
        now: float | None,
        offer: Offer,
    ) -> Estimate | None:
        """Return None for an offer that cannot be used `now`, or at any time if `now` is None."""
        capability = offer.capability.id
        if offer.listing_id in progress.barred.get(capability, ()):
            return None
        # In the task's output, an own field would pass for the wanted field of the same name.
        if offer.capability.fields and offer.capability.own_names.intersection(wanted):
            return None
        if progress.effects is not None and not progress.effects.issuperset(
            offer.capability.effects
        ):
            return None
        if now is not None and self._availability.of(offer) is Capacity.ABSENT:
            return None
        constraints = self._selector.constraints_for(capability, context)
        if constraints.version:
            # The route is found among serving versions, and the pin is applied to its steps.
            constraints = replace(constraints, version=None)
        return self._router.usable(offer, constraints, float("inf") if now is None else now)

    def _draft(
        self,
        buyer: Buyer,
        request: TaskRequest,
        wired: list[WiredStep],
        choices: list[Choice],
        fields: TaskFields,
        *,
        is_whole: bool,
    ) -> Draft:
        if sum([choice.plan.runs for choice in choices]) > limits.TASK_STEPS:
            raise TooLarge(
                f"A task may run {limits.TASK_STEPS} steps, each item of a for_each counted. "
                "Lower max_items, or split the work."
            )
        assign_checks(request, wired, choices, fields, is_whole=is_whole)
        for step, choice in zip(wired, choices, strict=True):
            if (step.written.agree or request.agree) > 1:
                agreement.keep_independent(choice, request, self._dictionary)
        if buyer.waivers:
            pricing.apply_waivers(choices, buyer.waivers)
        ceiling = pricing.fix_candidates(choices, request.max_price)
        steps = [choice.plan for choice in choices]
        proposal = Proposal(request=request, steps=steps, ceiling=ceiling)
        return Draft(proposal, choices, self._catalog.all_callable(proposal.version_ids()))

    def _wanted(self, request: TaskRequest) -> tuple[str, ...]:
        wanted = []
        for name in request.want or ():
            if not (entry := self._dictionary.find(name)):
                raise NoPlan(f"want: {self._dictionary.explain_unknown(name)}")
            if entry.name in request.input:
                raise InvalidInput(
                    f'want: "{name}" is in the input already. To change it, name a capability.'
                )
            wanted.append(entry.name)
        return tuple(dict.fromkeys(wanted))

    def _require_pin_used(
        self, request: TaskRequest, choices: list[Choice], scope: CatalogScope
    ) -> None:
        if request.agent:
            offers = scope.named(request.agent, request.version).offers
            if not any(choice.plan.capability in offers for choice in choices):
                asked = choices[0].plan.capability
                raise NoPlan(
                    f'{request.agent} does not offer "{asked}". It has {", ".join(offers)}.'
                )


def _version_pins(request: TaskRequest, steps: Sequence[WorkflowStep]) -> dict[Pin, str]:
    pins: dict[Pin, str] = {
        (step.agent, step.capability): step.version for step in steps if step.agent and step.version
    }
    if request.agent and request.version:
        pins[request.agent, None] = request.version
    return pins


def _put_first(choice: Choice, chosen: Offer) -> None:
    """The offer that is best for the whole workflow goes first in its tier, after any on trial."""
    choice.ranked.sort(key=lambda entry: (entry.tier, not entry.trial, entry.offer is not chosen))


def _constraints(
    buyer: Buyer, request: TaskRequest, usual: UsualUsage | None, safe_ceiling: int
) -> RoutingConstraints:
    return RoutingConstraints(
        customer_id=buyer.id,
        prefer=request.preference,
        agent=request.agent,
        version=request.version,
        allow=request.allow,
        deny=request.deny,
        max_price=request.max_price,
        deadline_seconds=request.deadline_seconds,
        needs=usual,
        max_latency_seconds=request.max_latency_seconds,
        min_quality=request.min_quality,
        trials=request.trials,
        waived=frozenset(buyer.waivers),
        free=buyer.free,
        safe_ceiling=None if buyer.agrees_to_ceiling else safe_ceiling,
    )
