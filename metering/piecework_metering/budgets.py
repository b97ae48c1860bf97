"""Budgets: what a key or a label may spend in a day, a month or in total.

Holds enforce them in SQL. A row of `budgets` counts for one period of one budget.
"""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Row, func, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.statements.periods import Month, day_at, start_of
from piecework_metering.tables import BUDGET_ALERT_DUE, budgets, kept_periods
from piecework_schemas.accounts import Budget, BudgetPeriod, BudgetStanding
from piecework_schemas.money import Money
from piecework_schemas.webhooks import EventType

_ALERTS_AT_ONCE = 100
_INSTANT = timedelta(microseconds=1)
#: Time zones are up to 26 hours apart, so the next month ends more than 26 days later in each.
_SHORTEST_TRANSITION = {"day": timedelta(days=1), "month": timedelta(days=26)}


class BudgetCap(Struct, frozen=True):
    """One period of a key's budget: a row of `budgets`, as `place_holds` takes it."""

    id: str
    owner_id: str
    key_id: str
    amount: int
    resets_at: datetime | None


class BudgetWindow(Struct, frozen=True):
    """A day or a month of a budget. No two periods of one key have the same label."""

    label: str
    ends_at: datetime


def cap_at(
    now: datetime,
    time_zone: str,
    budget: Budget,
    *,
    owner_id: str,
    key_id: str,
    kept: BudgetWindow | None = None,
) -> BudgetCap:
    """`kept` is the period that the key was in when its account last changed its time zone."""
    if budget.period == "total":
        return BudgetCap(f"{key_id}/total", owner_id, key_id, int(budget.amount), None)
    period = period_at(now, time_zone, budget.period, kept)
    return BudgetCap(
        f"{key_id}/{period.label}", owner_id, key_id, int(budget.amount), period.ends_at
    )


def period_at(
    now: datetime, time_zone: str, kind: BudgetPeriod, kept: BudgetWindow | None
) -> BudgetWindow:
    """A kept period runs to its end. The next is a transition to the new zone's calendar.

    The transition is never shorter than a normal period. Otherwise, moving from zone to zone would
    renew a budget every hour.
    """
    if kept:
        if now < kept.ends_at:
            return kept
        if now < (ends_at := _end_of_transition(kept.ends_at, time_zone, kind)):
            return BudgetWindow(f"from {kept.ends_at.astimezone(UTC):%Y-%m-%dT%H:%M}", ends_at)
    return _calendar_period(now, time_zone, kind)


def _end_of_transition(starts_at: datetime, time_zone: str, kind: BudgetPeriod) -> datetime:
    is_aligned = _calendar_period(starts_at - _INSTANT, time_zone, kind).ends_at == starts_at
    inside = starts_at if is_aligned else starts_at + _SHORTEST_TRANSITION[kind] - _INSTANT
    return _calendar_period(inside, time_zone, kind).ends_at


def _calendar_period(now: datetime, time_zone: str, kind: BudgetPeriod) -> BudgetWindow:
    if kind == "month":
        month = Month.at(now, time_zone)
        return BudgetWindow(str(month), month.end(time_zone))
    today = day_at(now, time_zone)
    return BudgetWindow(today.isoformat(), start_of(today + timedelta(days=1), time_zone))


async def keep_periods(connection: AsyncConnection, periods: Mapping[str, BudgetWindow]) -> None:
    """Fix the present period of each of these keys, before their account's time zone changes."""
    if periods:
        row = insert(kept_periods)
        row = row.on_conflict_do_update(index_elements=["key_id"], set_=dict(row.excluded))
        rows = [{"key_id": key_id, **asdict(period)} for key_id, period in periods.items()]
        await connection.execute(row, rows)


async def used(
    connection: AsyncConnection, caps: Collection[BudgetCap]
) -> dict[str, tuple[int, int]]:
    """The spent and held amounts by budget id. A budget that has not been used is absent."""
    rows = await connection.execute(select(budgets).where(budgets.c.id.in_(c.id for c in caps)))
    return {row.id: (row.spent, row.held) for row in rows}


def standing(cap: BudgetCap, period: BudgetPeriod, spent: int = 0, held: int = 0) -> BudgetStanding:
    left = Money(max(0, cap.amount - spent - held))
    return BudgetStanding(Money(cap.amount), period, Money(spent), Money(held), left, cap.resets_at)


async def lower(connection: AsyncConnection, cap: BudgetCap) -> None:
    """The next hold applies a new amount. This stops running tasks from raising theirs past it."""
    await ledger.lock_wallet(connection, cap.owner_id)
    amount = func.greatest(cap.amount, budgets.c.spent + budgets.c.held)
    higher = budgets.c.id == cap.id, budgets.c.amount > cap.amount
    await connection.execute(update(budgets).where(*higher).values(amount=amount))


def resets_at(period: BudgetPeriod, now: datetime, time_zone: str) -> datetime | None:
    """When the present period of a label's budget ends."""
    return None if period == "total" else _calendar_period(now, time_zone, period).ends_at


async def note_refusal(connection: AsyncConnection, budget_id: str) -> Row[*tuple[Any, ...]]:
    """Returns the budget that refused a task."""
    this = budgets.c.id == budget_id
    await connection.execute(
        update(budgets).where(this, ~budgets.c.has_refused).values(has_refused=True)
    )
    return (await connection.execute(select(budgets).where(this))).one()


async def with_alerts_due(connection: AsyncConnection) -> list[str]:
    """The ids of some budgets that have run low or refused a task, and have had no alert yet."""
    query = select(budgets.c.id).where(text(BUDGET_ALERT_DUE)).limit(_ALERTS_AT_ONCE)
    return list(await connection.scalars(query))


async def claim_alerts(
    connection: AsyncConnection, budget_id: str
) -> tuple[Row[*tuple[Any, ...]], list[EventType]]:
    """The budget and its due alerts, which count as sent once the transaction commits."""
    this = budgets.c.id == budget_id
    row = (await connection.execute(select(budgets).where(this).with_for_update())).one()
    is_low = row.spent > 0 and row.spent * 5 >= row.amount * 4
    told = update(budgets).where(this).values(told_low=is_low, told_refused=row.has_refused)
    await connection.execute(told)
    outcome: dict[EventType, bool] = {
        "budget.low": is_low and not row.told_low,
        "budget.exceeded": row.has_refused and not row.told_refused,
    }
    return row, [event for event, is_new in outcome.items() if is_new]
