"""The playground: choosing what to run, filling in its form, and confirming its quote."""

from heapq import nsmallest
from urllib.parse import urlencode

from piecework.server.engine.orders import Submission
from piecework.server.web.buying import controls, graph, task_form
from piecework.server.web.buying.graph import lay_out
from piecework.server.web.buying.task_form import TaskForm
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, render_page
from piecework.server.web.routing import action, page
from piecework.server.web.storefront.workflows import workflow_cards
from piecework.server.web.values import values_of
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.requests import TaskRequest

_SUGGESTED_FIELDS = 500
_WORKFLOWS = 3


@page("/playground")
async def playground_page(request: WebRequest) -> View:
    query = request.query_params
    if filled_form := await _earlier_form(request):
        return await _render_form(request, filled_form)
    if query.get("capability") or query.keys() & {"want", "goal", "workflow"}:
        return await _render_form(request, task_form.form_from_query(request))
    if agent := query.get("agent"):
        first = next(iter(task_form.catalog_scope(request).named(agent).offers))
        return redirect(request, f"/playground?{urlencode({'capability': first, 'agent': agent})}")
    words = query.get("q", "").strip()
    found = await task_form.capability_choices(request, words)
    ready = [] if words else workflow_cards(request, _WORKFLOWS)
    return await render_page(
        request, "buying/choose_capability.html", words=words, found=found, workflows=ready
    )


@action("/playground", most_bytes=limits.FORM_BYTES)
async def ask_for_quote(request: WebRequest) -> View:
    if any(request.posted[name] for name in ("add", "adding", "drop")):
        return await _change_fields(request)
    return await _quote(request, await task_form.posted_request(request))


@page("/playground/quotes/{id:str}")
async def quote_page(request: WebRequest, id: str) -> View:
    quoted = await request.market.orders.quote_of(request.caller, id)
    return await render_page(
        request,
        "buying/quote.html",
        quote=quoted.quote,
        task_request=quoted.request,
        task_id=quoted.task_id,
        is_expired=quoted.quote.expires_at <= request.market.clock.now(),
        is_subscribed=await request.market.subscriptions.covers_any(
            request.caller, (step.agent for step in quoted.quote.steps)
        ),
        graph=lay_out(graph.nodes_of_quote(quoted.quote), request.titles),
        input=await values_of(
            request,
            quoted.request.input,
            request.market.catalog.fields_in(
                (step.agent, step.capability) for step in quoted.quote.steps
            ),
        ),
    )


@action("/playground/quotes/{id:str}/accept")
async def accept_quote(request: WebRequest, id: str) -> View:
    """The quote is the idempotency key, so any number of clicks and tabs lead to one task."""
    submission = Submission(request.caller, task_form.request_from({"quote": id}), f"web:{id}")
    return redirect(request, f"/tasks/{(await request.market.intake.submit(submission)).id}")


@action("/playground/quotes/{id:str}/renew")
async def renew_quote(request: WebRequest, id: str) -> View:
    return await _quote(request, (await request.market.orders.quote_of(request.caller, id)).request)


async def _quote(request: WebRequest, task_request: TaskRequest) -> View:
    quote = await request.market.intake.quote(request.caller, task_request)
    return redirect(request, f"/playground/quotes/{quote.id}")


async def _earlier_form(request: WebRequest) -> TaskForm | None:
    """The form that was just rejected, or one filled from an earlier quote or task."""
    market, caller = request.market, request.caller
    if request.rejected_form and request.rejected_form.action == "/playground":
        return task_form.form_as_typed(request, request.rejected_form.form)
    if id := request.query_params.get("quote"):
        return task_form.form_from_request(
            request, (await market.orders.quote_of(caller, id)).request
        )
    if id := request.query_params.get("task"):
        return task_form.form_from_request(request, await market.orders.request_of(caller, id))
    return None


async def _change_fields(request: WebRequest) -> View:
    form, dictionary = request.posted, task_form.fields_of(request, request.posted)
    await controls.store_uploads(request, dictionary)
    have = [name for name in form["have"].split() if name != form["drop"]]
    if not form["drop"]:
        if not (entry := dictionary.find(form["add"])):
            cause = dictionary.explain_unknown(form["add"]) if form["add"] else "name a field."
            raise InvalidRequest(f"add: {cause}")
        have.append(entry.name)
    form.add("have", " ".join(have))
    return await _render_form(request, task_form.form_as_typed(request, form))


async def _render_form(request: WebRequest, filled_form: TaskForm) -> View:
    files = await controls.files_chosen(request, filled_form.controls, filled_form.typed)
    suggested = {} if filled_form.offers else _suggestions(request)
    return await render_page(
        request, "buying/task_form.html", filled_form=filled_form, files=files, suggested=suggested
    )


def _suggestions(request: WebRequest) -> dict[str, list[str]]:
    """The fields that some agent gives, and those that some agent takes."""
    index, names = (
        task_form.catalog_scope(request).open,
        [entry.name for entry in request.market.dictionary.entries()],
    )
    return {
        "given": nsmallest(_SUGGESTED_FIELDS, filter(index.producers, names)),
        "taken": nsmallest(_SUGGESTED_FIELDS, filter(index.consumers, names)),
    }


ROUTES = (playground_page, ask_for_quote, quote_page, accept_quote, renew_quote)
