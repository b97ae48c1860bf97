"""Refunds to the card that the operator asks for. The money leaves the wallet before it is sent."""

from datetime import datetime
from typing import Any

from sqlalchemy import Row, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import grants, ledger
from piecework_metering.stripe_link.amounts import require_movable, round_down
from piecework_metering.topups import records
from piecework_metering.topups.records import Record
from piecework_metering.topups.settling import entry
from piecework_metering.topups.tables import card_refunds, topups
from piecework_schemas.errors import Conflict, IdempotencyConflict, InsufficientFunds
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.topups import CardRefund

#: The unspent credit and compensation in a wallet, and its totals when they were counted.
_Gifts = tuple[int, grants.Totals]


async def _refundable(connection: AsyncConnection, record: Record, gifts: _Gifts) -> Money:
    """What is left of the top-up, as far as its wallet has paid money that is free."""
    totals = await connection.execute(records.with_totals().where(topups.c.id == record.id))
    topup = totals.one()
    (unspent, before), wallet = gifts, await grants.totals(connection, record.owner_id)
    # Whatever has been received since the gifts were counted is taken for one more.
    free = wallet.balance - max(wallet.held, unspent + wallet.received - before.received)
    most = min(topup.amount - topup.refunded - topup.disputed, free)
    return round_down(max(0, int(most)), record.currency)


async def reserve(
    connection: AsyncConnection,
    topup_id: str,
    amount: int | None,
    now: datetime,
    idempotency_key: str | None = None,
) -> CardRefund:
    """Take a refund out of the wallet, to be sent. With no amount, all that can be refunded."""
    record = await records.lock(connection, topup_id)
    if idempotency_key and (first := await _replay(connection, record, idempotency_key, amount)):
        return first
    gifts = await grants.unspent(connection, record.owner_id, "credit", "compensation")
    await ledger.lock_wallet(connection, record.owner_id)
    added = insert(card_refunds).values(
        id=new_id("cardrefund", now),
        topup_id=topup_id,
        idempotency_key=idempotency_key,
        amount=int(await _allowed(connection, record, amount, gifts)),
        status="sending",
        created_at=now,
        sent_at=now,
    )
    refund = view((await connection.execute(added.returning(card_refunds))).one())
    await ledger.post(connection, [entry(record, "topup_refund", refund.id, refund.amount)], now)
    return refund


async def give_up(connection: AsyncConnection, refund: CardRefund, now: datetime) -> None:
    """Return to the wallet a refund that Stripe has refused."""
    record, stored = await records.lock(connection, refund.topup), card_refunds.c
    unsent = update(card_refunds).where(stored.id == refund.id, stored.status == "sending")
    if (await connection.execute(unsent.values(status="failed"))).rowcount:
        returned = entry(record, "topup_refund_failed", refund.id, refund.amount)
        await ledger.post(connection, [returned], now)


async def claim_unsent(
    connection: AsyncConnection, sent_before: datetime, now: datetime
) -> CardRefund | None:
    """One refund whose outcome is still unknown, for this process to send again."""
    stored = card_refunds.c
    waiting = select(stored.id).where(stored.status == "sending", stored.sent_at < sent_before)
    oldest = waiting.order_by(stored.sent_at).limit(1).with_for_update(skip_locked=True)
    claimed = update(card_refunds).where(stored.id == oldest.scalar_subquery()).values(sent_at=now)
    row = (await connection.execute(claimed.returning(card_refunds))).first()
    return view(row) if row else None


async def read(connection: AsyncConnection, refund_id: str) -> CardRefund:
    found = await connection.execute(select(card_refunds).where(card_refunds.c.id == refund_id))
    return view(found.one())


def view(row: Row[*tuple[Any, ...]]) -> CardRefund:
    return CardRefund(
        id=row.id,
        topup=row.topup_id,
        amount=Money(row.amount),
        status=row.status,
        created_at=row.created_at,
    )


async def _replay(
    connection: AsyncConnection, record: Record, idempotency_key: str, amount: int | None
) -> CardRefund | None:
    same = select(card_refunds).filter_by(topup_id=record.id, idempotency_key=idempotency_key)
    row = (await connection.execute(same)).first()
    if row and amount not in (None, row.amount):
        raise IdempotencyConflict("This Idempotency-Key was used for a refund of another amount.")
    return view(row) if row else None


async def _allowed(
    connection: AsyncConnection, record: Record, amount: int | None, gifts: _Gifts
) -> int:
    if record.status != "paid":
        raise Conflict(f"This top-up is {record.status}. Only a paid one can be refunded.")
    if amount is not None:
        require_movable(amount, record.currency)
    most = await _refundable(connection, record, gifts)
    if not most or (amount or most) > most:
        raise InsufficientFunds(
            f"At most {most} of this top-up can be refunded. Money that is spent, held, disputed "
            "or already refunded cannot go back to a card, nor can credits or compensation."
        )
    return amount or most
