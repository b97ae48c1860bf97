"""Checkers' fees. The seller whose result was checked pays them, out of that customer's payments.

A verdict costs the same whichever way it goes. One that refused a result waits until the same
customer pays that listing for a result, so orders that cannot be met take no money from anyone.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Update, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.tables import checker_fees

_PAID_AT_ONCE = 500
#: A result may pass and then not be sold. Until this age, its own charge may still cover the fee.
_SURELY_UNSOLD = timedelta(hours=1)

# A second run finds the step's own fees covered already, and so covers nothing more.
_COVER = """
    WITH owed AS (
        SELECT id, amount, checked_at, step_id = $1 AND NOT was_refused AS is_own FROM checker_fees
        WHERE listing_id = $2 AND customer_id = $3 AND NOT is_covered
          AND (step_id = $1 OR was_refused OR checked_at < $5)
        ORDER BY is_own DESC, checked_at LIMIT 100 FOR UPDATE SKIP LOCKED
    ), summed AS (
        SELECT id, is_own, sum(amount) OVER (ORDER BY is_own DESC, checked_at, id) AS total
        FROM owed
    )
    UPDATE checker_fees SET is_covered = true FROM summed
    WHERE checker_fees.id = summed.id AND (is_own OR total <= $4::bigint)
      AND EXISTS (SELECT FROM owed WHERE is_own)
"""


class CheckerFee(Struct, frozen=True, kw_only=True):
    """What one verdict costs."""

    id: str
    step_id: str
    listing_id: str
    customer_id: str
    payer_id: str
    payee_id: str
    amount: int
    checked_at: datetime


async def note(
    connection: AsyncConnection, fees: Sequence[CheckerFee], *, was_refused: bool
) -> None:
    """Records the fees of one result's verdicts. The same verdict again changes nothing."""
    rows = [asdict(fee) | {"was_refused": was_refused} for fee in fees]
    await connection.execute(insert(checker_fees).on_conflict_do_nothing(), rows)


def covering(
    step_id: str, listing_id: str, customer_id: str, sellers_share: int, now: datetime
) -> tuple[str, tuple[object, ...]]:
    """The statement to commit with a checked step's charge.

    It covers the step's own verdicts, and as many earlier ones as the seller's share allows.
    """
    return _COVER, (step_id, listing_id, customer_id, sellers_share, now - _SURELY_UNSOLD)


async def uncovered_refusals(
    connection: AsyncConnection, listing_id: str, customer_id: str, since: datetime
) -> int:
    fee = checker_fees.c
    count = select(func.count()).where(fee.listing_id == listing_id, fee.customer_id == customer_id)
    count = count.where(~fee.is_covered, fee.was_refused, fee.checked_at > since)
    return (await connection.execute(count)).scalar_one()


async def pay_covered(connection: AsyncConnection, now: datetime) -> bool:
    """Pays some of the covered fees, in the caller's transaction. Returns whether more may wait."""
    if rows := (await connection.execute(_mark_paid(), {"paid_at": now})).all():
        await ledger.post(connection, [entry for row in rows for entry in _entries(*row)], now)
    return len(rows) == _PAID_AT_ONCE


@cache
def _mark_paid() -> Update:
    fee = checker_fees.c
    due = select(fee.id).where(fee.is_covered, fee.paid_at.is_(None))
    due = due.limit(_PAID_AT_ONCE).with_for_update(skip_locked=True)
    paid = update(checker_fees).where(fee.id.in_(due))
    return paid.returning(fee.id, fee.payer_id, fee.payee_id, fee.amount)


def _entries(id: str, payer_id: str, payee_id: str, amount: int) -> list[ledger.LedgerEntry]:
    """A payout claims an entry for one seller, so each of the two sellers has their own."""
    return [
        ledger.LedgerEntry("checker_cost", id, ledger.earnings(payer_id), ledger.REVENUE, amount),
        ledger.LedgerEntry("checker_fee", id, ledger.REVENUE, ledger.earnings(payee_id), amount),
    ]
