"""Whether a listing can do work now. The store and its seller's pages all show this one answer."""

from typing import NamedTuple

from piecework.server.catalog.versions import Version
from piecework.server.marketplace import Marketplace
from piecework_routing.offers import Offer
from piecework_routing.ranking.results import Capacity


class ListingHealth(NamedTuple):
    label: str
    tone: str
    #: What is wrong, and what to do.
    advice: str | None = None

    @property
    def competes(self) -> bool:
        """Whether its place in a ranking means that it would get tasks, and do them."""
        return self in (_AVAILABLE, _FULL)


_AVAILABLE = ListingHealth("Available", "good")
_PAUSED = ListingHealth(
    "Paused", "wary", "It gets no new tasks until you resume it. Accepted ones still reach it."
)
_QUARANTINED = ListingHealth(
    "Quarantined",
    "bad",
    "It, or a listing of yours that does the same work, was found wrong. It gets only tasks that "
    "ask for it by name. That listing's Accuracy tab has the evidence.",
)
_OFFLINE = ListingHealth(
    "Offline", "bad", "No instance of its current version is taking work, so it gets no tasks."
)
_FULL = ListingHealth(
    "Full", "wary", "Every instance is at its capacity. Start more to get more tasks."
)
_MISFIT = ListingHealth(
    "Needs fixing", "bad", "A capability no longer fits its contract. Its ranking says why."
)
_FAILING = ListingHealth(
    "Failing",
    "bad",
    "Its latest attempts or its examples have failed. The Attempts tab says why.",
)
UNADMITTED = ListingHealth(
    "By name only", "wary", "Until your account is admitted, it gets only tasks that name it."
)
_UNTRIED = ListingHealth(
    "Not tried yet", "", "No example and no customer has had a result from its address yet."
)


def health_of(market: Marketplace, version: Version, capability: str = "") -> ListingHealth:
    """Of one capability, or by default of the whole listing."""
    offers = [each for id, each in version.offers.items() if capability in ("", id)]
    if reason := version.listing.suspension:
        return ListingHealth("Suspended", "bad", f"The operator has suspended it: {reason}")
    if any(offer.quarantined for offer in offers):
        return _QUARANTINED
    if version.listing.paused:
        return _PAUSED
    if (room := market.availability.of_version(version)) is Capacity.ABSENT:
        return _OFFLINE
    if any(offer.capability.id in version.misfits for offer in offers):
        return _MISFIT
    working = [_is_working(market, version, offer) for offer in offers]
    if False in working:
        return _FAILING
    if not all(offer.admitted for offer in offers):
        return UNADMITTED
    if not (version.manifest.is_over_nats or any(working)):
        return _UNTRIED
    return _FULL if room is Capacity.BUSY else _AVAILABLE


def _is_working(market: Marketplace, version: Version, offer: Offer) -> bool | None:
    """None until it has been tried. One customer's failures do not condemn what has worked."""
    id = offer.capability.id
    profile = market.reputation.profiles.peek(offer.listing_id, id)
    is_measured = profile.version_id == version.id and profile.version_samples
    if is_measured and profile.version_results:
        return not profile.cooldown.open
    if id in version.example_results:
        return not version.example_results[id]
    return False if is_measured else None
