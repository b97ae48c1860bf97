"""The playground: choosing what to run, filling in its form, and confirming its quote."""

from heapq import nsmallest
from urllib.parse import urlencode

from piecework.server.market.shelves import Shelf
from piecework.server.tasks import orders
from piecework.server.tasks.submissions import Submission
from piecework.server.web.buying import controls, nodes, picking, results, samples, sheets
from piecework.server.web.buying.graphs import lay_out
from piecework.server.web.buying.sheets import Sheet
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_to, show
from piecework.server.web.visits import Visit
from piecework_metering import waivers
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest

_SUGGESTED_FIELDS = 500


@page("/playground")
async def playground_page(visit: Visit) -> View:
    query = visit.query_params
    if sheet := await _sheet_begun(visit):
        return await _show_sheet(visit, sheet)
    if query.get("capability") or query.keys() & {"want", "goal", "workflow"}:
        return await _show_sheet(visit, sheets.sheet_from_address(visit))
    if agent := query.get("agent"):
        first = next(iter(_shelf(visit).named(agent).offers))
        return go_to(visit, f"/playground?{urlencode({'capability': first, 'agent': agent})}")
    words = query.get("q", "").strip()
    found, shown = await picking.picks(visit, words), samples.showpieces(_shelf(visit).open)
    return await show(visit, "buying/pick.html", words=words, found=found, showpieces=shown)


@action("/playground", most_bytes=limits.FORM_BYTES)
async def ask_for_quote(visit: Visit) -> View:
    if any(visit.posted[name] for name in ("add", "adding", "drop")):
        return await _change_fields(visit)
    return await _quote(visit, await sheets.posted_request(visit))


@page("/playground/quotes/{id:str}")
async def quote_page(visit: Visit, id: str) -> View:
    quoted = await orders.quote_of(visit.market, visit.caller, id)
    return await show(
        visit,
        "buying/quote.html",
        quote=quoted.quote,
        request=quoted.request,
        task_id=quoted.task_id,
        is_expired=quoted.quote.expires_at <= visit.market.clock.now(),
        is_subscribed=await _is_subscribed(visit, quoted.quote),
        graph=lay_out(nodes.of_quote(quoted.quote)),
        input=await results.values_of(visit, quoted.request.input),
    )


@action("/playground/quotes/{id:str}/accept")
async def accept_quote(visit: Visit, id: str) -> View:
    """The quote is the idempotency key, so any number of clicks and tabs lead to one task."""
    submission = Submission(visit.caller, sheets.request_from({"quote": id}), f"web:{id}")
    return go_to(visit, f"/tasks/{(await visit.market.intake.submit(submission)).id}")


@action("/playground/quotes/{id:str}/renew")
async def renew_quote(visit: Visit, id: str) -> View:
    return await _quote(visit, (await orders.quote_of(visit.market, visit.caller, id)).request)


async def _quote(visit: Visit, request: TaskRequest) -> View:
    quote = await visit.market.intake.quote(visit.caller, request)
    return go_to(visit, f"/playground/quotes/{quote.id}")


async def _is_subscribed(visit: Visit, quote: Quote) -> bool:
    """Whether the account has calls left with any agent that the quote chose."""
    market, caller = visit.market, visit.caller
    if not caller.subscriber:
        return False
    async with market.database.connection() as connection:
        left = await waivers.open_to(connection, caller.account_id, market.clock.now())
    chosen = (market.catalog.find(step.agent) for step in quote.steps)
    return any(version and version.listing.id in left for version in chosen)


async def _sheet_begun(visit: Visit) -> Sheet | None:
    """One that was refused, or that of an earlier quote or task."""
    market, caller = visit.market, visit.caller
    if visit.refusal and visit.refusal.action == "/playground":
        return sheets.sheet_as_typed(visit, visit.refusal.form)
    if id := visit.query_params.get("quote"):
        return sheets.sheet_from_request(visit, (await orders.quote_of(market, caller, id)).request)
    if id := visit.query_params.get("task"):
        return sheets.sheet_from_request(visit, await orders.request_of(market, caller, id))
    return None


async def _change_fields(visit: Visit) -> View:
    await controls.store_uploads(visit)
    form, dictionary = visit.posted, visit.market.dictionary
    have = [name for name in form["have"].split() if name != form["drop"]]
    if not form["drop"]:
        if not (entry := dictionary.find(form["add"])):
            cause = dictionary.explain_unknown(form["add"]) if form["add"] else "name a field."
            raise InvalidRequest(f"add: {cause}")
        have.append(entry.name)
    form.add("have", " ".join(have))
    return await _show_sheet(visit, sheets.sheet_as_typed(visit, form))


async def _show_sheet(visit: Visit, sheet: Sheet) -> View:
    files = await results.files_chosen(visit, sheet.controls, sheet.typed)
    suggested = {} if sheet.offers else _suggestions(visit)
    return await show(visit, "buying/sheet.html", sheet=sheet, files=files, suggested=suggested)


def _suggestions(visit: Visit) -> dict[str, list[str]]:
    """The fields that some agent gives, and those that some agent takes."""
    index, names = _shelf(visit).open, [entry.name for entry in visit.market.dictionary.entries()]
    return {
        "given": nsmallest(_SUGGESTED_FIELDS, filter(index.producers, names)),
        "taken": nsmallest(_SUGGESTED_FIELDS, filter(index.consumers, names)),
    }


def _shelf(visit: Visit) -> Shelf:
    return Shelf(visit.market.catalog, visit.caller.account_id, ())


ROUTES = (playground_page, ask_for_quote, quote_page, accept_quote, renew_quote)
