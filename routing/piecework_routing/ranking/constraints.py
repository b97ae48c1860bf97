"""Routing constraints: a customer's preference, and the hard limits that exclude offers."""

from typing import Literal, Protocol

from msgspec import Struct

from piecework_routing.offers import Offer
from piecework_schemas.requests import Preference

ExclusionReason = Literal[
    "not_pinned",
    "other_version",
    "not_admitted",
    "quarantined",
    "denied",
    "not_allowed",
    "above_max_price",
    "high_ceiling",
    "too_slow",
    "past_deadline",
    "low_quality",
    "absent",
    "cooling_down",
]


class UsualNeeds(Protocol):
    """What each offer usually needs in order to finish a step for this customer."""

    def overage(self, offer: Offer) -> int: ...
    def seconds(self, offer: Offer) -> float: ...


CEILING_RATIO = 10


class RoutingConstraints(Struct, frozen=True, kw_only=True):
    """A preference, and hard limits."""

    customer_id: str
    prefer: Preference = "balanced"
    #: Only this listing, whether or not its seller is admitted.
    agent: str | None = None
    version: str | None = None
    #: Each an ACCOUNT or an ACCOUNT/NAME.
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    #: The most that the task may cost, in micro-units.
    max_price: int | None = None
    deadline_seconds: float | None = None
    #: Without it, only base fees are held against `max_price`, and nothing against the deadline.
    needs: UsualNeeds | None = None
    max_latency_seconds: float | None = None
    min_quality: float | None = None
    trials: bool = True
    #: The ids of listings whose base fee a subscription waives.
    waived: frozenset[str] = frozenset()
    #: Those of them with enough included calls left for the whole step. They go first.
    prepaid: frozenset[str] = frozenset()
    #: The ids of listings that a free call lets fit any `max_price`. They rank as they would.
    free: frozenset[str] = frozenset()
    #: Whether the customer checks the step's output. Listings that accept checks go next.
    has_checks: bool = False
    #: Set where the customer has seen no price and set no cap. An offer whose ceiling is above
    #: this, and `CEILING_RATIO` times the lowest of its rivals', is left out.
    safe_ceiling: int | None = None
    #: The lowest ceiling among rivals that are not being ranked.
    outside_ceiling: int | None = None

    def base_fee(self, offer: Offer) -> int:
        return 0 if offer.listing_id in self.waived else offer.capability.price.base

    def least_bill(self, offer: Offer) -> int:
        """The least that `max_price` must allow for this offer to be used."""
        if offer.listing_id in self.free:
            return 0
        return self.base_fee(offer) + (self.needs.overage(offer) if self.needs else 0)

    def exclusion_reason(self, offer: Offer) -> ExclusionReason | None:
        """Why the customer's pins, lists, cap or deadline exclude the offer, if they do."""
        if self.agent is not None:
            if offer.listing != self.agent:
                return "not_pinned"
            if self.version is not None and offer.version != self.version:
                return "other_version"
        elif offer.quarantined:
            return "quarantined"
        elif not offer.admitted and offer.seller_id != self.customer_id:
            return "not_admitted"
        if (self.deny or self.allow) and (reason := self.list_exclusion(offer)):
            return reason
        if self.max_price is not None and self.least_bill(offer) > self.max_price:
            return "above_max_price"
        if (
            (seconds := self.deadline_seconds)
            and self.needs
            and self.needs.seconds(offer) > seconds
        ):
            return "past_deadline"
        return None

    def list_exclusion(self, offer: Offer) -> ExclusionReason | None:
        """Whether `deny` or `allow` leaves the offer out."""
        if _named(offer, self.deny):
            return "denied"
        return "not_allowed" if self.allow and not _named(offer, self.allow) else None


def _named(offer: Offer, names: tuple[str, ...]) -> bool:
    return offer.listing in names or offer.listing.partition("/")[0] in names
