"""Routes for usage and budgets by label."""

from litestar import delete, get, put
from litestar.params import FromPath

from piecework.server.api.statements import WHEN, date_filter
from piecework.server.http.openapi import PAGED, Parameter, query, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas.budgets import LabelBudget, LabelBudgetRequest
from piecework_schemas.labels import LabelUsage
from piecework_schemas.pages import Page

_USAGE = (
    Parameter("key", "query", "A key of the tasks' `metadata`, like `user`.", required=True),
    query("value", "Only this value of it."),
    query("cursor", "The `next` of the page before."),
)
_LABEL = (
    query("key", "Only the budgets of this key."),
    query("value", "With `key`: the one budget that applies to this value, and how it stands."),
)


@get("/v1/usage/labels", reads=[*_USAGE, *WHEN])
async def get_label_usage(request: ApiRequest) -> LabelUsage:
    """What the account's tasks cost under each value of one key, net of refunds."""
    given = request.query_params
    return await request.market.label_reports.usage(
        request.caller,
        date_filter(request),
        given.get("key"),
        value=given.get("value"),
        cursor=given.get("cursor"),
    )


@put("/v1/budgets", takes=LabelBudgetRequest)
async def set_budget(request: ApiRequest) -> LabelBudget:
    """Sets the budget of one label, or the default for each value of a key."""
    asked = await request.read(LabelBudgetRequest)
    return await request.market.label_budgets.put(request.caller, asked)


@get("/v1/budgets", reads=[*_LABEL, *PAGED])
async def list_budgets(request: ApiRequest) -> Page[LabelBudget]:
    """Lists the account's budgets by label, newest first."""
    given = request.query_params
    return await request.market.label_budgets.page(
        request.caller, request.page_request(), given.get("key"), given.get("value")
    )


@delete("/v1/budgets/{id:str}")
async def delete_budget(request: ApiRequest, id: FromPath[str]) -> None:
    """Deletes a budget. Its value then has the key's default, if there is one."""
    await request.market.label_budgets.delete(request.caller, id)


ROUTES = tagged("Labels and budgets", get_label_usage, set_budget, list_budgets, delete_budget)
