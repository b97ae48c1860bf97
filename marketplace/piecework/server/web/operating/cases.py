"""Contested tasks, and steps whose effects could not be undone."""

from typing import get_args

from piecework.server.billing.statements.queries import one_of
from piecework.server.web.amounts import format_amount
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.refunds import Contest, ContestStatus, RefundRequest, Rejection

_CONTESTS = 20
_UNDOS = 50


@page("/operate/cases", "operator")
async def contests_page(request: WebRequest) -> View:
    status = one_of("status", request.query_params.get("status") or "open", get_args(ContestStatus))
    found = await request.market.contests.page(
        request.caller, request.page_of(_CONTESTS), status=status
    )
    left = {each.id: await _left(request, each) for each in found.items if each.status == "open"}
    return await render_page(
        request, "operating/contests.html", contests=found, shown=status, left=left
    )


async def _left(request: WebRequest, contest: Contest) -> int:
    """What accepting can still refund. The task may have been refunded since it was disputed."""
    receipt = await request.market.reports.receipt(request.caller, contest.task_id)
    return receipt.total - receipt.refunded


@action("/operate/cases/{id:str}/uphold", "operator")
async def uphold_contest(request: WebRequest, id: str) -> View:
    verdict = request.posted.read(RefundRequest, "reason", "amount")
    contest = await request.market.contests.decide(request.caller, id, verdict)
    refunded = format_amount(contest.refunded or 0, request.market.settings.currency)
    return redirect_back(
        request, f"The dispute is accepted, and {contest.account} has {refunded} back."
    )


@action("/operate/cases/{id:str}/reject", "operator")
async def reject_contest(request: WebRequest, id: str) -> View:
    verdict = request.posted.read(Rejection, "reason")
    contest = await request.market.contests.decide(request.caller, id, verdict)
    return redirect_back(
        request, f"The dispute is rejected. {contest.account} can read your reason."
    )


@page("/operate/cases/undos", "operator")
async def undos_page(request: WebRequest) -> View:
    found = await request.market.failed_undos.page(request.caller, request.page_of(_UNDOS))
    return await render_page(request, "operating/undos.html", undos=found)


@action("/operate/cases/undos/{id:str}/resolve", "operator")
async def resolve_undo(request: WebRequest, id: str) -> View:
    await request.market.failed_undos.resolve(request.caller, id)
    return redirect_back(request, "It is marked as resolved.")


ROUTES = (contests_page, uphold_contest, reject_contest, undos_page, resolve_undo)
