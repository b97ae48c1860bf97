"""The audit and the reconciliation. Each reads everything, so each runs only on a click."""

from piecework.server.billing.reconciliation import USUAL_DAYS
from piecework.server.tasks.books import audit_books
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_schemas.accounts import Audit
from piecework_schemas.topups import Reconciliation


@page("/operate/books", "operator")
async def books_page(visit: Visit) -> View:
    return await _books(visit)


@action("/operate/books/audit", "operator")
async def run_audit(visit: Visit) -> View:
    async with visit.market.admission.heavy_jobs.turn("audit"):
        audit = await audit_books(visit.market.database)
    return await _books(visit, audit=audit)


@action("/operate/books/reconciliation", "operator")
async def reconcile(visit: Visit) -> View:
    days = visit.posted.whole_number("days") or 0
    outcome = await visit.market.topups.reconciler.reconcile(visit.caller, days)
    return await _books(visit, reconciliation=outcome, days=days)


async def _books(
    visit: Visit,
    *,
    audit: Audit | None = None,
    reconciliation: Reconciliation | None = None,
    days: int = USUAL_DAYS,
) -> View:
    return await show(
        visit,
        "operating/books.html",
        audit=audit,
        reconciliation=reconciliation,
        days=days,
        has_stripe=bool(visit.market.stripe.link),
        now=visit.market.clock.now(),
    )


ROUTES = (books_page, run_audit, reconcile)
