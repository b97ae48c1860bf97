"""The capabilities that a customer can choose among, and who offers each."""

from heapq import nsmallest

from msgspec import Struct

from piecework.server.market import capabilities
from piecework.server.market.shelves import Shelf
from piecework.server.store.paging import Window
from piecework.server.web.visits import Visit
from piecework_routing.offers import Offer
from piecework_schemas import wire
from piecework_schemas.pages import Page
from piecework_schemas.search import SearchQuery

_SHOWN = 24
#: Rivals are hits of their own, so more are needed than are shown.
_HITS = 200


class Pick(Struct, frozen=True):
    #: The one that speaks for them all.
    offer: Offer
    rivals: int


async def picks(visit: Visit, words: str) -> Page[Pick]:
    if words:
        ids, next = await _found(visit, words), None
    else:
        window = visit.page_of(_SHOWN)
        page = capabilities.page(visit.market.catalog, visit.caller, window)
        ids, next = [each.id for each in page.items], page.next
    offered = filter(None, (offers_of(visit, id) for id in ids))
    return Page([Pick(offers[0], len(offers)) for offers in offered][:_SHOWN], next)


def offers_of(visit: Visit, capability_id: str, pinned: str = "") -> list[Offer]:
    """The pinned one first, and then those of admitted sellers, by their base fee."""
    account_id, private = visit.caller.account_id, shelf_of(visit).private_listings(capability_id)
    offers = [
        version.offers[capability_id]
        for version in visit.market.catalog.offering(capability_id)
        if not version.listing.suspension
        if (
            version.may_be_pinned_by(account_id) and capability_id in version.contracts
            if version.listing.name == pinned
            else capability_id not in version.misfits
            and (version in private if private else version.is_offered_to(account_id))
        )
    ]
    return sorted(
        offers,
        key=lambda o: (o.listing != pinned, not o.admitted, o.capability.price.base, o.listing),
    )


def shelf_of(visit: Visit) -> Shelf:
    return Shelf(visit.market.catalog, visit.caller.account_id, ())


async def _found(visit: Visit, words: str) -> list[str]:
    """The search knows only public listings and whole words, so ids are looked through too."""
    market, query, part = visit.market, wire.convert({"q": words}, SearchQuery), words.lower()
    hits = await market.finder.search(query, Window(None, _HITS), visit.caller.account_id)
    ids = market.catalog.contracts.keys() | market.catalog.own_contracts.keys()
    named = nsmallest(_SHOWN, sorted(id for id in ids if part in id), key=len)
    return list(dict.fromkeys([*named, *(hit.capability for hit in hits.items)]))[: 2 * _SHOWN]
