"""Books payouts and their returns in the ledger, in the caller's transaction.

A return is money that was paid out and came back. It is payable again at once.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.payouts import earnings, records
from piecework_metering.payouts.earnings import ClaimedEarnings
from piecework_metering.payouts.records import PayoutRecord
from piecework_metering.payouts.sending import RETRY_PAUSE
from piecework_metering.payouts.tables import payout_items, payout_returns, payouts
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, IdempotencyConflict, InsufficientFunds, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.payouts import ManualPayout, Obstacle, PayoutReturn

#: Says how much of what a seller earned up to a time must not be paid. It is asked under the
#: seller's lock, and after the earnings were claimed, so it misses none of them.
Withheld = Callable[[AsyncConnection, str, datetime, datetime], Awaitable[int]]


class PayoutTerms(Struct, frozen=True, kw_only=True):
    wait_days: int
    minimum: int
    #: The least that can be sent, in micro-units: 10,000 for a cent.
    minor_unit: int

    def until(self, now: datetime) -> datetime:
        """The cut-off: income earned after it is still in its waiting period."""
        return now - timedelta(days=self.wait_days)

    def sendable(self, payable: int, at_most: int | None = None) -> int:
        if at_most is not None:
            payable = min(payable, at_most)
        return min(max(0, payable) // self.minor_unit, limits.TRANSFER_COINS) * self.minor_unit

    def is_enough(self, amount: int) -> bool:
        return amount > 0 and amount >= self.minimum


class _Draft(Struct, frozen=True):
    id: str
    owner_id: str
    until: datetime
    now: datetime
    claim: ClaimedEarnings


async def open_payout(
    connection: AsyncConnection,
    owner_id: str,
    destination: str,
    terms: PayoutTerms,
    now: datetime,
    period: str | None = None,
    withheld: Withheld | None = None,
    at_most: int | None = None,
) -> PayoutRecord | Obstacle:
    """Books a pending payout of what is payable. After the commit, the caller sends it.

    `withheld`, and anything above `at_most`, is not sent and is carried over.
    """
    await records.lock(connection, owner_id)
    own = payouts.c.owner_id == owner_id
    if period and await records.find(connection, own, payouts.c.period == period):
        return "already_paid"
    if await records.find(connection, own, payouts.c.status == "pending"):
        return "under_way"
    async with connection.begin_nested() as attempt:
        draft = await _draft(connection, owner_id, terms, now)
        payable = await _payable(connection, draft, withheld)
        if not terms.is_enough(amount := terms.sendable(payable, at_most)):
            await attempt.rollback()
            return "below_minimum"
    sending = {"destination": destination, "period": period, "next_try_at": now + RETRY_PAUSE}
    return await _store(connection, draft, amount, status="pending", **sending)


async def record_manual_payout(
    connection: AsyncConnection,
    owner_id: str,
    payment: ManualPayout,
    request_key: str,
    terms: PayoutTerms,
    now: datetime,
    withheld: Withheld | None = None,
) -> tuple[PayoutRecord, bool]:
    """Books a payment made outside the marketplace. Also returns False for a repeated request."""
    await records.lock(connection, f"request {request_key}")
    await records.lock(connection, owner_id)
    if earlier := await _recorded_before(connection, owner_id, payment, request_key):
        return earlier, False
    async with connection.begin_nested():
        draft = await _draft(connection, owner_id, terms, now)
        payable = await _payable(connection, draft, withheld)
        if payment.amount > payable and not payment.advance:
            raise InsufficientFunds(
                f"Only {Money(max(0, payable))} is payable, which leaves out income that is still "
                f"in its waiting period, contested or frozen. If {payment.amount} was really paid, "
                "record it as an advance, which later earnings repay."
            )
    paid = {"reference": payment.reference, "request_key": request_key}
    return await _store(connection, draft, payment.amount, status="paid", **paid), True


async def record_stray(
    connection: AsyncConnection,
    original: PayoutRecord,
    transfer_id: str,
    terms: PayoutTerms,
    now: datetime,
) -> PayoutRecord:
    """Book a transfer that Stripe made for a payout which had already ended without it."""
    draft = await _draft(connection, original.owner_id, terms, now)
    paid = {"reference": transfer_id, "destination": original.destination, "next_reversal_at": now}
    return await _store(connection, draft, original.amount, status="paid", **paid)


async def record_manual_return(
    connection: AsyncConnection, payout_id: str, asked: PayoutReturn, return_id: str, now: datetime
) -> tuple[PayoutRecord, bool]:
    """Books the return of a manual payout. Also returns whether `return_id` is new."""
    await records.lock(connection, f"return {return_id}")
    record = await records.locked(connection, payout_id)
    if record.destination:
        raise Conflict("This payout is Stripe's. Reverse its transfer there, and the books follow.")
    if await _is_return_recorded(connection, payout_id, asked, return_id):
        return record, False
    left = record.amount - record.returned
    if not 0 < (amount := asked.amount or left) <= left:
        raise Conflict(f"Only {Money(left)} of this payout has not come back yet.")
    return await _book_return(connection, record, return_id, amount, asked.reason, now), True


async def follow_reversals(
    connection: AsyncConnection, record: PayoutRecord, reversed_total: int, now: datetime
) -> PayoutRecord:
    """Books up to the total that Stripe has reversed, so a stale or repeated event does nothing.

    The caller holds the seller's lock.
    """
    if (amount := reversed_total - record.returned) <= 0:
        return record
    return_id = f"{record.id}_{reversed_total}"
    return await _book_return(connection, record, return_id, amount, "Reversed at Stripe", now)


async def _recorded_before(
    connection: AsyncConnection, owner_id: str, payment: ManualPayout, request_key: str
) -> PayoutRecord | None:
    if same := await records.find(connection, payouts.c.request_key == request_key):
        asked = (owner_id, payment.amount, payment.reference)
        if (same.owner_id, same.amount, same.reference) != asked:
            raise IdempotencyConflict("This Idempotency-Key was used for a different payout.")
        return same
    own = payouts.c.owner_id == owner_id
    if other := await records.find(connection, own, payouts.c.reference == payment.reference):
        raise Conflict(
            f"{other.id} already has the reference {quoted(payment.reference)}. "
            "If this is another payment, give it another."
        )
    return None


async def _draft(
    connection: AsyncConnection, owner_id: str, terms: PayoutTerms, now: datetime
) -> _Draft:
    payout_id, until = new_id("payout", now), terms.until(now)
    claim = await earnings.claim(connection, payout_id, owner_id, until)
    return _Draft(payout_id, owner_id, until, now, claim)


async def _payable(connection: AsyncConnection, draft: _Draft, withheld: Withheld | None) -> int:
    kept = await withheld(connection, draft.owner_id, draft.until, draft.now) if withheld else 0
    return draft.claim.payable - kept


async def _store(
    connection: AsyncConnection, draft: _Draft, amount: int, **columns: object
) -> PayoutRecord:
    await _add_carries(connection, draft, amount)
    row = insert(payouts).values(
        id=draft.id,
        owner_id=draft.owner_id,
        amount=int(amount),
        carried_in=draft.claim.carried_in,
        earned=draft.claim.earned,
        earned_until=draft.until,
        created_at=draft.now,
        **columns,
    )
    record = records.of_row((await connection.execute(row.returning(payouts))).one())
    source = ledger.earnings(draft.owner_id)
    entry = ledger.LedgerEntry("payout", draft.id, source, ledger.PAID_OUT, amount)
    await ledger.post(connection, [entry], draft.now)
    return record


async def _add_carries(connection: AsyncConnection, draft: _Draft, amount: int) -> None:
    claim = draft.claim
    shared = {"payout_id": draft.id, "reference": draft.id, "posted_at": draft.now}
    carries = [
        {"position": 0, "kind": "carried_in", "amount": claim.carried_in},
        {"position": claim.items + 1, "kind": "carried_over", "amount": amount - claim.payable},
    ]
    await connection.execute(insert(payout_items), [shared | carry for carry in carries])


async def _is_return_recorded(
    connection: AsyncConnection, payout_id: str, asked: PayoutReturn, return_id: str
) -> bool:
    found = await connection.execute(select(payout_returns).where(payout_returns.c.id == return_id))
    if not (row := found.first()):
        return False
    same = (payout_id, asked.reason, asked.amount or row.amount)
    if (row.payout_id, row.reason, row.amount) != same:
        raise IdempotencyConflict("This Idempotency-Key was used for a different return.")
    return True


async def _book_return(
    connection: AsyncConnection,
    record: PayoutRecord,
    return_id: str,
    amount: int,
    reason: str,
    now: datetime,
) -> PayoutRecord:
    row = {"id": return_id, "payout_id": record.id, "owner_id": record.owner_id, "reason": reason}
    await connection.execute(
        insert(payout_returns).values(**row, amount=int(amount), returned_at=now)
    )
    target = ledger.earnings(record.owner_id)
    entry = ledger.LedgerEntry("payout_returned", return_id, ledger.PAID_OUT, target, amount)
    await ledger.post(connection, [entry], now)
    return await records.change(connection, record.id, returned=record.returned + amount)
