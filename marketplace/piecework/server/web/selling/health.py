"""Whether tasks can reach a listing now, in a word and a sentence."""

from typing import NamedTuple

from piecework.server.market.versions import Version
from piecework.server.marketplace import Marketplace
from piecework_routing.router import Capacity
from piecework_routing.wishes import Wishes


class Health(NamedTuple):
    label: str
    tone: str
    #: What is wrong, and what to do.
    advice: str | None = None


_AVAILABLE = Health("Available", "good")
_PAUSED = Health(
    "Paused", "wary", "It gets no new tasks until you resume it. Accepted ones still reach it."
)
_OFFLINE = Health(
    "Offline", "bad", "No instance of its current version is taking work, so it gets no tasks."
)
_FULL = Health("Full", "wary", "Every instance is at its capacity. Start more to get more tasks.")
_MISFIT = Health(
    "Needs mending", "bad", "A capability no longer fits its contract. Its ranking says why."
)
_COOLING = Health(
    "Cooling down",
    "bad",
    "A capability failed three times in a row. One verified result brings it back.",
)


def health_of(market: Marketplace, version: Version) -> Health:
    if reason := version.listing.suspension:
        return Health("Suspended", "bad", f"The operator has suspended it: {reason}")
    if version.listing.paused:
        return _PAUSED
    if (room := market.availability.room_of(version)) is Capacity.ABSENT:
        return _OFFLINE
    if version.misfits:
        return _MISFIT
    if _is_cooling_down(market, version):
        return _COOLING
    return _FULL if room is Capacity.BUSY else _AVAILABLE


def _is_cooling_down(market: Marketplace, version: Version) -> bool:
    wishes, now = Wishes(customer_id="", agent=version.listing.name), market.clock.now().timestamp()
    return not all(market.router.usable(offer, wishes, now) for offer in version.offers.values())
