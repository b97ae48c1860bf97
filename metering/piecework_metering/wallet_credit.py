"""Credit that was given rather than paid in: the operator's grants, and compensation.

Unspent credit can be taken back, and is never refunded to a card. Spending uses up credit first,
but only credit that the wallet already had at the time. A refund undoes the spending that it
refunds, and so gives back the kind of money that was spent.
"""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import insert, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.tables import debits, forfeits
from piecework_schemas.errors import IdempotencyConflict, InsufficientFunds
from piecework_schemas.money import Money
from piecework_schemas.names import new_id

_INCOMING = "to_owner = :owner AND to_book = 'wallet'"
_OUTGOING = "from_owner = :owner AND from_book = 'wallet'"
#: Two running totals that leave out cards, and that are quick to read because they skip charges.
_TOTALS = f"""
    SELECT balance, held, received, received + paid_in - withdrawn - balance AS spent
    FROM wallets, (
        SELECT coalesce(sum(amount) FILTER (WHERE from_book <> 'cards'), 0) AS received,
               coalesce(sum(amount) FILTER (WHERE from_book = 'cards'), 0) AS paid_in
        FROM entries WHERE {_INCOMING}
    ) AS incoming, (
        SELECT coalesce(sum(amount), 0) AS withdrawn
        FROM entries WHERE {_OUTGOING} AND to_book = 'cards'
    ) AS outgoing
    WHERE owner_id = :owner
"""
#: The unspent gifts are the wallet's largest net gain since any one gift, not counting cards.
_UNSPENT = f"""
    WITH flows (at, gain, is_gift) AS (
        SELECT posted_at, amount, true FROM entries WHERE {_INCOMING} AND kind = ANY(:kinds)
        UNION ALL SELECT posted_at, -amount, false FROM entries
            WHERE {_OUTGOING} AND to_book <> 'cards'
        UNION ALL SELECT charged_at, -base - overage, false FROM charges
            WHERE payer_number = number_of(:owner)
        UNION ALL SELECT charged_at, entries.amount, false FROM entries
            JOIN refunds ON refunds.id = reference JOIN charges ON charges.id = charge_id
            WHERE {_INCOMING} AND kind IN ('refund_fee', 'refund_cut')
        UNION ALL SELECT (
                SELECT min(paid.posted_at) FROM entries AS paid
                WHERE paid.kind IN ('subscription_fee', 'subscription_cut')
                  AND paid.reference = period_id
            ), entries.amount, false
            FROM entries JOIN period_refunds ON period_refunds.id = reference
            WHERE {_INCOMING} AND kind IN ('subscription_refund_fee', 'subscription_refund_cut')
    )
    SELECT greatest(0, max(gained_since)) FROM (
        SELECT is_gift, sum(gain) OVER (ORDER BY at DESC) AS gained_since FROM flows
    ) AS summed WHERE is_gift
"""
_UNCOVERED = text(f"""
    SELECT coalesce(sum(least(refunded, owed)), 0) FROM (
        SELECT from_owner, sum(amount) AS refunded FROM entries
        WHERE {_INCOMING} AND kind = 'subscription_refund_fee' GROUP BY from_owner
    ) AS seller, LATERAL (
        SELECT -sum(amount) AS owed FROM tallies WHERE owner_id = from_owner AND book = 'earnings'
    ) AS debt
    WHERE owed > 0
""")
_COMPENSATE = text("SELECT compensate(ROW(:id, :hold, :owner, CAST(:amount AS bigint), :now))")
_ON_CLOSING = "The account was closed."


class GivenUp(NamedTuple):
    """What an account left behind when it closed."""

    #: The operator's grants, which were taken back.
    credit: int
    #: The rest of its wallet, and its earnings. Both became revenue.
    wallet: int
    earnings: int


class WalletTotals(NamedTuple):
    balance: int
    held: int
    #: All that has ever come into the wallet, and all that has left it, other than by card.
    received: int
    spent: int


async def totals(connection: AsyncConnection, owner_id: str) -> WalletTotals:
    return WalletTotals(
        *map(int, (await connection.execute(text(_TOTALS), {"owner": owner_id})).one())
    )


async def unspent(
    connection: AsyncConnection, owner_id: str, *kinds: str
) -> tuple[int, WalletTotals]:
    """What is left of the entries of these kinds, with the totals of the same moment.

    It reads the wallet's whole history, so call it before taking the lock that paid calls queue
    for. Under the lock, `totals` then tells what has moved since.
    """
    both = text(f"SELECT ({_UNSPENT}), * FROM ({_TOTALS}) AS totals")
    left, *rest = (await connection.execute(both, {"owner": owner_id, "kinds": kinds})).one()
    return int(left), WalletTotals(*map(int, rest))


async def uncovered(connection: AsyncConnection, owner_id: str) -> int:
    """The wallet's subscription refunds that their sellers were paid out, and still owe.

    A seller can cause such a refund, also to a second account of its own.
    """
    return int(await connection.scalar(_UNCOVERED, {"owner": owner_id}) or 0)


async def take_back(
    connection: AsyncConnection,
    debit_id: str,
    *,
    owner_id: str,
    amount: int,
    reason: str,
    now: datetime,
) -> None:
    """Remove credit that is neither spent nor held. The same debit again changes nothing."""
    credit, before = await unspent(connection, owner_id, "credit")
    await ledger.lock_wallet(connection, owner_id)
    asked = {"owner_id": owner_id, "amount": int(amount), "reason": reason}
    if await _is_replay(connection, debit_id, asked):
        return
    wallet = await totals(connection, owner_id)
    most = max(0, min(credit - (wallet.spent - before.spent), wallet.balance) - wallet.held)
    if amount > most:
        raise InsufficientFunds(
            f"At most {Money(most)} can be taken back. That is the credit which is neither spent "
            "nor held by running tasks. Card payments and compensation are never taken."
        )
    await connection.execute(insert(debits).values(id=debit_id, taken_at=now, **asked))
    entry = ledger.LedgerEntry("debit", debit_id, ledger.wallet(owner_id), ledger.GRANTED, amount)
    await ledger.post(connection, [entry], now)


async def empty_books(connection: AsyncConnection, owner_id: str, now: datetime) -> None:
    """For an account that closes, under its wallet's lock.

    Its credit is taken back, and whatever else it has goes to the platform.
    """
    credit, wallet = await unspent(connection, owner_id, "credit")
    own, earned, entries = ledger.wallet(owner_id), ledger.earnings(owner_id), []
    if credit := min(credit, wallet.balance):
        debit = {"owner_id": owner_id, "amount": credit, "reason": _ON_CLOSING}
        id = new_id("debit", now)
        await connection.execute(insert(debits).values(id=id, taken_at=now, **debit))
        entries.append(ledger.LedgerEntry("debit", id, own, ledger.GRANTED, credit))
    left = {own: wallet.balance - credit, earned: await ledger.tally(connection, earned)}
    for book, amount in left.items():
        if amount > 0:
            id = new_id("forfeit", now)
            await connection.execute(
                insert(forfeits).values(id=id, owner_id=owner_id, book=book.name, amount=amount)
            )
            entries.append(ledger.LedgerEntry("forfeit", id, book, ledger.REVENUE, amount))
    await ledger.post(connection, entries, now)


async def given_up(connection: AsyncConnection, owner_id: str) -> GivenUp:
    taken = select(debits.c.amount).filter_by(owner_id=owner_id, reason=_ON_CLOSING)
    found = await connection.execute(select(forfeits).filter_by(owner_id=owner_id))
    left = {row.book: row.amount for row in found}
    credit = sum(await connection.scalars(taken))
    return GivenUp(credit, left.get("wallet", 0), left.get("earnings", 0))


async def compensate(
    connection: AsyncConnection,
    step_id: str,
    *,
    hold_id: str,
    owner_id: str,
    amount: int,
    now: datetime,
) -> int:
    """Credits a failed step out of the platform's cut, and returns how much the cap allowed.

    A repeat for the same step returns the same amount and credits nothing.
    """
    asked = {"id": step_id, "hold": hold_id, "owner": owner_id, "amount": amount, "now": now}
    paid: int = (await connection.execute(_COMPENSATE, asked)).scalar_one()
    return paid


async def _is_replay(connection: AsyncConnection, debit_id: str, asked: dict[str, object]) -> bool:
    # The wallet's lock does not cover the same key being sent for two accounts at once.
    await connection.execute(
        text("SELECT pg_advisory_xact_lock(hashtextextended(:id, 0))"), {"id": debit_id}
    )
    stored = select(*debits.c[tuple(asked)]).where(debits.c.id == debit_id)
    earlier = (await connection.execute(stored)).mappings().first()
    if earlier and dict(earlier) != asked:
        raise IdempotencyConflict("This Idempotency-Key was used for a different debit.")
    return earlier is not None
