"""The double-entry ledger's Python interface. Money moves only in `ledger.sql`."""

from collections.abc import Sequence
from datetime import datetime
from importlib import resources
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import func, insert, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import tables
from piecework_schemas import limits, wire
from piecework_schemas.accounts import Balance
from piecework_schemas.errors import IdempotencyConflict, InsufficientFunds, InvalidRequest
from piecework_schemas.money import MICROS_PER_UNIT, Money

_BALANCE = text("""
    SELECT balance, held,
           (SELECT sum(amount) FROM tallies WHERE owner_id = :owner AND book = 'earnings')
    FROM wallets WHERE owner_id = :owner
""")
_LAST_POSTED_AT = text("""
    SELECT greatest((SELECT posted_at FROM entries ORDER BY id DESC LIMIT 1),
                    (SELECT charged_at FROM charges ORDER BY entry_id DESC LIMIT 1))
""")
_MOVE = text("""
    SELECT move_money(
        ARRAY(SELECT json_populate_recordset(NULL::entries, CAST(CAST(:rows AS text) AS json))),
        :may_overdraw
    )
""")


class Book(NamedTuple):
    owner_id: str
    name: str


#: Where the operator's credits come from.
GRANTED = Book("platform", "granted")
#: The platform's cut, less compensation.
REVENUE = Book("platform", "revenue")
#: Where top-ups come from, and where their refunds, disputes and fees go.
CARDS = Book("platform", "cards")
#: What pays Stripe's fees.
COSTS = Book("platform", "costs")
#: Where payouts go.
PAID_OUT = Book("platform", "paid_out")


def wallet(owner_id: str) -> Book:
    return Book(owner_id, "wallet")


def earnings(owner_id: str) -> Book:
    return Book(owner_id, "earnings")


class LedgerEntry(Struct, frozen=True):
    """One transfer. Its kind and reference are unique together. An amount of 0 is not posted."""

    kind: str
    reference: str
    source: Book
    target: Book
    amount: int


class Posting(Struct, frozen=True, kw_only=True):
    """A row of `charges`, as the SQL function `settle` takes it."""

    id: str
    hold_id: str
    payer_id: str
    payee_id: str
    base: int
    overage: int
    take_basis_points: int
    cut: int
    charged_at: datetime
    key_id: str
    listing_id: str
    capability_id: str
    waiver_id: str | None = None


def sql_functions() -> str:
    """The SQL that defines the ledger's functions."""
    return resources.files(__package__).joinpath("ledger.sql").read_text(encoding="utf-8")


async def open_wallet(connection: AsyncConnection, owner_id: str) -> None:
    await connection.execute(insert(tables.wallets).values(owner_id=owner_id))


async def lock_wallet(connection: AsyncConnection, owner_id: str) -> None:
    """Until the transaction ends, nothing else moves this wallet, its budgets or its waivers."""
    await connection.execute(text("SELECT lock_wallets(ARRAY[:owner])"), {"owner": owner_id})


async def post(
    connection: AsyncConnection,
    entries: Sequence[LedgerEntry],
    now: datetime,
    *,
    may_overdraw: bool = False,
) -> None:
    """Move money, all or none. Only with `may_overdraw` can a wallet end in debt.

    It locks wallets and then tallies, as paid calls do, so post once in a transaction.
    """
    rows = wire.encode([_row(entry, now) for entry in entries]).decode()
    if not await connection.scalar(_MOVE, {"rows": rows, "may_overdraw": may_overdraw}):
        taken = sum(entry.amount for entry in entries if entry.source.name == "wallet")
        raise InsufficientFunds(f"This takes {Money(taken)}, more than is available. Add credit.")


def _row(entry: LedgerEntry, now: datetime) -> dict[str, object]:
    return {
        "kind": entry.kind,
        "reference": entry.reference,
        "from_owner": entry.source.owner_id,
        "from_book": entry.source.name,
        "to_owner": entry.target.owner_id,
        "to_book": entry.target.name,
        "amount": int(entry.amount),
        "posted_at": now,
    }


async def grant_credit(
    connection: AsyncConnection,
    credit_id: str,
    *,
    owner_id: str,
    amount: int,
    reason: str,
    now: datetime,
) -> None:
    """Adds to a wallet at the operator's expense. Repeating a `credit_id` changes nothing."""
    if amount - await tally(connection, GRANTED) > limits.GRANTED_UNITS * MICROS_PER_UNIT:
        raise InvalidRequest(f"All credits together may not exceed {limits.GRANTED_UNITS:,}.")
    await connection.execute(
        text("SELECT grant_credit(ROW(:id, :owner, CAST(:amount AS bigint), :reason, :now))"),
        {"id": credit_id, "owner": owner_id, "amount": int(amount), "reason": reason, "now": now},
    )
    credit = tables.credits.c
    stored = await connection.execute(
        select(credit.owner_id, credit.amount, credit.reason).where(credit.id == credit_id)
    )
    if tuple(stored.one()) != (owner_id, amount, reason):
        raise IdempotencyConflict("This Idempotency-Key was used for a different credit.")


async def last_posted_at(connection: AsyncConnection) -> datetime | None:
    posted_at: datetime | None = await connection.scalar(_LAST_POSTED_AT)
    return posted_at


async def tally(connection: AsyncConnection, book: Book) -> int:
    """The balance of any book other than a wallet."""
    shard = tables.tallies.c
    total = select(func.sum(shard.amount)).where(
        shard.owner_id == book.owner_id, shard.book == book.name
    )
    return int(await connection.scalar(total) or 0)


async def balance(connection: AsyncConnection, owner_id: str, currency: str) -> Balance:
    """Read in one SQL statement, so that it is consistent even outside a transaction."""
    total, held, earned = (await connection.execute(_BALANCE, {"owner": owner_id})).one()
    return Balance(
        currency,
        available=Money(max(0, total - held)),
        held=Money(held),
        earnings=Money(int(earned or 0)),
        debt=Money(held - total) if held > total else None,
    )
