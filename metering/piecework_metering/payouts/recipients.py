"""Each seller's account at Stripe, as it was last seen."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.payouts.tables import recipients
from piecework_schemas.names import new_id
from piecework_schemas.payouts import RecipientStatus


class Recipient(Struct, frozen=True, kw_only=True):
    """A row of `recipients`."""

    owner_id: str
    id: str
    email: str
    country: str
    stripe_id: str | None
    status: RecipientStatus
    checked_at: datetime


async def of_owner(connection: AsyncConnection, owner_id: str) -> Recipient | None:
    return await _find(connection, recipients.c.owner_id == owner_id)


async def at_stripe(connection: AsyncConnection, stripe_id: str) -> Recipient | None:
    return await _find(connection, recipients.c.stripe_id == stripe_id)


async def reserve(
    connection: AsyncConnection, owner_id: str, email: str, country: str, now: datetime
) -> tuple[Recipient, bool]:
    """The seller's one row, and whether it is new. Only a closed account is replaced."""
    fresh = {"id": new_id("recipient", now), "email": email, "country": country}
    columns = fresh | {"stripe_id": None, "status": "opening", "checked_at": now}
    row = insert(recipients).values(owner_id=owner_id, **columns)
    is_closed = recipients.c.status == "closed"
    await connection.execute(
        row.on_conflict_do_update(index_elements=["owner_id"], set_=columns, where=is_closed)
    )
    found = await connection.execute(select(recipients).where(recipients.c.owner_id == owner_id))
    stored = Recipient(**found.mappings().one())
    return stored, stored.id == fresh["id"]


async def note(
    connection: AsyncConnection,
    recipient: Recipient,
    stripe_id: str,
    status: RecipientStatus,
    asked_at: datetime,
) -> None:
    """Keep what Stripe said, unless it has since answered a later question."""
    is_news = recipients.c.stripe_id.is_(None) | (recipients.c.checked_at <= asked_at)
    row = update(recipients).where(_is(recipient), is_news)
    await connection.execute(row.values(stripe_id=stripe_id, status=status, checked_at=asked_at))


async def withdraw(connection: AsyncConnection, recipient: Recipient) -> None:
    """Stripe refused to open it, so the seller may ask again in other words."""
    unopened = recipients.c.stripe_id.is_(None)
    await connection.execute(delete(recipients).where(_is(recipient), unopened))


def _is(recipient: Recipient) -> ColumnElement[bool]:
    return (recipients.c.owner_id == recipient.owner_id) & (recipients.c.id == recipient.id)


async def _find(connection: AsyncConnection, condition: ColumnElement[bool]) -> Recipient | None:
    row = (await connection.execute(select(recipients).where(condition))).mappings().first()
    return Recipient(**row) if row else None
