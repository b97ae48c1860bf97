"""What a derivation starts from, and the workflow that a customer could have written for it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from piecework.server.tasks.planner.graphs import free_name
from piecework_routing.derivation import Derivation
from piecework_routing.experience import Trace
from piecework_routing.offers import Offer
from piecework_routing.router import Estimate
from piecework_routing.wishes import CEILING_RATIO
from piecework_schemas.errors import NoAgentAvailable, NoPlan
from piecework_schemas.money import Money
from piecework_schemas.workflows import INPUT, ITEM, WorkflowStep

Estimator = Callable[[Offer], Estimate | None]
_RETRY_SECONDS = 5


def is_option(schema: Mapping[str, Any]) -> bool:
    """Whether a field is a number, a switch or a code, rather than something to work on."""
    is_code = not schema.keys().isdisjoint(("enum", "const", "pattern")) and "format" not in schema
    return is_code or schema.get("type") in ("integer", "number", "boolean")


def avoiding(
    search: Callable[[Estimator], tuple[Derivation, Trace]],
    second_choices: Sequence[Callable[[Offer], bool]],
    estimate: Estimator,
) -> tuple[Derivation, Trace]:
    """Do without each kind of offer in turn, where that adds no step and no effect."""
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


def _unless(is_out: Callable[[Offer], bool], estimate: Estimator, offer: Offer) -> Estimate | None:
    return None if is_out(offer) else estimate(offer)


def _effects(derivation: Derivation) -> set[str]:
    return {fact for step in derivation.steps for fact in step.offer.capability.effects}


def without_high_ceilings(
    search: Callable[[Estimator], tuple[Derivation, Trace]],
    estimate: Estimator,
    hopeful: Estimator,
    is_exposed: Callable[[Offer], bool],
) -> tuple[Derivation, Trace]:
    """Search again without a step that could cost over ten times as much as a way around it.

    `is_exposed` says whether an offer's ceiling is high, and the customer has not agreed to it.
    `hopeful` also estimates offers that are down. An outage must not lead to the dear step.
    """
    found = search(estimate)
    while dear := [step.offer for step in found[0].steps if is_exposed(step.offer)]:
        dearest = max(dear, key=_ceiling)
        if other := _way_around(dearest, found[0], search, estimate):
            found = other
        elif _way_around(dearest, found[0], search, hopeful):
            raise NoAgentAvailable(
                f"{dearest.listing} could cost {Money(dearest.ceiling)}, over ten times as much "
                "as another way to those fields, which cannot work now. Try again, or set "
                "max_price to allow it.",
                _RETRY_SECONDS,
            )
        else:
            break
    return found


def _way_around(
    dearest: Offer,
    found: Derivation,
    search: Callable[[Estimator], tuple[Derivation, Trace]],
    estimate: Estimator,
) -> tuple[Derivation, Trace] | None:
    kept = {step.offer for step in found.steps} - {dearest}
    effects = _effects(found)

    def estimate_cheap(offer: Offer) -> Estimate | None:
        is_cheap = offer in kept or offer.ceiling * CEILING_RATIO < dearest.ceiling
        is_safe = effects.issuperset(offer.capability.effects)
        return estimate(offer) if is_cheap and is_safe else None

    try:
        other = search(estimate_cheap)
    except NoPlan:
        return None
    added = sum(step.offer.ceiling for step in other[0].steps if step.offer not in kept)
    return other if added * CEILING_RATIO < dearest.ceiling else None


def _ceiling(offer: Offer) -> int:
    return offer.ceiling


def as_steps(
    derivation: Derivation, holders: Mapping[str, str], taken: Collection[str]
) -> list[WorkflowStep]:
    """`holders` names the ended step that has each field that is not in the task's input."""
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
