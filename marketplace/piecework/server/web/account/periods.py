"""The days that a page looks back over."""

from datetime import date, timedelta

from piecework.server.billing.book_queries import When
from piecework.server.web.visits import Visit
from piecework_metering.statements.periods import day_at


def today(visit: Visit) -> date:
    return day_at(visit.market.clock.now(), visit.caller.time_zone)


def last_days(visit: Visit, days: int) -> When:
    """Today is one of them."""
    last = today(visit)
    return When(first=str(last - timedelta(days=days - 1)), last=str(last))
