"""Whether a listing can do work now. The API, the command and every page give this one answer."""

from piecework.server.catalog.availability import Availability
from piecework.server.catalog.versions import Version
from piecework_routing.offers import Offer
from piecework_routing.ranking.results import Capacity
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.listings import Health


def health(
    version: Version, availability: Availability, profiles: Profiles, capability: str = ""
) -> Health:
    """Of one capability, or by default of the whole listing."""
    offers = [each for id, each in version.offers.items() if capability in ("", id)]
    if version.listing.suspension:
        return "suspended"
    if any(offer.quarantined for offer in offers):
        return "quarantined"
    if version.listing.paused:
        return "paused"
    if (room := availability.of_version(version)) is Capacity.ABSENT:
        return "offline"
    if any(offer.capability.id in version.misfits for offer in offers):
        return "needs_fixing"
    working = [_is_working(version, offer, profiles) for offer in offers]
    if False in working:
        return "failing"
    if not all(offer.admitted for offer in offers):
        return "by_name_only"
    if not (version.manifest.is_over_nats or any(working)):
        return "not_tried_yet"
    return "full" if room is Capacity.BUSY else "available"


def _is_working(version: Version, offer: Offer, profiles: Profiles) -> bool | None:
    """None until it has been tried. One customer's failures do not condemn what has worked."""
    id = offer.capability.id
    profile = profiles.peek(offer.listing_id, id)
    is_measured = profile.version_id == version.id and profile.version_samples
    if is_measured and profile.version_results:
        return not profile.cooldown.open
    if id in version.example_results:
        return not version.example_results[id]
    return False if is_measured else None
