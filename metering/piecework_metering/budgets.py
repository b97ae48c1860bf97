"""What a key may spend in a day, a month or its whole life. Holds enforce it, in `ledger.sql`."""

from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct
from sqlalchemy import Row, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.tables import BUDGET_NEWS, budgets
from piecework_schemas.accounts import Budget, BudgetPeriod, BudgetStanding
from piecework_schemas.money import Money
from piecework_schemas.webhooks import EventType

_NEWS_AT_ONCE = 100


class Cap(Struct, frozen=True):
    """One period of a key's budget: a row of `budgets`, as `place_holds` takes it."""

    id: str
    owner_id: str
    key_id: str
    amount: int
    resets_at: datetime | None


def cap_at(now: datetime, time_zone: str, budget: Budget, *, owner_id: str, key_id: str) -> Cap:
    zone = ZoneInfo(time_zone)
    label, next_day = _period(budget.period, now.astimezone(zone).date())
    resets_at = datetime.combine(next_day, time(), zone).astimezone(UTC) if next_day else None
    return Cap(f"{key_id}/{label}", owner_id, key_id, int(budget.amount), resets_at)


def _period(period: BudgetPeriod, today: date) -> tuple[str, date | None]:
    if period == "day":
        return today.isoformat(), today + timedelta(days=1)
    if period == "month":
        return f"{today:%Y-%m}", (today.replace(day=1) + timedelta(days=31)).replace(day=1)
    return "total", None


async def used(connection: AsyncConnection, caps: Collection[Cap]) -> dict[str, tuple[int, int]]:
    """By id, what is spent and what is held of those that have been drawn on."""
    rows = await connection.execute(select(budgets).where(budgets.c.id.in_(c.id for c in caps)))
    return {row.id: (row.spent, row.held) for row in rows}


def standing(cap: Cap, period: BudgetPeriod, spent: int = 0, held: int = 0) -> BudgetStanding:
    left = Money(cap.amount - spent - held)
    return BudgetStanding(Money(cap.amount), period, Money(spent), Money(held), left, cap.resets_at)


async def note_refusal(connection: AsyncConnection, cap: Cap) -> None:
    first = budgets.c.id == cap.id, ~budgets.c.has_refused
    await connection.execute(update(budgets).where(*first).values(has_refused=True))


async def with_news(connection: AsyncConnection) -> list[str]:
    """The ids of some budgets that have run low or refused a task, and have not said so."""
    query = select(budgets.c.id).where(text(BUDGET_NEWS)).limit(_NEWS_AT_ONCE)
    return list(await connection.scalars(query))


async def take_news(
    connection: AsyncConnection, budget_id: str
) -> tuple[Row[*tuple[Any, ...]], list[EventType]]:
    """The budget and its untold events, which count as told once the transaction commits."""
    this = budgets.c.id == budget_id
    row = (await connection.execute(select(budgets).where(this).with_for_update())).one()
    is_low = row.spent > 0 and row.spent * 5 >= row.amount * 4
    told = update(budgets).where(this).values(told_low=is_low, told_refused=row.has_refused)
    await connection.execute(told)
    news: dict[EventType, bool] = {
        "budget.low": is_low and not row.told_low,
        "budget.exceeded": row.has_refused and not row.told_refused,
    }
    return row, [event for event, is_new in news.items() if is_new]
