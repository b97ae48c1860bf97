"""How pages show a listing's health: a badge for everyone, and advice for its seller."""

from typing import NamedTuple

from piecework.server.catalog.health import health
from piecework.server.catalog.versions import Version
from piecework.server.marketplace import Marketplace
from piecework_schemas.listings import Health

_TONES_AND_ADVICE: dict[Health, tuple[str, str | None]] = {
    "available": ("good", None),
    "full": ("wary", "Every instance is at its capacity. Start more to get more tasks."),
    "not_tried_yet": ("", "No example and no customer has had a result from its address yet."),
    "by_name_only": ("wary", "Until your account is admitted, it gets only tasks that name it."),
    "failing": (
        "bad",
        "Its latest attempts or its examples have failed. The Attempts tab says why.",
    ),
    "needs_fixing": ("bad", "A capability no longer fits its contract. Its ranking says why."),
    "offline": ("bad", "No instance of its current version is taking work, so it gets no tasks."),
    "paused": ("wary", "It gets no new tasks until you resume it. Accepted ones still reach it."),
}


class ListingHealth(NamedTuple):
    state: Health
    tone: str
    #: What is wrong, and what to do. It may name a private listing, so only the seller sees it.
    advice: str | None

    @property
    def label(self) -> str:
        return self.state.replace("_", " ").capitalize()

    @property
    def competes(self) -> bool:
        """Whether its place in a ranking means that it would get tasks, and do them."""
        return self.state in ("available", "full")


def health_of(market: Marketplace, version: Version, capability: str = "") -> ListingHealth:
    """Of one capability, or by default of the whole listing."""
    state = health(version, market.availability, market.reputation.profiles, capability)
    if state == "suspended":
        advice = f"The operator has suspended it: {version.listing.suspension}"
        return ListingHealth(state, "bad", advice)
    if state == "quarantined":
        return ListingHealth(state, "bad", _on_quarantine(market, version))
    return ListingHealth(state, *_TONES_AND_ADVICE[state])


def _on_quarantine(market: Marketplace, version: Version) -> str:
    listing, consequence = version.listing, "so it gets only tasks that name it"
    causes = [
        each.listing_id
        for each in listing.quarantines
        if any(each.covers(listing.id, offer.capability) for offer in version.offers.values())
    ]
    if listing.id in causes:
        return f"It is in quarantine, {consequence}. Its Accuracy tab says why, and what to do."
    other = market.catalog.of_listing(causes[0])
    if not other or other.listing.is_deleted:
        return (
            f"It does the same work as a listing that you deleted in quarantine, {consequence}. "
            "The command “piecework quarantines” can show that quarantine and appeal it."
        )
    return (
        f"It does the same work as your quarantined listing {other.listing.name}, {consequence}. "
        "That listing's Accuracy tab says why, and what to do."
    )
