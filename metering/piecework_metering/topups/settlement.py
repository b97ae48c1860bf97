"""Settlement: posts a top-up's payment, refunds, disputes and fees to the ledger.

Webhooks, the payer's return and reconciliation all call `settle`. Statuses only move forward, so a
repeated or stale view of the payment changes nothing. A refund that the operator asks for leaves
the wallet before it is sent to Stripe.
"""

from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Row, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger, wallet_credit
from piecework_metering.ledger import CARDS, COSTS, LedgerEntry, wallet
from piecework_metering.stripe.amounts import require_payable_by_card, round_down
from piecework_metering.topups import records
from piecework_metering.topups.records import Payment, PaymentRefund, TopUpRecord
from piecework_metering.topups.tables import card_movements, card_refunds, topups
from piecework_schemas.errors import Conflict, IdempotencyConflict, InsufficientFunds
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.topups import CardRefund, TopUpStatus

_TOPUP_ORDER = ("open", "processing", "expired", "failed", "mismatched", "paid")
#: A refund can fail a month after it succeeded.
_REFUND_ORDER = ("sending", "pending", "succeeded", "failed")
#: The unspent credit and compensation in a wallet, and its totals when they were counted.
_Gifts = tuple[int, wallet_credit.WalletTotals]


class TopUpSettlement(Struct, frozen=True):
    #: The top-up's new status, if it has one.
    status: TopUpStatus | None
    entries: list[LedgerEntry]


async def settle(
    connection: AsyncConnection, topup_id: str, payment: Payment, now: datetime
) -> TopUpSettlement:
    """Posts what the books lack. Money that was spent and is now taken back becomes a debt."""
    record = await records.lock(connection, topup_id)
    status = await _advance(connection, record, payment, now)
    entries = [_entry(record, "topup", record.id, record.amount)] if status == "paid" else []
    if record.status_by(payment) == "paid":
        for refund in payment.refunds:
            entries += await _follow_refund(connection, record, refund, now)
        entries += await _add_movements(connection, record, payment)
    if entries:
        await ledger.post(connection, entries, now, may_overdraw=True)
    return TopUpSettlement(status, entries)


async def refund_limits(connection: AsyncConnection, paid: list[TopUpRecord]) -> dict[str, Money]:
    """The most that could be refunded of each of one account's top-ups, if it alone were."""
    if not paid:
        return {}
    gifts = await _gifts_of(connection, paid[0].owner_id)
    return {record.id: await _refundable(connection, record, gifts) for record in paid}


async def _gifts_of(connection: AsyncConnection, owner_id: str) -> _Gifts:
    return await wallet_credit.unspent(connection, owner_id, "credit", "compensation")


async def reserve_refund(
    connection: AsyncConnection,
    topup_id: str,
    amount: int | None,
    now: datetime,
    idempotency_key: str | None = None,
    *,
    is_by_owner: bool = False,
) -> CardRefund:
    """Take a refund out of the wallet, to be sent. With no amount, all that can be refunded.

    Only the operator can send out money that a seller has been paid and still owes.
    """
    record = await records.lock(connection, topup_id)
    if idempotency_key and (first := await _replay(connection, record, idempotency_key, amount)):
        return first
    kept, totals = await _gifts_of(connection, record.owner_id)
    if is_by_owner:
        kept += await wallet_credit.uncovered(connection, record.owner_id)
    await ledger.lock_wallet(connection, record.owner_id)
    added = insert(card_refunds).values(
        id=new_id("cardrefund", now),
        topup_id=topup_id,
        idempotency_key=idempotency_key,
        amount=int(await _allowed(connection, record, amount, (kept, totals))),
        status="sending",
        created_at=now,
        sent_at=now,
    )
    refund = refund_view((await connection.execute(added.returning(card_refunds))).one())
    await ledger.post(connection, [_entry(record, "topup_refund", refund.id, refund.amount)], now)
    return refund


async def refundable(connection: AsyncConnection, owner_id: str) -> dict[str, Money]:
    """How the wallet's unused card money would go back, by top-up, newest first."""
    gifts = await _gifts_of(connection, owner_id)
    free, parts = await _free(connection, owner_id, gifts), {}
    paid = records.with_totals().where(topups.c.owner_id == owner_id, topups.c.status == "paid")
    for topup in await connection.execute(paid.order_by(topups.c.id.desc())):
        left = min(topup.amount - topup.refunded - topup.disputed, free)
        if part := round_down(max(0, int(left)), topup.currency):
            parts[topup.id], free = part, free - part
    return parts


async def fail_refund(connection: AsyncConnection, refund: CardRefund, now: datetime) -> None:
    """Return to the wallet a refund that Stripe has refused."""
    record, stored = await records.lock(connection, refund.topup), card_refunds.c
    unsent = update(card_refunds).where(stored.id == refund.id, stored.status == "sending")
    if (await connection.execute(unsent.values(status="failed"))).rowcount:
        returned = _entry(record, "topup_refund_failed", refund.id, refund.amount)
        await ledger.post(connection, [returned], now)


async def claim_unsent_refund(
    connection: AsyncConnection, sent_before: datetime, now: datetime
) -> CardRefund | None:
    """One refund whose outcome is still unknown, for this process to send again."""
    stored = card_refunds.c
    waiting = select(stored.id).where(stored.status == "sending", stored.sent_at < sent_before)
    oldest = waiting.order_by(stored.sent_at).limit(1).with_for_update(skip_locked=True)
    claimed = update(card_refunds).where(stored.id == oldest.scalar_subquery()).values(sent_at=now)
    row = (await connection.execute(claimed.returning(card_refunds))).first()
    return refund_view(row) if row else None


async def read_refund(connection: AsyncConnection, refund_id: str) -> CardRefund:
    found = await connection.execute(select(card_refunds).where(card_refunds.c.id == refund_id))
    return refund_view(found.one())


def refund_view(row: Row[*tuple[Any, ...]]) -> CardRefund:
    return CardRefund(
        id=row.id,
        topup=row.topup_id,
        amount=Money(row.amount),
        status=row.status,
        created_at=row.created_at,
    )


def _entry(record: TopUpRecord, kind: str, reference: str, amount: int) -> LedgerEntry:
    own = wallet(record.owner_id)
    source, target = {
        "topup": (CARDS, own),
        "topup_refund": (own, CARDS),
        "topup_refund_failed": (CARDS, own),
        "dispute": (own, CARDS),
        "dispute_won": (CARDS, own),
        "stripe_fee": (COSTS, CARDS),
        "stripe_fee_returned": (CARDS, COSTS),
    }[kind]
    return LedgerEntry(kind, reference, source, target, amount)


async def _advance(
    connection: AsyncConnection, record: TopUpRecord, payment: Payment, now: datetime
) -> TopUpStatus | None:
    status = record.status_by(payment)
    if _TOPUP_ORDER.index(status) <= _TOPUP_ORDER.index(record.status):
        return None
    paid_at = now if status == "paid" else None
    advanced = update(topups).values(
        status=status, url=None, payment_id=payment.id, paid_at=paid_at
    )
    await connection.execute(advanced.where(topups.c.id == record.id))
    return status


async def _follow_refund(
    connection: AsyncConnection, record: TopUpRecord, refund: PaymentRefund, now: datetime
) -> list[LedgerEntry]:
    entries = []
    if not (known := await _known_refund(connection, record, refund)):
        known = await _add_refund(connection, record, refund, now)
        entries.append(_entry(record, "topup_refund", known.id, known.amount))
    if _REFUND_ORDER.index(refund.status) > _REFUND_ORDER.index(known.status):
        advanced = update(card_refunds).values(status=refund.status, stripe_id=refund.id)
        await connection.execute(advanced.where(card_refunds.c.id == known.id))
        if refund.status == "failed":
            entries.append(_entry(record, "topup_refund_failed", known.id, known.amount))
    return entries


async def _known_refund(
    connection: AsyncConnection, record: TopUpRecord, refund: PaymentRefund
) -> Row[*tuple[Any, ...]] | None:
    """The one with Stripe's id, or else the one that was sent and still waits for its answer."""
    stored = card_refunds.c
    of_topup = select(card_refunds).where(stored.topup_id == record.id)
    answered = await connection.execute(of_topup.where(stored.stripe_id == refund.id))
    waiting = of_topup.where(
        stored.id == refund.own_id, stored.status == "sending", stored.amount == int(refund.amount)
    )
    return answered.first() or (await connection.execute(waiting)).first()


async def _add_refund(
    connection: AsyncConnection, record: TopUpRecord, refund: PaymentRefund, now: datetime
) -> Row[*tuple[Any, ...]]:
    added = insert(card_refunds).values(
        id=new_id("cardrefund", now),
        topup_id=record.id,
        amount=int(refund.amount),
        status="pending",
        stripe_id=refund.id,
        created_at=now,
    )
    return (await connection.execute(added.returning(card_refunds))).one()


async def _add_movements(
    connection: AsyncConnection, record: TopUpRecord, payment: Payment
) -> list[LedgerEntry]:
    rows = [
        {"id": moved.id, "kind": moved.kind, "topup_id": record.id, "amount": int(moved.amount)}
        for moved in payment.movements
    ]
    if not rows:
        return []
    once = insert(card_movements).values(rows).on_conflict_do_nothing()
    added = await connection.execute(once.returning(card_movements))
    return [_entry(record, row.kind, row.id, row.amount) for row in added]


async def _replay(
    connection: AsyncConnection, record: TopUpRecord, idempotency_key: str, amount: int | None
) -> CardRefund | None:
    same = select(card_refunds).filter_by(topup_id=record.id, idempotency_key=idempotency_key)
    row = (await connection.execute(same)).first()
    if row and amount not in (None, row.amount):
        raise IdempotencyConflict("This Idempotency-Key was used for a refund of another amount.")
    return refund_view(row) if row else None


async def _allowed(
    connection: AsyncConnection, record: TopUpRecord, amount: int | None, gifts: _Gifts
) -> int:
    if record.status != "paid":
        raise Conflict(f"This top-up is {record.status}. Only a paid one can be refunded.")
    if amount is not None:
        require_payable_by_card(amount, record.currency)
    most = await _refundable(connection, record, gifts)
    if not most or (amount or most) > most:
        raise InsufficientFunds(
            f"At most {most} of this top-up can be refunded. Money that is spent, held, disputed "
            "or already refunded cannot go back to a card, nor can credits or compensation."
        )
    return amount or most


async def _refundable(connection: AsyncConnection, record: TopUpRecord, gifts: _Gifts) -> Money:
    """What is left of the top-up, limited to the wallet's card money that is not held."""
    totals = await connection.execute(records.with_totals().where(topups.c.id == record.id))
    topup = totals.one()
    free = await _free(connection, record.owner_id, gifts)
    most = min(topup.amount - topup.refunded - topup.disputed, free)
    return round_down(max(0, int(most)), record.currency)


async def _free(connection: AsyncConnection, owner_id: str, gifts: _Gifts) -> int:
    """The wallet's card money that is not held."""
    (unspent, before), wallet = gifts, await wallet_credit.totals(connection, owner_id)
    # Anything received since the gifts were counted is assumed to be a gift too.
    return wallet.balance - max(wallet.held, unspent + wallet.received - before.received)
