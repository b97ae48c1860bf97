"""A subscription's life cycle: its first month, changes of plan, renewals and its end.

The caller has locked the owner's wallet.
"""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from sqlalchemy import insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.subscriptions import periods
from piecework_metering.subscriptions.periods import AnyRow, NewPeriod, PeriodTerms
from piecework_metering.subscriptions.tables import plans, subscriptions
from piecework_schemas.errors import InsufficientFunds
from piecework_schemas.money import Money
from piecework_schemas.names import new_id

#: A month is paid for this long before it begins, so that no call falls between two.
RENEW_AHEAD = timedelta(minutes=5)
#: How long a renewal that fails is tried again.
_GRACE = timedelta(days=7)
#: Availability is checked every minute. A longer gap than this means the marketplace was down.
_LONGEST_BETWEEN_CHECKS = timedelta(minutes=5)

Renewal = Literal["renewed", "renewal_failed", "ended"]


async def locked(connection: AsyncConnection, owner_id: str, id: str) -> AnyRow | None:
    await ledger.lock_wallet(connection, owner_id)
    mine = subscriptions.c.id == id, subscriptions.c.owner_id == owner_id
    return (await connection.execute(select(subscriptions).where(*mine))).first()


async def begin(
    connection: AsyncConnection,
    owner_id: str,
    plan: AnyRow,
    terms: PeriodTerms,
    *,
    time_zone: str,
    now: datetime,
) -> str:
    month = _month(new_id("subscription", now), owner_id, now, now, time_zone)
    await connection.execute(
        insert(subscriptions).values(
            id=month.subscription_id,
            owner_id=owner_id,
            listing_id=plan.listing_id,
            plan_id=plan.id,
            anchor_at=now,
            time_zone=time_zone,
            created_at=now,
            **_paid_for(month),
        )
    )
    await _pay(connection, await periods.buy(connection, month, plan, terms), plan, now)
    return month.subscription_id


async def switch(
    connection: AsyncConnection,
    subscription: AnyRow,
    plan: AnyRow,
    terms: PeriodTerms,
    now: datetime,
) -> None:
    """Begin a month of this plan now, in place of whatever has been paid for."""
    entries = []
    for period in await periods.running(connection, subscription.id, now):
        entries += await periods.cut_short(connection, period, now)
    month = _month(subscription.id, subscription.owner_id, now, now, subscription.time_zone)
    entries += await periods.buy(connection, month, plan, terms)
    await _pay(connection, entries, plan, now)
    await amend(
        connection,
        subscription,
        plan_id=plan.id,
        anchor_at=now,
        is_cancelled=False,
        **_paid_for(month),
    )


async def renew(
    connection: AsyncConnection, subscription: AnyRow, terms: PeriodTerms | None, now: datetime
) -> Renewal | None:
    """Returns the outcome if it is new. `terms` is None while the listing is withdrawn."""
    if subscription.status == "ended" or now < subscription.paid_until - RENEW_AHEAD:
        return None
    plan = (await connection.execute(select(plans).where(plans.c.id == subscription.plan_id))).one()
    if subscription.is_cancelled or plan.retired_at:
        reason = "It was cancelled." if subscription.is_cancelled else "Its plan was retired."
        return await _end(connection, subscription, reason, subscription.paid_until, now)
    if terms is None:
        return await _fail(connection, subscription, "Its listing cannot be used now.", now)
    try:
        async with connection.begin_nested():
            await _buy_next(connection, subscription, plan, terms, now)
    except InsufficientFunds as error:
        return await _fail(connection, subscription, error.detail, now)
    return "renewed"


async def record_availability(
    connection: AsyncConnection, subscription: AnyRow, now: datetime, *, is_down: bool
) -> None:
    """The time between two checks that both found the listing down counts as downtime."""
    since = subscription.away_at
    if is_down and since and now - since <= _LONGEST_BETWEEN_CHECKS:
        if now <= since:
            return
        entries = []
        for period in await periods.running(connection, subscription.id, since):
            entries += await periods.record_downtime(connection, period, since, now)
        if entries:
            await ledger.post(connection, entries, now)
    await amend(connection, subscription, away_at=now if is_down else None)


async def revoke(
    connection: AsyncConnection, period: AnyRow, refund_id: str, reason: str, now: datetime
) -> tuple[int, bool]:
    """Refunds a period from `periods.owed_for`. If it is still running, its subscription ends.

    Returns the amount, and whether the subscription ended. It locks the wallet itself.
    """
    subscription = await locked(connection, period.payer_id, period.subscription_id)
    running = await periods.running(connection, period.subscription_id, now)
    entries = await periods.refund_owed(connection, period, refund_id, now)
    ends = subscription and any(each.id == period.id for each in running)
    if subscription and ends:
        for later in (each for each in running if each.id != period.id):
            entries += await periods.cut_short(connection, later, now)
        await amend(connection, subscription, status="ended", reason=f"It was refunded. {reason}")
    await ledger.post(connection, entries, now)
    return sum(entry.amount for entry in entries), bool(ends)


async def terminate(
    connection: AsyncConnection, subscription: AnyRow, reason: str, now: datetime
) -> Renewal | None:
    """Ends it now, and refunds what has not been used."""
    if subscription.status == "ended":
        return None
    entries = []
    for period in await periods.running(connection, subscription.id, now):
        entries += await periods.cut_short(connection, period, now)
    if entries:
        await ledger.post(connection, entries, now)
    return await _end(connection, subscription, reason, now, now)


async def amend(connection: AsyncConnection, subscription: AnyRow, **values: object) -> None:
    this = subscriptions.c.id == subscription.id
    await connection.execute(update(subscriptions).where(this).values(values))


async def _buy_next(
    connection: AsyncConnection,
    subscription: AnyRow,
    plan: AnyRow,
    terms: PeriodTerms,
    now: datetime,
) -> None:
    """After a failure or a long outage the cycle restarts now, so past time is not billed."""
    may_be_late_by = timedelta() if subscription.status == "past_due" else _GRACE
    anchor = now if now > subscription.paid_until + may_be_late_by else subscription.anchor_at
    moment = max(now, subscription.paid_until)
    month = _month(subscription.id, subscription.owner_id, moment, anchor, subscription.time_zone)
    await _pay(connection, await periods.buy(connection, month, plan, terms), plan, now)
    await amend(connection, subscription, anchor_at=anchor, **_paid_for(month))


async def _fail(
    connection: AsyncConnection, subscription: AnyRow, reason: str, now: datetime
) -> Renewal | None:
    if subscription.status == "past_due":
        reason = f"It could not be renewed. {reason}"
        return await _end(connection, subscription, reason, subscription.paid_until + _GRACE, now)
    await amend(connection, subscription, status="past_due", reason=reason)
    return "renewal_failed"


async def _end(
    connection: AsyncConnection, subscription: AnyRow, reason: str, at: datetime, now: datetime
) -> Renewal | None:
    if now < at:
        return None
    await amend(connection, subscription, status="ended", reason=reason)
    return "ended"


async def _pay(
    connection: AsyncConnection, entries: list[ledger.LedgerEntry], plan: AnyRow, now: datetime
) -> None:
    try:
        await ledger.post(connection, entries, now)
    except InsufficientFunds:
        raise InsufficientFunds(
            f"A month of this plan costs {Money(plan.price)}, more than is available. Add credit."
        ) from None


def _month(
    subscription_id: str, payer_id: str, moment: datetime, anchor: datetime, time_zone: str
) -> NewPeriod:
    starts_at, ends_at = month_around(moment, anchor, time_zone)
    return NewPeriod(
        id=new_id("period", starts_at),
        subscription_id=subscription_id,
        payer_id=payer_id,
        starts_at=starts_at,
        ends_at=ends_at,
    )


def _paid_for(month: NewPeriod) -> dict[str, object]:
    return {"status": "active", "reason": None, "period_id": month.id, "paid_until": month.ends_at}


def month_around(moment: datetime, anchor: datetime, time_zone: str) -> tuple[datetime, datetime]:
    """The start and the end of the month, counted from `anchor`, that has `moment` in it."""
    local = anchor.astimezone(ZoneInfo(time_zone))
    count = max(0, (moment.year - local.year) * 12 + moment.month - local.month - 2)
    while _months_after(local, count + 1) <= moment:
        count += 1
    return _months_after(local, count), _months_after(local, count + 1)


def _months_after(anchor: datetime, count: int) -> datetime:
    """On the same day at the same time, or on the last day of a month that is too short."""
    year, month = divmod(anchor.year * 12 + anchor.month - 1 + count, 12)
    day = min(anchor.day, monthrange(year, month + 1)[1])
    return anchor.replace(year=year, month=month + 1, day=day).astimezone(UTC)
