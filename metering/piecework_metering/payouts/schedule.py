"""The periods of the schedule, each of which has one run."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.payouts.tables import payout_periods

#: A run that was cut short is taken up again after this long.
RESUME_AFTER = timedelta(hours=1)
_NAMES = {"daily": "%Y-%m-%d", "weekly": "%G-W%V", "monthly": "%Y-%m"}


def period_at(schedule: str, now: datetime) -> str:
    return now.astimezone(UTC).strftime(_NAMES[schedule])


async def take_turn(connection: AsyncConnection, period: str, now: datetime) -> bool:
    """Whether the caller is the one to run this period."""
    later = {"next_try_at": now + RESUME_AFTER}
    row = insert(payout_periods).values(name=period, **later)
    is_due = payout_periods.c.next_try_at <= now
    taken = row.on_conflict_do_update(index_elements=["name"], set_=later, where=is_due)
    return bool((await connection.execute(taken)).rowcount)


async def finish(connection: AsyncConnection, period: str) -> None:
    done = update(payout_periods).where(payout_periods.c.name == period)
    await connection.execute(done.values(next_try_at=None))
