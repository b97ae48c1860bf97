"""Derived workflows: the steps that lead from a task's input to its `want` fields.

The search itself is in `piecework_routing`. This module steers it, turns its result into workflow
steps, and stores what it has learnt for each customer.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.tasks import experiences
from piecework.server.engine.planner.workflows import free_name
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_routing.derivation.derive import Derivation
from piecework_routing.derivation.experience import DerivationTrace, Experience, StepResult
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import CEILING_RATIO
from piecework_routing.ranking.estimates import Estimate
from piecework_schemas import wire
from piecework_schemas.errors import NoAgentAvailable, NoPlan, PriceAboveCap
from piecework_schemas.money import Money
from piecework_schemas.workflows import INPUT, ITEM, WorkflowStep

Estimator = Callable[[Offer], Estimate | None]
_RETRY_SECONDS = 5
_MOST_DETOURS = 8
#: The outcomes that are evidence of how well two agents work together.
_TELLING = {"verified", "rejected", "invalid_input", "error", "check_failed"}


def is_option(schema: Mapping[str, Any]) -> bool:
    """Whether a field is a number, a switch or a code, rather than something to work on."""
    is_code = not schema.keys().isdisjoint(("enum", "const", "pattern")) and "format" not in schema
    return is_code or schema.get("type") in ("integer", "number", "boolean")


def avoiding(
    search: Callable[[Estimator], tuple[Derivation, DerivationTrace]],
    second_choices: Sequence[Callable[[Offer], bool]],
    estimate: Estimator,
) -> tuple[Derivation, DerivationTrace]:
    """Try to avoid each kind of offer in turn, as long as that adds no step and no effect."""
    found = search(estimate)
    for is_second_choice in second_choices:
        narrowed = partial(_unless, is_second_choice, estimate)
        if any(is_second_choice(step.offer) for step in found[0].steps):
            try:
                other = search(narrowed)
            except NoPlan:
                continue
            if len(other[0].steps) > len(found[0].steps) or _effects(other[0]) - _effects(found[0]):
                continue
            found = other
        estimate = narrowed
    return found


def around(
    search: Callable[[Estimator], tuple[Derivation, DerivationTrace]],
    is_disliked: Callable[[Offer], bool],
    estimate: Estimator,
) -> tuple[Derivation, DerivationTrace]:
    """Search again without each disliked offer, unless only it will do or that adds an effect."""
    found, needed = search(estimate), set[Offer]()
    for _ in range(_MOST_DETOURS):
        offers = (step.offer for step in found[0].steps)
        if not (offer := next((o for o in offers if is_disliked(o) and o not in needed), None)):
            break
        needed.add(offer)
        narrowed = partial(_unless, {offer}.__contains__, estimate)
        with suppress(NoPlan, PriceAboveCap):
            if _effects((other := search(narrowed))[0]) <= _effects(found[0]):
                found, estimate = other, narrowed
    return found


def _unless(is_out: Callable[[Offer], bool], estimate: Estimator, offer: Offer) -> Estimate | None:
    return None if is_out(offer) else estimate(offer)


def _effects(derivation: Derivation) -> set[str]:
    return {fact for step in derivation.steps for fact in step.offer.capability.effects}


def without_high_ceilings(
    search: Callable[[Estimator], tuple[Derivation, DerivationTrace]],
    estimate: Estimator,
    estimate_if_up: Estimator,
    has_high_ceiling: Callable[[Offer], bool],
) -> tuple[Derivation, DerivationTrace]:
    """Search again without any step that could cost over ten times as much as an alternative.

    `has_high_ceiling` says whether an offer has a high ceiling that the customer has not agreed to.
    `estimate_if_up` also estimates offers that are down, because an outage must not lead to the
    expensive step.
    """
    found = search(estimate)
    while costly := [step.offer for step in found[0].steps if has_high_ceiling(step.offer)]:
        costliest = max(costly, key=_ceiling)
        if other := _way_around(costliest, found[0], search, estimate):
            found = other
        elif _way_around(costliest, found[0], search, estimate_if_up):
            raise NoAgentAvailable(
                f"{costliest.listing} could cost {Money(costliest.ceiling)}, over ten times as "
                "much as another way to those fields, which cannot work now. Try again, or set "
                "max_price to allow it.",
                _RETRY_SECONDS,
            )
        else:
            break
    return found


def _way_around(
    costliest: Offer,
    found: Derivation,
    search: Callable[[Estimator], tuple[Derivation, DerivationTrace]],
    estimate: Estimator,
) -> tuple[Derivation, DerivationTrace] | None:
    kept = {step.offer for step in found.steps} - {costliest}
    effects = _effects(found)

    def estimate_cheap(offer: Offer) -> Estimate | None:
        is_cheap = offer in kept or offer.ceiling * CEILING_RATIO < costliest.ceiling
        is_safe = effects.issuperset(offer.capability.effects)
        return estimate(offer) if is_cheap and is_safe else None

    try:
        other = search(estimate_cheap)
    except NoPlan:
        return None
    added = sum(step.offer.ceiling for step in other[0].steps if step.offer not in kept)
    return other if added * CEILING_RATIO < costliest.ceiling else None


def _ceiling(offer: Offer) -> int:
    return offer.ceiling


def as_steps(
    derivation: Derivation, holders: Mapping[str, str], taken: Collection[str]
) -> list[WorkflowStep]:
    """`holders` names the finished step that gave each field that is not in the task's input."""
    used = {INPUT, ITEM, *taken}
    names = [free_name(step.offer.capability.id, used) for step in derivation.steps]

    def origin(field: str, place: int | None) -> str:
        return holders.get(field, INPUT) if place is None else names[place]

    return [
        WorkflowStep(
            step.offer.capability.id,
            id=name,
            bind={field: f"{origin(field, at)}.{field}" for field, at in step.sources.items()},
            depends_on=tuple(names[place] for place in step.after),
        )
        for name, step in zip(names, derivation.steps, strict=True)
    ]


def fields_given_by(derivation: Derivation, place: int) -> set[str]:
    """The fields that the workflow relies on this step for."""
    uses = [derivation.outputs, *(step.sources for step in derivation.steps)]
    return {field for sources in uses for field, source in sources.items() if source == place}


async def experience_of(connection: AsyncConnection, account_id: str) -> Experience:
    query = select(experiences.c.experience).where(experiences.c.account_id == account_id)
    stored = await connection.scalar(query)
    return wire.load(stored, Experience) if stored else Experience()


async def record_experience(
    connection: AsyncConnection, task: LiveTask, trace: DerivationTrace, now: float
) -> None:
    account_id = task.order.account_id
    blank = insert(experiences).values(account_id=account_id, experience=wire.encode(Experience()))
    # The no-op update locks the row if it already exists.
    locked = blank.on_conflict_do_update(
        index_elements=["account_id"], set_={"account_id": account_id}
    )
    stored = await connection.execute(locked.returning(experiences.c.experience))
    experience = wire.load(stored.scalar_one(), Experience)
    derived = [step for step in task.state.steps if step.plan.place is not None]
    experience.record(trace, {step.plan.place or 0: _results(task, step) for step in derived}, now)
    mine = update(experiences).where(experiences.c.account_id == account_id)
    await connection.execute(mine.values(experience=wire.encode(experience)))


def _results(task: LiveTask, step: StepState) -> list[StepResult]:
    listings = [task.versions[id].listing for id in step.plan.candidates]
    ids = {listing.name: listing.id for listing in listings}
    return [
        StepResult(ids[attempt.agent], attempt.outcome == "verified")
        for attempt in step.shown.attempts
        if attempt.outcome in _TELLING
    ]
