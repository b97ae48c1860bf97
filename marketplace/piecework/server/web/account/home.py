"""The overview: how the account stands, and what wants its attention."""

from datetime import timedelta

from piecework.server.billing import reports
from piecework.server.market import accounts, keys
from piecework.server.store.paging import Window
from piecework.server.tasks import records
from piecework.server.web.account.periods import last_days
from piecework.server.web.operating.queues import queues_of
from piecework.server.web.routing import page
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_schemas.prices import PriceRise

_DAYS = 30
_TASKS = Window(None, 5)
#: How many keys, subscriptions and price rises are looked through for notices.
_NEWEST = Window(None, 100)
_RISE_IS_NEWS = timedelta(days=7)


@page("/home")
async def home_page(visit: Visit) -> View:
    market, caller = visit.market, visit.caller
    async with market.database.connection() as connection:
        account = await accounts.named(connection, caller.account_name)
        tasks = await records.page(connection, caller, _TASKS)
        own_keys = await keys.page(connection, caller, _NEWEST, market.clock.now())
    return await show(
        visit,
        "account/home.html",
        account=account,
        tasks=tasks.items,
        keys=own_keys.items,
        usage=await reports.usage_of(market, caller, last_days(visit, _DAYS)),
        subscriptions=(await market.subscriptions.page(caller, _NEWEST)).items,
        rises=await _recent_rises(visit),
        queues=await queues_of(market, caller) if caller.operator else None,
        now=market.clock.now(),
    )


async def _recent_rises(visit: Visit) -> list[PriceRise]:
    """The soonest first."""
    since = visit.market.clock.now() - _RISE_IS_NEWS
    told = await visit.market.price_rises.page(visit.caller, _NEWEST)
    recent = (rise for rise in told.items if rise.effective_at > since)
    return sorted(recent, key=lambda rise: rise.effective_at)


ROUTES = (home_page,)
