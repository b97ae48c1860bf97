"""Making a payout: its items, its row and its entry, in the caller's transaction."""

from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.payouts import earnings, records
from piecework_metering.payouts.earnings import Claim
from piecework_metering.payouts.records import Record
from piecework_metering.payouts.sending import RETRY_PAUSE
from piecework_metering.payouts.tables import payout_items, payouts
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, IdempotencyConflict, InsufficientFunds, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.payouts import ManualPayout, Obstacle


class Terms(Struct, frozen=True, kw_only=True):
    wait_days: int
    minimum: int
    #: The least that can be sent, in micro-units: 10,000 for a cent.
    coin: int

    def until(self, now: datetime) -> datetime:
        """What was earned later is still waiting."""
        return now - timedelta(days=self.wait_days)

    def sendable(self, payable: int, at_most: int | None = None) -> int:
        if at_most is not None:
            payable = min(payable, at_most)
        return min(max(0, payable) // self.coin, limits.TRANSFER_COINS) * self.coin

    def is_enough(self, amount: int) -> bool:
        return amount > 0 and amount >= self.minimum


class _Draft(Struct, frozen=True):
    id: str
    owner_id: str
    until: datetime
    now: datetime
    claim: Claim


async def open_payout(
    connection: AsyncConnection,
    owner_id: str,
    destination: str,
    terms: Terms,
    now: datetime,
    period: str | None = None,
    withheld: int = 0,
    at_most: int | None = None,
) -> Record | Obstacle:
    """Set what is payable aside. Once this has committed, its first try is the caller's.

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
        if not terms.is_enough(amount := terms.sendable(draft.claim.payable - withheld, at_most)):
            await attempt.rollback()
            return "below_minimum"
    sending = {"destination": destination, "period": period, "next_try_at": now + RETRY_PAUSE}
    return await _store(connection, draft, amount, status="pending", **sending)


async def record_manual(
    connection: AsyncConnection,
    owner_id: str,
    payment: ManualPayout,
    request_key: str,
    terms: Terms,
    now: datetime,
) -> tuple[Record, bool]:
    """Book what was paid outside. Also says whether it is new, rather than a request repeated."""
    await records.lock(connection, f"request {request_key}")
    await records.lock(connection, owner_id)
    if earlier := await _recorded_before(connection, owner_id, payment, request_key):
        return earlier, False
    async with connection.begin_nested():
        draft = await _draft(connection, owner_id, terms, now)
        if payment.amount > draft.claim.payable and not payment.advance:
            raise InsufficientFunds(
                f"Only {Money(max(0, draft.claim.payable))} is payable, which leaves out income "
                f"that is still in its waiting period. If {payment.amount} was really paid, "
                "record it as an advance, which later earnings repay."
            )
    paid = {"reference": payment.reference, "request_key": request_key}
    return await _store(connection, draft, payment.amount, status="paid", **paid), True


async def record_stray(
    connection: AsyncConnection, meant: Record, transfer_id: str, terms: Terms, now: datetime
) -> Record:
    """Book a transfer that Stripe made for a payout which had already ended without it."""
    draft = await _draft(connection, meant.owner_id, terms, now)
    paid = {"reference": transfer_id, "destination": meant.destination, "next_reversal_at": now}
    return await _store(connection, draft, meant.amount, status="paid", **paid)


async def _recorded_before(
    connection: AsyncConnection, owner_id: str, payment: ManualPayout, request_key: str
) -> Record | None:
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


async def _draft(connection: AsyncConnection, owner_id: str, terms: Terms, now: datetime) -> _Draft:
    payout_id, until = new_id("payout", now), terms.until(now)
    claim = await earnings.claim(connection, payout_id, owner_id, until)
    return _Draft(payout_id, owner_id, until, now, claim)


async def _store(
    connection: AsyncConnection, draft: _Draft, amount: int, **columns: object
) -> Record:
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
    entry = ledger.Entry("payout", draft.id, source, ledger.PAID_OUT, amount)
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
