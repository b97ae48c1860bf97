"""Candidate selection: finds the offers that fit each step, and has the router rank them.

It also decides which step each of the customer's checks applies to.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.scope import CatalogScope
from piecework.server.catalog.versions import Version
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.planner.task_fields import StepKey, TaskFields, key_of
from piecework.server.engine.planner.workflows import WiredStep
from piecework.server.tasks.state import Claim, PlannedStep
from piecework_routing.offers import Offer, OfferIndex
from piecework_routing.ranking.constraints import RoutingConstraints, UsualNeeds
from piecework_routing.ranking.explanations import EXCLUSIONS
from piecework_routing.ranking.results import Excluded, Ranked, Ranking
from piecework_routing.ranking.router import Router
from piecework_schemas import limits
from piecework_schemas.errors import (
    InvalidInput,
    NoAgentAvailable,
    NoPlan,
    PieceworkError,
    PriceAboveCap,
)
from piecework_schemas.money import Money
from piecework_schemas.prices import Price
from piecework_schemas.requests import TaskRequest
from piecework_schemas.workflows import WorkflowStep

_RETRY_SECONDS = 5
_NAMED_IN_ERRORS = 5
_TEMPORARY_REASONS = {"absent", "cooling_down", "not_admitted"}


class Choice(Struct):
    """A step and all the offers that could run it, best first."""

    plan: PlannedStep
    ranked: list[Ranked]
    #: By version id, the subscribed or free calls that it would use, and the prices without them.
    claims: dict[str, Claim] = {}
    listed_prices: dict[str, Price] = {}
    #: Set where the task has a cap or a deadline.
    needs: UsualNeeds | None = None
    excluded: Sequence[Excluded] = ()

    def sellers_away(self) -> set[str]:
        """Those with an offer that is left out only for the moment."""
        return {out.offer.seller_id for out in self.excluded if out.reason in _TEMPORARY_REASONS}


class SelectionContext(Struct, frozen=True):
    """What applies to all the steps of one task."""

    constraints: RoutingConstraints
    #: By capability, the listing that the task's conversation is pinned to.
    partners: Mapping[str, str]
    scope: CatalogScope
    #: By listing id, the included calls that the steps ranked so far have left.
    included_calls: dict[str, int]


class Selector:
    def __init__(self, catalog: Catalog, router: Router, availability: Availability) -> None:
        self._catalog = catalog
        self._router = router
        self._availability = availability

    def rank(
        self,
        step: WiredStep,
        context: SelectionContext,
        now: float,
        *,
        must_give: Collection[str] = (),
        barred: Collection[str] = (),
        has_checks: bool = False,
        is_derived: bool = False,
    ) -> Choice:
        """`barred` has the ids of listings that have failed at this capability in this task."""
        plan, constraints = (
            step.plan,
            self.constraints_for(step.plan.capability, context, step.written),
        )
        constraints = _for_step(constraints, plan, context, has_checks=has_checks)
        if not constraints.agent and context.scope.displaces_rivals(plan.capability):
            # Sharing a listing must not be a way around the public rivals' prices.
            rivals = self._catalog.index.offers(plan.capability)
            ceilings = (
                offer.ceiling for offer in rivals if not constraints.exclusion_reason(offer)
            )
            constraints = replace(constraints, outside_ceiling=min(ceilings, default=None))
        is_named = bool(step.written.agent) or constraints.agent == context.constraints.agent
        offers = [
            offer if is_derived else self._at_own_price(offer)
            for offer in _offers(context.scope, plan.capability, constraints, is_named=is_named)
            if _has_all_it_needs(offer, step) and offer.listing_id not in barred
            if not (is_derived and offer.capability.own_names & {*plan.sources, *must_give})
        ]
        if not offers:
            raise self._missing_input_error(step, context.scope)
        if must_give:
            offers = _giving(offers, must_give) or offers
        ranking = self._router.rank(offers, constraints, self._availability.of, now)
        if not ranking.ranked:
            raise _no_candidate_error(plan.capability, ranking, constraints, now)
        for entry in ranking.ranked if context.included_calls else ():
            if entry.offer.listing_id in context.included_calls:
                context.included_calls[entry.offer.listing_id] -= plan.runs
        plan.ranking, plan.is_version_pinned = ranking.summary(), bool(constraints.version)
        if plan.ranking.omitted:
            plan.more_rivals = _other_accounts(ranking.ranked, len(plan.ranking.ranked))
        if ranking.excluded:
            plan.left_out = _priced_out(ranking, constraints)
        return Choice(plan, ranking.ranked, needs=constraints.needs, excluded=ranking.excluded)

    def offers_with_own_fields(
        self, steps: Iterable[WorkflowStep], context: SelectionContext, input: Mapping[str, object]
    ) -> dict[StepKey, Collection[Offer]]:
        """All the offers of each step where any has own fields, or may take a given null."""
        found: dict[StepKey, Collection[Offer]] = {}
        for step in steps:
            id = step.capability
            has_null = None in input.values() or None in step.input.values()
            if (has_null or id in self._catalog.ids_with_own_fields) and context.scope.contract(id):
                constraints = self.constraints_for(id, context, step)
                offers = list(_offers(context.scope, id, constraints, is_named=True))
                capabilities = (offer.capability for offer in offers)
                if any(each.fields or (has_null and each.nullable_inputs) for each in capabilities):
                    found[key_of(step)] = offers
        return found

    def constraints_for(
        self, capability: str, context: SelectionContext, step: WorkflowStep | None = None
    ) -> RoutingConstraints:
        """A step's own pin comes first, then the task's, then the conversation's."""
        constraints = context.constraints
        if step and step.agent:
            return replace(constraints, agent=step.agent, version=step.version)
        if (
            constraints.agent
            and capability in context.scope.named(constraints.agent, constraints.version).offers
        ):
            return constraints
        if constraints.agent or capability in context.partners:
            return replace(constraints, agent=context.partners.get(capability), version=None)
        return constraints

    def _at_own_price(self, offer: Offer) -> Offer:
        """A task that names a new id is not owed the price of the id that it replaces."""
        if offer.will_rise and (version := self._catalog.current(offer.version_id)):
            rise = version.listing.price_rises.get(offer.capability.id)
            if rise and rise.replaces:
                return version.offers[offer.capability.id]
        return offer

    def _missing_input_error(self, step: WiredStep, scope: CatalogScope) -> PieceworkError:
        plan = step.plan
        contract = scope.contracts()[plan.capability]
        if missing := [field for field in contract.inputs if field not in plan.sources]:
            names = ", ".join(f'"{field}"' for field in missing)
            bind = f", or write bind: {{{missing[0]}: STEP.FIELD}}" if step.written.id else ""
            return InvalidInput(
                f'input: "{plan.capability}" needs {names}, which is missing. '
                f"Add it to the task's input{bind}."
            )
        unmet = ", ".join(fact for fact in contract.requires if fact not in step.facts)
        return NoPlan(
            f'"{plan.capability}" requires {unmet}. '
            "Add a step that causes it, or list it in facts if it already holds."
        )


def _other_accounts(ranked: list[Ranked], shown: int) -> tuple[str, ...]:
    """One account must not escape cross-checks by filling the summary with its own listings."""
    best = {entry.offer.seller_id: entry.offer.listing for entry in reversed(ranked[shown:])}
    accounts = {entry.offer.seller_id for entry in ranked[:shown]}
    others = [listing for id, listing in best.items() if id not in accounts]
    return tuple(others[: max(0, limits.CANDIDATES_PER_STEP - len(accounts))])


def fields_needed_from(steps: list[WiredStep]) -> Mapping[str, set[str]]:
    """For each step, the fields that later ones take from it."""
    needed: dict[str, set[str]] = {step.plan.name: set() for step in steps}
    for step in steps:
        for source in (*step.plan.sources.values(), step.plan.for_each):
            if source and source.field and source.step in step.plan.needs:
                needed.setdefault(source.step, set()).add(source.field)
    return needed


def _for_step(
    constraints: RoutingConstraints,
    plan: PlannedStep,
    context: SelectionContext,
    *,
    has_checks: bool,
) -> RoutingConstraints:
    if not (has_checks or context.included_calls):
        return constraints
    prepaid = (id for id, calls in context.included_calls.items() if calls >= plan.runs)
    return replace(constraints, prepaid=frozenset(prepaid), has_checks=has_checks)


def _offers(
    scope: CatalogScope, capability: str, constraints: RoutingConstraints, *, is_named: bool
) -> Collection[Offer]:
    """`is_named` says that the customer made the pin, rather than a conversation."""
    if constraints.agent:
        offer = _pinned_offer(
            version := scope.named(constraints.agent, constraints.version), capability
        )
        return [offer if is_named else version.unpinned_offers[capability]]
    if not (offers := scope.open.offers(capability)):
        detail = f'Every listing that offers "{capability}" is paused, or stopped by the operator.'
        if private := scope.private_listings(capability):
            detail = (
                f'"{capability}" is kept to the private listing {private[0].listing.name}, '
                "which is paused, or stopped by the operator. To use another listing, pin it."
            )
        raise NoAgentAvailable(detail, _RETRY_SECONDS)
    return offers


def _pinned_offer(version: Version, capability: str) -> Offer:
    listing = version.listing
    if capability not in version.offers:
        raise NoPlan(f'{listing.name} does not offer "{capability}".')
    if capability not in version.contracts:
        raise NoPlan(f'{listing.name} no longer fits the contract of "{capability}". Pin another.')
    if listing.is_stopped:
        state = "suspended" if listing.suspension else "paused"
        raise NoAgentAvailable(f"{listing.name} is {state}.", _RETRY_SECONDS)
    return version.offers[capability]


def _has_all_it_needs(offer: Offer, step: WiredStep) -> bool:
    capability, given = offer.capability, step.plan.sources.keys()
    return step.facts.issuperset(capability.requires) and given >= set(capability.inputs)


def _giving(offers: list[Offer], fields: Collection[str]) -> list[Offer]:
    return [offer for offer in offers if set(offer.capability.outputs).issuperset(fields)]


def _cost(offer: Offer, constraints: RoutingConstraints) -> str:
    least = Money(constraints.least_bill(offer))
    return f"costs {least}" if least == constraints.base_fee(offer) else f"usually costs {least}"


def _priced_out(ranking: Ranking, constraints: RoutingConstraints) -> tuple[str, ...]:
    return tuple(
        f"{out.offer.listing} {_cost(out.offer, constraints)}, more than max_price."
        for out in ranking.excluded[:_NAMED_IN_ERRORS]
        if out.reason == "above_max_price"
    )


def _no_candidate_error(
    capability: str, ranking: Ranking, constraints: RoutingConstraints, now: float
) -> PieceworkError:
    reasons = {out.reason for out in ranking.excluded}
    why = " ".join(
        f"{out.offer.listing}: {EXCLUSIONS[out.reason]}"
        for out in ranking.excluded[:_NAMED_IN_ERRORS]
    )
    if "above_max_price" in reasons and not reasons & {"absent", "cooling_down"}:
        costly = [out.offer for out in ranking.excluded if out.reason == "above_max_price"]
        cost = _cost(min(costly, key=constraints.least_bill), constraints)
        return PriceAboveCap(
            f'The cheapest agent for "{capability}" {cost}, and max_price is '
            f"{Money(constraints.max_price or 0)}. Raise max_price."
        )
    if reasons & _TEMPORARY_REASONS:
        seconds = ceil(ranking.retry_at - now) if ranking.retry_at else _RETRY_SECONDS
        return NoAgentAvailable(f'No agent can take "{capability}" now. {why}', max(1, seconds))
    return NoPlan(f'No agent for "{capability}" is within the task\'s limits. {why}')


def assign_checks(
    request: TaskRequest,
    steps: list[WiredStep],
    choices: list[Choice],
    fields: TaskFields,
    *,
    is_whole: bool,
) -> None:
    """A task's check goes to the last step that gives its field. A step keeps its own checks."""
    for name, check in request.checks.items():
        field = checked_field(name, fields.all)
        if producer := next((each for each in reversed(choices) if _gives(each, field)), None):
            producer.plan.checks[field] = check
        elif is_whole:
            raise InvalidInput(f'checks: no step of this task gives "{field}".')
    for step, choice in zip(steps, choices, strict=True):
        for name, check in step.written.checks.items():
            if not _gives(choice, field := checked_field(name, fields.of(step.written))):
                raise InvalidInput(f'{step.plan.name}.checks: this step does not give "{field}".')
            choice.plan.checks[field] = check


def checked_steps(
    request: TaskRequest, steps: list[WiredStep], index: OfferIndex, dictionary: Dictionary
) -> set[str]:
    """The names of the steps that `assign_checks` will give a check, before they are ranked."""
    names = {step.plan.name for step in steps if step.written.checks}
    for name in request.checks:
        field = checked_field(name, dictionary)
        for step in reversed(steps):
            if any(field in o.capability.all_outputs for o in index.offers(step.plan.capability)):
                names.add(step.plan.name)
                break
    return names


def checked_field(name: str, dictionary: Dictionary) -> str:
    if not (entry := dictionary.find(name)):
        raise InvalidInput(f"checks: {dictionary.explain_unknown(name)}")
    return entry.name


def _gives(choice: Choice, field: str) -> bool:
    return any(field in entry.offer.capability.all_outputs for entry in choice.ranked)
