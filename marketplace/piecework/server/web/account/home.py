"""The overview page: an account's notices, sales and spending, and the operator's queues."""

from datetime import timedelta
from typing import Any

from msgspec import Struct

from piecework.server.accounts.callers import Caller
from piecework.server.db.pagination import PageRequest
from piecework.server.marketplace import Marketplace
from piecework.server.web.request import WebRequest, last_days
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework.server.web.selling.summary import seller_summary
from piecework_schemas.pages import Page
from piecework_schemas.prices import PriceRise

_COUNTED = PageRequest(None, 99)
_DAYS = 30
_TASKS = PageRequest(None, 5)
#: How many keys, subscriptions and price rises are looked through for notices.
_NEWEST = PageRequest(None, 100)
_STOPPED = PageRequest(None, 3)
_RISE_IS_NEWS = timedelta(days=7)


class Queue(Struct, frozen=True):
    title: str
    path: str
    length: int
    #: Whether counting stopped before its end.
    is_longer: bool = False


async def queues_of(market: Marketplace, caller: Caller) -> list[Queue]:
    sellers = await market.accounts.page(caller, _COUNTED, waiting=True)
    undos = await market.failed_undos.page(caller, _COUNTED)
    contests = await market.contests.page(caller, _COUNTED, status="open")
    reviews = await market.reviews.queue(caller, _COUNTED)
    undecided = sum(each.needs_decision for each in reviews.items)
    fields = market.field_reviews.waiting(caller)
    status = await market.recovery.status(caller)
    unconfirmed = [status.payouts_confirmed, status.keys_confirmed].count(False)
    restore = Queue("To confirm after a restore", "/operate/recovery", unconfirmed)
    return [
        *([restore] if unconfirmed else []),
        _queue("Sellers to admit", "/operate/accounts", sellers),
        Queue("Fields to review", "/operate/fields", fields),
        _queue("Disputed tasks", "/operate/cases", contests),
        Queue(
            "Quarantines and appeals",
            "/operate/cases/accuracy",
            undecided,
            is_longer=bool(reviews.next) and undecided == len(reviews.items),
        ),
        _queue("Failed undos", "/operate/cases/undos", undos),
    ]


def _queue(title: str, path: str, found: Page[Any]) -> Queue:
    return Queue(title, path, len(found.items), is_longer=bool(found.next))


@page("/home")
async def home_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    account = await market.accounts.own(caller)
    own_keys = await market.keys.page(caller, _NEWEST)
    tasks = await market.task_list.page(caller, _TASKS, folds_turns=True)
    when = last_days(request, _DAYS)
    return await render_page(
        request,
        "account/home.html",
        account=account,
        tasks=tasks.items,
        keys=own_keys.items,
        usage=await market.reports.usage(caller, when),
        selling=await seller_summary(request, when),
        subscriptions=(await market.subscriptions.page(caller, _NEWEST)).items,
        stopped=(await market.schedules.page(caller, _STOPPED, stopped=True)).items,
        auto_topup=await market.auto_topups.last_known(caller),
        decided=await market.contests.lately_decided(caller),
        rises=await _recent_rises(request),
        setup_steps=await market.checklist.steps(caller) if caller.operator else [],
        queues=await queues_of(market, caller) if caller.operator else None,
        now=market.clock.now(),
    )


async def _recent_rises(request: WebRequest) -> list[PriceRise]:
    """The soonest first."""
    since = request.market.clock.now() - _RISE_IS_NEWS
    told = await request.market.price_rises.page(request.caller, _NEWEST)
    recent = (rise for rise in told.items if rise.effective_at > since)
    return sorted(recent, key=lambda rise: rise.effective_at)


ROUTES = (home_page,)
