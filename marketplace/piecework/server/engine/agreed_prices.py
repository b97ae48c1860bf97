"""What a step will cost one customer: the agreed price, and the listing's usual usage.

The agreed price differs from the version's on a subscription or a free call, and around a change
of price. The usual usage is what `max_price` and a deadline must leave an agent to be tried.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.tasks.state import Claim, PlannedStep, StepState
from piecework_metering.rating import NO_USAGE, Usage, ceiling, is_rise, least_charge
from piecework_metering.waivers import Reservation, Waiver
from piecework_routing.offers import Offer
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas import limits
from piecework_schemas.money import MICROS_PER_UNIT, ZERO
from piecework_schemas.prices import Price

_MOST_MICROS = limits.AMOUNT_UNITS * MICROS_PER_UNIT


def claim_on(waiver: Waiver, offer: Offer, calls: int) -> Claim:
    """A subscriber pays the frozen rates after a rise, and the listed rates if those are lower."""
    listed = replace(offer.capability.price, base=ZERO)
    if waiver.free_for:
        meters = {name: replace(meter, price=ZERO) for name, meter in listed.meters.items()}
        free = replace(listed, per_second=ZERO, per_tool_call=ZERO, meters=meters)
        return Claim(waiver.id, calls, free)
    frozen = replace(waiver.prices.get(offer.capability.id, listed), base=ZERO)
    # The usage caps are the current version's. With those, an old rate could exceed the largest
    # amount.
    is_shielded = is_rise(frozen, listed) and at_price(offer, frozen).ceiling <= _MOST_MICROS
    return Claim(waiver.id, calls, frozen if is_shielded else listed)


def at_price(offer: Offer, price: Price) -> Offer:
    capability = replace(offer.capability, price=price)
    return replace(offer, capability=capability, ceiling=int(ceiling(capability)))


def as_accepted(step: StepState, offer: Offer) -> Offer:
    """The offer at the price that was listed when the task was accepted."""
    price = step.plan.held_prices.get(offer.version_id)
    if not price and offer.will_rise and offer.version_id in step.plan.candidates:
        price = offer.published_price
    return _within_ceiling(step, at_price(offer, price)) if price else offer


def _within_ceiling(step: StepState, offer: Offer) -> Offer:
    """A version that stands in is paid no more than the accepted one could have been."""
    most = step.plan.held_ceilings.get(offer.version_id, offer.ceiling)
    return replace(offer, ceiling=most) if most < offer.ceiling else offer


def claim_of(step: StepState, offer: Offer) -> Claim | None:
    claim = step.plan.claims.get(offer.version_id)
    return claim if claim and (step.item or 0) < claim.calls else None


def as_billed(step: StepState, offer: Offer) -> Offer:
    """The offer at the price that this run of the step pays."""
    claim = claim_of(step, offer)
    return _within_ceiling(step, at_price(offer, claim.price)) if claim else offer


def reservations_for(task_id: str, steps: Iterable[PlannedStep]) -> list[Reservation]:
    if not (claims := [claim for step in steps for claim in step.claims.values()]):
        return []
    calls: Counter[str] = Counter()
    for claim in claims:
        calls[claim.waiver_id] += claim.calls
    return [Reservation(task_id, waiver_id, count) for waiver_id, count in calls.items()]


class UsualUsage(Struct, frozen=True):
    """The listings' usual usage, as one customer sees it at one moment."""

    profiles: Profiles
    customer_id: str
    input_size: int
    now: float
    #: By listing id, the customer's subscriptions, whose rates may be lower than the listed ones.
    waivers: Mapping[str, Waiver] = {}

    def of(self, offer: Offer) -> Usage:
        """The usage is zero for a version that has no recent results."""
        profile = self.profiles.get(offer.listing_id, offer.capability.id)
        work = profile.usual_work(self.customer_id, offer.version_id, self.input_size, self.now)
        return Usage(work.elapsed_ms, work.tool_calls, work.meters) if work else NO_USAGE

    def overage(self, offer: Offer) -> int:
        price = offer.capability.price
        if offer.ceiling == price.base:
            return 0
        if waiver := self.waivers.get(offer.listing_id):
            price = claim_on(waiver, offer, 1).price
        return least_charge(price, self.of(offer)) - price.base

    def seconds(self, offer: Offer) -> float:
        return self.of(offer).elapsed_ms / 1000
