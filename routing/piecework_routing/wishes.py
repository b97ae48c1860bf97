"""What a customer asks of the router."""

from typing import Literal

from msgspec import Struct

from piecework_routing.offers import Offer
from piecework_schemas.preferences import Preference

Reason = Literal[
    "not_pinned",
    "other_version",
    "not_admitted",
    "denied",
    "not_allowed",
    "above_max_price",
    "too_slow",
    "low_quality",
    "absent",
    "cooling_down",
]


class Wishes(Struct, frozen=True, kw_only=True):
    """A preference, and hard limits."""

    customer_id: str
    prefer: Preference = "balanced"
    #: Only this listing, whether or not its seller is admitted.
    agent: str | None = None
    version: str | None = None
    #: Each an ACCOUNT or an ACCOUNT/NAME.
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    #: The highest base fee, in micro-units.
    max_price: int | None = None
    max_latency_seconds: float | None = None
    min_quality: float | None = None
    trials: bool = True
    #: The ids of listings whose base fee a subscription waives.
    waived: frozenset[str] = frozenset()

    def base_fee(self, offer: Offer) -> int:
        return 0 if offer.listing_id in self.waived else offer.capability.price.base

    def objection(self, offer: Offer) -> Reason | None:
        """Why the offer is out of the question whatever its record."""
        if self.agent is not None:
            if offer.listing != self.agent:
                return "not_pinned"
            if self.version is not None and offer.version != self.version:
                return "other_version"
        elif not offer.admitted and offer.seller_id != self.customer_id:
            return "not_admitted"
        if (self.deny or self.allow) and (reason := self.rules_out(offer)):
            return reason
        if self.max_price is not None and self.base_fee(offer) > self.max_price:
            return "above_max_price"
        return None

    def rules_out(self, offer: Offer) -> Reason | None:
        """Whether `deny` or `allow` leaves the offer out."""
        if _named(offer, self.deny):
            return "denied"
        return "not_allowed" if self.allow and not _named(offer, self.allow) else None


def _named(offer: Offer, names: tuple[str, ...]) -> bool:
    return offer.listing in names or offer.listing.partition("/")[0] in names
