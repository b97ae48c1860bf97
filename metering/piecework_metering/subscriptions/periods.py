"""Billing periods: paying for a month, and prorated refunds of it.

The caller has locked the payer's wallet. Each function stores the event and returns its ledger
entries, so that one commit posts them together.
"""

from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from sqlalchemy import Row, func, insert, select, text
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import tables, waivers
from piecework_metering.ledger import REVENUE, LedgerEntry, earnings, wallet
from piecework_metering.rating import cut_given_back, platform_cut
from piecework_metering.refunds import Sales
from piecework_metering.subscriptions.tables import absences, period_refunds, periods
from piecework_schemas.prices import Price

AnyRow = Row[*tuple[Any, ...]]

_DAY = timedelta(days=1)
#: A day is refunded once the listing has been down this long in it, so a restart costs nothing.
_DOWNTIME_SECONDS = 3_600
_OWED = text("""
    SELECT * FROM (
        SELECT periods.*, least(periods.price, greatest(
            div(periods.price * extract(epoch FROM periods.ends_at - :since),
                extract(epoch FROM periods.ends_at - periods.starts_at)),
            div(periods.price::numeric * (
                SELECT count(*) FROM charges WHERE payer_number = number_of(periods.payer_id)
                  AND charged_at BETWEEN :since AND :until AND waiver_id = periods.id
            ), included_calls)
        ))::bigint AS due, coalesce((
            SELECT sum(amount) FROM period_refunds WHERE period_id = periods.id
        ), 0)::bigint AS refunded
        FROM subscriptions JOIN periods ON subscription_id = subscriptions.id
        JOIN plans ON plans.id = periods.plan_id JOIN waivers ON waivers.id = periods.id
        WHERE subscriptions.listing_id = :listing_id AND subscriptions.created_at <= :until
          AND waivers.ends_at > :since AND periods.starts_at <= :until
    ) AS months, LATERAL (SELECT due - refunded AS amount) AS rest
    WHERE amount > 0 ORDER BY id LIMIT :limit
""")


class PeriodTerms(Struct, frozen=True):
    """The terms of a whole period, fixed when it is paid for."""

    take_basis_points: int
    #: By capability id.
    prices: dict[str, Price]


class NewPeriod(Struct, frozen=True, kw_only=True):
    id: str
    subscription_id: str
    payer_id: str
    starts_at: datetime
    ends_at: datetime


async def buy(
    connection: AsyncConnection, month: NewPeriod, plan: AnyRow, terms: PeriodTerms
) -> list[LedgerEntry]:
    cut = platform_cut(plan.price, terms.take_basis_points)
    await connection.execute(
        insert(periods).values(
            id=month.id,
            subscription_id=month.subscription_id,
            plan_id=plan.id,
            payer_id=month.payer_id,
            payee_id=plan.seller_id,
            price=plan.price,
            take_basis_points=terms.take_basis_points,
            cut=cut,
            starts_at=month.starts_at,
            ends_at=month.ends_at,
        )
    )
    waiver = waivers.Waiver(
        id=month.id, listing_id=plan.listing_id, calls=plan.included_calls, prices=terms.prices
    )
    await waivers.grant(
        connection,
        month.payer_id,
        waiver,
        cut=cut,
        starts_at=month.starts_at,
        ends_at=month.ends_at,
    )
    payer = wallet(month.payer_id)
    return [
        LedgerEntry(
            "subscription_fee", month.id, payer, earnings(plan.seller_id), plan.price - cut
        ),
        LedgerEntry("subscription_cut", month.id, payer, REVENUE, cut),
    ]


async def running(
    connection: AsyncConnection, subscription_id: str, since: datetime
) -> list[AnyRow]:
    """The periods that had not ended by `since`, each with its waiver's counts and end."""
    waiver = tables.waivers.c
    query = select(
        periods,
        waiver.calls,
        (waiver.used + waiver.reserved).label("taken"),
        waiver.ends_at.label("lasts_until"),
    ).join_from(periods, tables.waivers, waiver.id == periods.c.id)
    mine = periods.c.subscription_id == subscription_id, waiver.ends_at > since
    return list(await connection.execute(query.where(*mine).order_by(periods.c.starts_at)))


async def cut_short(
    connection: AsyncConnection, period: AnyRow, now: datetime
) -> list[LedgerEntry]:
    """End it, and refund the share of its days or of its calls that is left, whichever is less."""
    days, days_left = _days(period), (period.ends_at - max(now, period.starts_at)) // _DAY
    by_days = period.price if now <= period.starts_at else period.price * days_left // days
    await waivers.end(connection, period.payer_id, period.id, now)
    return await _refund(connection, period, "unused", min(by_days, _unused_share(period)), now)


async def owed_for(
    connection: AsyncConnection, sales: Sales, limit: int | None = None
) -> list[AnyRow]:
    """The periods that a bulk refund has yet to give an `amount` back for.

    What is `due` is the share of a period's time from `since` on, or the share of its calls that
    were used in the span, whichever is more. Its earlier refunds count towards that.
    """
    given = {"listing_id": sales.listing_id, "since": sales.since, "until": sales.until}
    return list(await connection.execute(_OWED, given | {"limit": limit}))


async def refund_owed(
    connection: AsyncConnection, period: AnyRow, refund_id: str, now: datetime
) -> list[LedgerEntry]:
    """Ends one of the periods from `owed_for`, and refunds what it is still due."""
    await waivers.end(connection, period.payer_id, period.id, now)
    wanted = period.due - await _refunded(connection, period.id)
    return await _refund(connection, period, refund_id, wanted, now)


async def has_a_day_unused(connection: AsyncConnection, period: AnyRow) -> bool:
    """Whether its unused calls are worth one more day than has been refunded already."""
    left = _unused_share(period) - await _refunded(connection, period.id)
    return bool(left >= period.price // _days(period))


def _unused_share(period: AnyRow) -> int:
    # A waiver that a process with a later clock has just ended may have no calls at all.
    return int(period.price * (period.calls - period.taken) // max(1, period.calls))


async def record_downtime(
    connection: AsyncConnection, period: AnyRow, since: datetime, now: datetime
) -> list[LedgerEntry]:
    """Records downtime from `since` to `now`, and refunds each day that reaches the threshold."""
    entries, days = [], _days(period)
    for day in range(days):
        begins = period.starts_at + day * _DAY
        ends = period.ends_at if day == days - 1 else begins + _DAY
        seconds = round((min(ends, now, period.lasts_until) - max(begins, since)).total_seconds())
        if seconds > 0 and await _reaches_downtime_limit(connection, period.id, day, seconds):
            share = period.price * (day + 1) // days - period.price * day // days
            entries += await _refund(connection, period, f"day_{day + 1}", share, now)
    return entries


def _days(period: AnyRow) -> int:
    """Rounded, because daylight saving makes a month an hour longer or shorter."""
    length: timedelta = period.ends_at - period.starts_at
    return round(length / _DAY)


async def _reaches_downtime_limit(
    connection: AsyncConnection, period_id: str, day: int, seconds: int
) -> bool:
    added = postgresql.insert(absences).values(period_id=period_id, day=day, seconds=seconds)
    added = added.on_conflict_do_update(
        index_elements=["period_id", "day"], set_={"seconds": absences.c.seconds + seconds}
    )
    total: int = (await connection.execute(added.returning(absences.c.seconds))).scalar_one()
    return total - seconds < _DOWNTIME_SECONDS <= total


async def _refunded(connection: AsyncConnection, period_id: str) -> int:
    total = select(func.sum(period_refunds.c.amount)).where(period_refunds.c.period_id == period_id)
    return int(await connection.scalar(total) or 0)


async def _refund(
    connection: AsyncConnection, period: AnyRow, what: str, wanted: int, now: datetime
) -> list[LedgerEntry]:
    before = await _refunded(connection, period.id)
    if (amount := min(wanted, period.price - before)) <= 0:
        return []
    id, cut = f"{period.id}_{what}", cut_given_back(period.price, period.cut, before, amount)
    await connection.execute(
        insert(period_refunds).values(
            id=id,
            period_id=period.id,
            left_before=period.price - before,
            amount=amount,
            cut=cut,
            refunded_at=now,
        )
    )
    payer = wallet(period.payer_id)
    return [
        LedgerEntry("subscription_refund_fee", id, earnings(period.payee_id), payer, amount - cut),
        LedgerEntry("subscription_refund_cut", id, REVENUE, payer, cut),
    ]
