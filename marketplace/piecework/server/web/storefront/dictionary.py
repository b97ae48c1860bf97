"""The dictionary, and each field's page."""

from piecework.server.db.pagination import PageRequest
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework.server.web.storefront.schema_summaries import inline_refs, row_of, summarize_schema

_FIELDS = 50
_USES = 25
_EVENTS = 10


@page("/dictionary", "anyone")
async def dictionary_page(request: WebRequest) -> View:
    market, words = request.market, request.query_params.get("q", "")
    status = "deprecated" if request.query_params.get("status") == "deprecated" else "approved"
    window = request.page_of(_FIELDS)
    found = await market.fields.page(request.user, status, words, window, refresh=True)
    rows = [row_of(field) for field in found.items]
    return await render_page(
        request, "storefront/dictionary.html", page=found, rows=rows, words=words, shown=status
    )


@page("/dictionary/{name:str}", "anyone")
async def field_page(request: WebRequest, name: str) -> View:
    market, caller = request.market, request.user
    entry = await market.fields.find(caller, name)
    meant = (market.dictionary.find(entry.name) or entry).name
    events = await market.fields.history(caller, entry.name, PageRequest(None, _EVENTS))
    return await render_page(
        request,
        "storefront/field.html",
        field=entry.field,
        shape=summarize_schema(inline_refs(entry.field.schema)),
        meant=meant,
        uses=market.field_reviews.usage(caller, meant, request.page_of(_USES)),
        events=events.items,
    )


ROUTES = (dictionary_page, field_page)
