"""Contested tasks, and steps whose effects could not be undone."""

from typing import get_args

from piecework.server.billing.book_queries import one_of
from piecework.server.tasks import failed_undos
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, show
from piecework.server.web.visits import Visit
from piecework.server.web.wording import amount
from piecework_schemas.refunds import ContestStatus, RefundRequest, Rejection

_CONTESTS = 20
_UNDOS = 50


@page("/operate/cases", "operator")
async def contests_page(visit: Visit) -> View:
    status = one_of("status", visit.query_params.get("status") or "open", get_args(ContestStatus))
    found = await visit.market.contests.page(visit.caller, visit.page_of(_CONTESTS), status=status)
    return await show(visit, "operating/contests.html", contests=found, shown=status)


@action("/operate/cases/{id:str}/uphold", "operator")
async def uphold_contest(visit: Visit, id: str) -> View:
    verdict = visit.posted.read(RefundRequest, "reason", "amount")
    contest = await visit.market.contests.decide(visit.caller, id, verdict)
    refunded = amount(contest.refunded, visit.market.settings.currency)
    return go_back(visit, f"The contest is upheld, and {contest.account} has {refunded} back.")


@action("/operate/cases/{id:str}/reject", "operator")
async def reject_contest(visit: Visit, id: str) -> View:
    verdict = visit.posted.read(Rejection, "reason")
    contest = await visit.market.contests.decide(visit.caller, id, verdict)
    return go_back(visit, f"The contest is rejected. {contest.account} can read your reason.")


@page("/operate/cases/undos", "operator")
async def undos_page(visit: Visit) -> View:
    async with visit.market.database.connection() as connection:
        found = await failed_undos.page(connection, visit.caller, visit.page_of(_UNDOS))
    return await show(visit, "operating/undos.html", undos=found)


@action("/operate/cases/undos/{id:str}/resolve", "operator")
async def resolve_undo(visit: Visit, id: str) -> View:
    async with visit.market.database.connection() as connection:
        await failed_undos.resolve(connection, visit.caller, id, visit.market.clock.now())
    return go_back(visit, "It is marked as resolved.")


ROUTES = (contests_page, uphold_contest, reject_contest, undos_page, resolve_undo)
