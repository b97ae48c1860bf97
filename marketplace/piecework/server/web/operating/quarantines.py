"""The operator's pages for quarantined and disputed listings, and for refunding their customers."""

from datetime import datetime
from zoneinfo import ZoneInfo

from piecework.server.db.pagination import PageRequest
from piecework.server.web.amounts import format_amount
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.quarantines import QuarantineDecision
from piecework_schemas.refunds import BulkRefundRequest

QUEUE = "/operate/cases/accuracy"
_CASE = f"{QUEUE}/{{account:str}}/{{name:str}}"
_REVIEWS, _LATEST = 25, PageRequest(None, 10)


@page(QUEUE, "operator")
async def queue_page(request: WebRequest) -> View:
    found = await request.market.reviews.queue(request.caller, request.page_of(_REVIEWS))
    return await render_page(request, "operating/reviews.html", reviews=found)


@page(_CASE, "operator")
async def review_page(request: WebRequest, account: str, name: str) -> View:
    market, caller, agent = request.market, request.caller, f"{account}/{name}"
    return await render_page(
        request,
        "operating/review.html",
        listing=market.listings.view(caller, await market.listings.readable(caller, agent)),
        quarantines=(await market.quarantines.page(caller, _LATEST, agent)).items,
        evidence=(await market.reviews.evidence(caller, agent, _LATEST)).items,
        refunds=(await market.bulk_refunds.page(caller, _LATEST, agent)).items,
    )


@action(f"{_CASE}/quarantine", "operator")
async def quarantine_listing(request: WebRequest, account: str, name: str) -> View:
    await request.market.quarantines.impose(request.caller, f"{account}/{name}", _reason(request))
    return redirect_back(request, "It is in quarantine, and its earnings are frozen.")


@action(f"{_CASE}/uphold", "operator")
async def uphold_listing_quarantine(request: WebRequest, account: str, name: str) -> View:
    quarantines, agent = request.market.quarantines, f"{account}/{name}"
    await quarantines.decide(request.caller, agent, _reason(request), release=False)
    return redirect_back(request, "It stays in quarantine.")


@action(f"{_CASE}/release", "operator")
async def release_listing(request: WebRequest, account: str, name: str) -> View:
    quarantines, agent = request.market.quarantines, f"{account}/{name}"
    await quarantines.decide(request.caller, agent, _reason(request), release=True)
    return redirect_back(request, "It is released, and its earnings are no longer frozen.")


@action(f"{_CASE}/dismiss", "operator")
async def dismiss_listing_dispute(request: WebRequest, account: str, name: str) -> View:
    await request.market.reviews.dismiss(request.caller, f"{account}/{name}", _reason(request))
    return redirect(request, QUEUE, "The dispute is dismissed.")


@action(f"{_CASE}/preview-refund", "operator")
async def preview_refund(request: WebRequest, account: str, name: str) -> View:
    asked = request.posted.read(BulkRefundRequest, "reason", since=_since(request), dry_run=True)
    shown = await request.market.bulk_refunds.refund(
        request.caller, f"{account}/{name}", asked, None
    )
    return await render_page(request, "operating/bulk_refund.html", refund=shown)


@action(f"{_CASE}/refund", "operator")
async def refund_everyone(request: WebRequest, account: str, name: str) -> View:
    market, asked = (
        request.market,
        request.posted.read(BulkRefundRequest, "reason", "since", "until"),
    )
    made = await market.bulk_refunds.refund(
        request.caller, f"{account}/{name}", asked, request.form_idempotency_key
    )
    amount = format_amount(made.refunded, market.settings.currency)
    rest = " The rest follows in the background." if made.status == "running" else ""
    return redirect_back(request, f"{amount} has been refunded.{rest}")


def _reason(request: WebRequest) -> str:
    return request.posted.read(QuarantineDecision, "reason").reason


def _since(request: WebRequest) -> str:
    """The browser sends a time with no zone, which is read in the account's."""
    try:
        typed = datetime.fromisoformat(request.posted["since"])
    except ValueError:
        raise InvalidRequest("since: Give a date and a time.") from None
    return typed.replace(tzinfo=typed.tzinfo or ZoneInfo(request.caller.time_zone)).isoformat()


ROUTES = (
    queue_page,
    review_page,
    quarantine_listing,
    uphold_listing_quarantine,
    release_listing,
    dismiss_listing_dispute,
    preview_refund,
    refund_everyone,
)
