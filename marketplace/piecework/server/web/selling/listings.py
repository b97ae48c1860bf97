"""All of a seller's listings, with those that wait for their fields."""

from typing import NamedTuple

from piecework.server.imports import standings
from piecework.server.market import accounts, listing_access
from piecework.server.market.versions import Version
from piecework.server.store.paging import Window, by_name
from piecework.server.web.routing import page
from piecework.server.web.selling.addresses import own
from piecework.server.web.selling.health import Health, health_of
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_schemas import limits
from piecework_schemas.imports import ImportedListing
from piecework_schemas.listings import Listing
from piecework_schemas.records import Scores

_ROWS = 25


class Row(NamedTuple):
    listing: Listing
    health: Health
    attempts: int
    #: Those of the capability that has had the most attempts.
    scores: Scores


@page("/sell/listings")
async def listings_page(visit: Visit) -> View:
    market, caller = visit.market, visit.caller
    waiting = await _waiting(visit)
    async with market.database.connection() as connection:
        account = await accounts.named(connection, caller.account_name)
    mine = (each for each in market.catalog.all() if each.listing.seller_id == caller.account_id)
    rows = by_name(mine, lambda v: v.listing.name, visit.page_of(_ROWS), lambda v: _row(visit, v))
    return await show(visit, "selling/listings.html", rows=rows, waiting=waiting, account=account)


async def _waiting(visit: Visit) -> list[ImportedListing]:
    """The operator is told of other accounts' too, which have no place here."""
    everything = Window(None, limits.LISTINGS_PER_ACCOUNT + limits.WAITING_LISTINGS_PER_ACCOUNT)
    found = (await standings.page(visit.market, visit.caller, everything)).items
    return [it for it in found if it.status != "live" and it.name.startswith(own(visit, ""))]


def _row(visit: Visit, version: Version) -> Row:
    listing = listing_access.view(visit.market, visit.caller, version)
    scores = listing.scores.values()
    busiest = max(scores, key=lambda each: each.samples)
    attempts = sum(each.samples for each in scores)
    return Row(listing, health_of(visit.market, version), attempts, busiest)


ROUTES = (listings_page,)
