"""Where a step pays another price than its version's: on a subscription, or before a rise."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from piecework.server.tasks.state import Claim, PlannedStep, StepState
from piecework_metering.rating import ceiling
from piecework_metering.waivers import Reservation, Waiver
from piecework_routing.offers import Offer
from piecework_schemas.money import ZERO
from piecework_schemas.prices import Price


def claim_on(waiver: Waiver, offer: Offer, calls: int) -> Claim:
    """A capability that is newer than the period has no frozen rates, and keeps its own."""
    price = waiver.prices.get(offer.capability.id, offer.capability.price)
    return Claim(waiver.id, calls, replace(price, base=ZERO))


def at_price(offer: Offer, price: Price) -> Offer:
    capability = replace(offer.capability, price=price)
    return replace(offer, capability=capability, ceiling=int(ceiling(capability)))


def as_accepted(step: StepState, offer: Offer) -> Offer:
    """The offer at the price that it listed when the task was accepted."""
    price = step.plan.held_prices.get(offer.version_id)
    return at_price(offer, price) if price else offer


def claim_of(step: StepState, offer: Offer) -> Claim | None:
    claim = step.plan.claims.get(offer.version_id)
    return claim if claim and (step.item or 0) < claim.calls else None


def as_billed(step: StepState, offer: Offer) -> Offer:
    """The offer at the price that this run of the step pays."""
    claim = claim_of(step, offer)
    return at_price(offer, claim.price) if claim else offer


def reservations_for(task_id: str, steps: Iterable[PlannedStep]) -> list[Reservation]:
    if not (claims := [claim for step in steps for claim in step.claims.values()]):
        return []
    calls: Counter[str] = Counter()
    for claim in claims:
        calls[claim.waiver_id] += claim.calls
    return [Reservation(task_id, waiver_id, count) for waiver_id, count in calls.items()]
