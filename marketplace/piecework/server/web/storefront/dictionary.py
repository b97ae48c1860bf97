"""The dictionary, and each field's page."""

from piecework.server.market import field_lookup, field_records
from piecework.server.store.paging import Window
from piecework.server.web.routing import page
from piecework.server.web.storefront.field_rows import row_of
from piecework.server.web.storefront.shapes import shape_of
from piecework.server.web.storefront.unrolling import unrolled
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit

_FIELDS = 50
_USES = 25
_EVENTS = 10


@page("/dictionary", "anyone")
async def dictionary_page(visit: Visit) -> View:
    market, words = visit.market, visit.query_params.get("q", "")
    status = "deprecated" if visit.query_params.get("status") == "deprecated" else "approved"
    await market.mirror.refresh()
    window = visit.page_of(_FIELDS)
    found = field_lookup.page(market.dictionary, visit.user, status, words, window)
    rows = [row_of(field) for field in found.items]
    return await show(
        visit, "storefront/dictionary.html", page=found, rows=rows, words=words, shown=status
    )


@page("/dictionary/{name:str}", "anyone")
async def field_page(visit: Visit, name: str) -> View:
    market, caller = visit.market, visit.user
    entry = await field_lookup.named(market.mirror, market.dictionary, caller, name)
    meant = (market.dictionary.find(entry.name) or entry).name
    async with market.database.connection() as connection:
        events = await field_records.trail(connection, caller, entry.name, Window(None, _EVENTS))
    return await show(
        visit,
        "storefront/field.html",
        field=entry.field,
        shape=shape_of(unrolled(entry.field.schema)),
        meant=meant,
        uses=field_records.usage(market.catalog, caller, meant, visit.page_of(_USES)),
        events=events.items,
    )


ROUTES = (dictionary_page, field_page)
