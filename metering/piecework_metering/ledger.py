"""The ledger's side in Python. Money moves in `ledger.sql`; nothing here commits."""

from datetime import datetime
from importlib import resources

from msgspec import Struct
from sqlalchemy import func, insert, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import tables
from piecework_metering.rating import platform_cut
from piecework_schemas.accounts import Balance
from piecework_schemas.errors import IdempotencyConflict, InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.prices import Charge

#: All money comes from grants. With them below this, no sum can overflow a 64-bit column.
_MOST_GRANTED = 10**18


class Posting(Struct, frozen=True):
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


def posting(
    step_id: str,
    hold_id: str,
    charge: Charge,
    *,
    payer_id: str,
    payee_id: str,
    take_basis_points: int,
    now: datetime,
) -> Posting:
    cut = platform_cut(charge.total, take_basis_points)
    base, overage = int(charge.base), int(charge.overage)
    return Posting(step_id, hold_id, payer_id, payee_id, base, overage, take_basis_points, cut, now)


def routines() -> str:
    """The SQL that defines the ledger's functions."""
    return resources.files(__package__).joinpath("ledger.sql").read_text(encoding="utf-8")


async def open_wallet(connection: AsyncConnection, owner_id: str) -> None:
    await connection.execute(insert(tables.wallets).values(owner_id=owner_id))


async def grant_credit(
    connection: AsyncConnection,
    credit_id: str,
    *,
    owner_id: str,
    amount: int,
    reason: str,
    now: datetime,
) -> None:
    """Add to a wallet at the operator's expense. The same credit again changes nothing."""
    if amount - await tally(connection, "platform", "granted") > _MOST_GRANTED:
        raise InvalidRequest(f"All credits together may not exceed {Money(_MOST_GRANTED)}.")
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


async def tally(connection: AsyncConnection, owner_id: str, book: str) -> int:
    shard = tables.tallies.c
    total = select(func.sum(shard.amount)).where(shard.owner_id == owner_id, shard.book == book)
    return int(await connection.scalar(total) or 0)


async def balance(connection: AsyncConnection, owner_id: str, currency: str) -> Balance:
    wallet = tables.wallets.c
    found = await connection.execute(
        select(wallet.balance, wallet.held).where(wallet.owner_id == owner_id)
    )
    total, held = found.one()
    earnings = await tally(connection, owner_id, "earnings")
    return Balance(currency, Money(total - held), Money(held), Money(earnings))
