"""Pages for spending by label, and for budgets by label."""

from piecework.server.web.account.reports import SPANS, span_of
from piecework.server.web.request import WebRequest, last_days
from piecework.server.web.responses import View, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.budgets import LabelBudgetRequest

_KEYS = 50
_VALUES = 100
_BUDGETS = 25


@page("/usage/labels")
async def labels_page(request: WebRequest) -> View:
    reports, caller, span = request.market.label_reports, request.caller, span_of(request)
    keys, usage = await reports.keys(caller, _KEYS), None
    usual = "user" if "user" in keys else next(iter(keys), None)
    if key := request.query_params.get("key") or usual:
        query, days = request.query_params, last_days(request, int(span))
        top = None if "all" in query else _VALUES
        usage = await reports.usage(caller, days, key, cursor=query.get("cursor"), top=top)
    return await render_page(
        request, "account/labels.html", keys=keys, usage=usage, span=span, spans=SPANS
    )


@page("/usage/budgets")
async def budgets_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    return await render_page(
        request,
        "account/budgets.html",
        budgets=await market.label_budgets.page(caller, request.page_of(_BUDGETS), None, None),
        keys=await market.label_reports.keys(caller, _KEYS),
    )


@action("/usage/budgets")
async def set_budget(request: WebRequest) -> View:
    asked = request.posted.read(LabelBudgetRequest, "key", "value", "amount", "period")
    await request.market.label_budgets.put(request.caller, asked)
    return redirect_back(request, "The budget is set.")


@action("/usage/budgets/{id:str}/delete")
async def delete_budget(request: WebRequest, id: str) -> View:
    await request.market.label_budgets.delete(request.caller, id)
    return redirect_back(request, "The budget is deleted.")


ROUTES = (labels_page, budgets_page, set_budget, delete_budget)
