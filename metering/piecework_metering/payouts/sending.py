"""The retry rules of pending payouts, and the periods of the payout schedule.

Each request for a transfer is counted in a commit before it is sent, and is in doubt until Stripe
confirms that it did nothing. Two rules then keep a payout from being paid twice:

- While a request is in doubt, another is sent only if Stripe still has their idempotency key.
- The money returns to earnings only if none is in doubt, or a day after the last could be sent.
"""

from datetime import UTC, datetime, timedelta

from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.payouts import records
from piecework_metering.payouts.records import PayoutRecord
from piecework_metering.payouts.tables import payout_items, payout_periods, payouts
from piecework_schemas import limits

RETRY_PAUSE = timedelta(minutes=5)
#: Half of the 24 hours for which Stripe keeps an idempotency key.
RESEND_WINDOW = timedelta(hours=12)
GIVE_UP_AFTER = RESEND_WINDOW + timedelta(hours=24)
_REVERSAL_PAUSE = timedelta(hours=1)
_WATCHED_FOR = timedelta(days=180)
#: A run that did not finish is resumed after this long.
RESUME_AFTER = timedelta(hours=1)
_PERIOD_FORMATS = {"daily": "%Y-%m-%d", "weekly": "%G-W%V", "monthly": "%Y-%m"}


async def claim_due(connection: AsyncConnection, now: datetime) -> PayoutRecord | None:
    """Claims a payout that is due for a try. Other processes skip it for a while.

    The claim only saves requests to Stripe. Nothing is paid twice if two processes try at once.
    """
    due = select(payouts.c.id).where(payouts.c.next_try_at <= now).order_by(payouts.c.next_try_at)
    taken = await connection.scalar(due.limit(1).with_for_update(skip_locked=True))
    return await records.change(connection, taken, next_try_at=now + RETRY_PAUSE) if taken else None


async def begin_request(connection: AsyncConnection, payout_id: str, now: datetime) -> bool:
    """Counts a request as in doubt. If this returns True, send it after the commit."""
    record = await records.locked(connection, payout_id)
    since = record.doubted_since or now
    if record.status != "pending" or now >= since + RESEND_WINDOW:
        return False
    unanswered = record.unanswered + 1
    await records.change(connection, payout_id, unanswered=unanswered, doubted_since=since)
    return True


async def record_error(connection: AsyncConnection, payout_id: str, error: str) -> None:
    pending = update(payouts).where(payouts.c.id == payout_id, payouts.c.status == "pending")
    await connection.execute(pending.values(error=_short(error)))


async def record_refusal(connection: AsyncConnection, payout_id: str) -> None:
    """Records that Stripe definitely made no transfer for one request."""
    record = await records.locked(connection, payout_id)
    unanswered = record.unanswered - 1
    since = record.doubted_since if unanswered else None
    await records.change(connection, payout_id, unanswered=unanswered, doubted_since=since)


async def fail(
    connection: AsyncConnection,
    payout_id: str,
    error: str,
    now: datetime,
    *,
    absent_at: datetime | None = None,
) -> PayoutRecord | None:
    """Return a pending payout to earnings, unless Stripe may yet have paid it.

    `absent_at` is when Stripe was asked for its transfer and had none.
    """
    record = await records.locked(connection, payout_id)
    since = record.doubted_since
    is_certain = not since or (absent_at and absent_at >= since + GIVE_UP_AFTER)
    if record.status != "pending" or not is_certain:
        return None
    own_items = update(payout_items).where(payout_items.c.payout_id == payout_id)
    await connection.execute(own_items.values(is_released=True))
    target = ledger.earnings(record.owner_id)
    entry = ledger.LedgerEntry("payout_returned", payout_id, ledger.PAID_OUT, target, record.amount)
    await ledger.post(connection, [entry], now)
    ended = {"status": "failed", "error": _short(error), "next_try_at": None}
    return await records.change(connection, payout_id, **ended)


async def given_up(connection: AsyncConnection, owner_id: str, now: datetime) -> list[PayoutRecord]:
    """The recent payouts that failed while still in doubt, whose transfers may yet appear."""
    found = select(payouts).where(
        payouts.c.owner_id == owner_id,
        payouts.c.status == "failed",
        payouts.c.doubted_since > now - _WATCHED_FOR,
    )
    return [records.of_row(row) for row in await connection.execute(found)]


async def stop_resending(connection: AsyncConnection, now: datetime) -> None:
    """After a restore, a pending payout may have been given up and replaced since.

    So it is only looked for from here on, and returns to earnings if Stripe has no transfer.
    """
    pending = update(payouts).where(payouts.c.status == "pending")
    since = func.least(payouts.c.doubted_since, now - RESEND_WINDOW)
    await connection.execute(
        pending.values(doubted_since=since, unanswered=payouts.c.unanswered + 1)
    )


async def claim_reversal(connection: AsyncConnection, now: datetime) -> PayoutRecord | None:
    """Claims a payout whose transfer came late, and may have paid the same earnings twice."""
    due = select(payouts.c.id).where(payouts.c.next_reversal_at <= now).limit(1)
    taken = await connection.scalar(due.with_for_update(skip_locked=True))
    later = now + _REVERSAL_PAUSE
    return await records.change(connection, taken, next_reversal_at=later) if taken else None


async def overpaid(connection: AsyncConnection, payout_id: str, minor_unit: int) -> int:
    """How much of a late payout its seller has not earned, rounded up to a whole minor unit.

    A replacement that is still pending may yet fail, so nothing is reversed until it has ended.
    """
    record = await records.locked(connection, payout_id)
    debt = -await ledger.tally(connection, ledger.earnings(record.owner_id))
    amount = min(record.amount - record.returned, -(-debt // minor_unit) * minor_unit)
    if amount <= 0:
        await records.change(connection, payout_id, next_reversal_at=None, error=None)
    own = payouts.c.owner_id == record.owner_id
    is_open = await records.find(connection, own, payouts.c.status == "pending")
    return 0 if is_open else max(0, amount)


async def record_reversal_error(connection: AsyncConnection, payout_id: str, error: str) -> None:
    problem = f"It paid earnings a second time, and could not be reversed yet. {error}"
    await records.change(connection, payout_id, error=_short(problem))


async def total_under_way(connection: AsyncConnection) -> int:
    total = select(func.sum(payouts.c.amount)).where(payouts.c.next_try_at.is_not(None))
    return int(await connection.scalar(total) or 0)


def period_at(schedule: str, now: datetime) -> str:
    return now.astimezone(UTC).strftime(_PERIOD_FORMATS[schedule])


async def claim_period(connection: AsyncConnection, period: str, now: datetime) -> bool:
    """Claims the period's run. Returns False if another process has it, or it is finished."""
    later = {"next_try_at": now + RESUME_AFTER}
    row = insert(payout_periods).values(name=period, **later)
    is_due = payout_periods.c.next_try_at <= now
    taken = row.on_conflict_do_update(index_elements=["name"], set_=later, where=is_due)
    return bool((await connection.execute(taken)).rowcount)


async def finish_period(connection: AsyncConnection, period: str) -> None:
    done = update(payout_periods).where(payout_periods.c.name == period)
    await connection.execute(done.values(next_try_at=None))


def _short(error: str) -> str:
    return error.replace("\x00", "")[: limits.MESSAGE_CHARS]
