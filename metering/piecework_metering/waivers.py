"""Waivers: the calls without a base fee that a subscription period includes, and free calls."""

from collections.abc import Collection
from datetime import UTC, datetime

from msgspec import Struct
from sqlalchemy import func, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.ledger import lock_wallet
from piecework_metering.tables import waivers
from piecework_schemas import wire
from piecework_schemas.prices import Price

#: How the ids of free waivers begin.
FREE_PREFIX = "free_"
_NEVER_RUNS = datetime.fromtimestamp(0, UTC)
_RESERVE = text("""
    SELECT add_calls(
        :hold,
        ARRAY(SELECT json_populate_recordset(NULL::reservations, CAST(:claims AS text)::json))
    )
""")


class Waiver(Struct, frozen=True, kw_only=True):
    id: str
    listing_id: str
    calls: int
    #: By capability id, the prices whose overage rates hold for these calls.
    prices: dict[str, Price]
    #: For a free waiver, the capabilities that it covers. They have no overage either.
    free_for: Collection[str] = ()


class Reservation(Struct, frozen=True):
    """A row of `reservations`, as the SQL function `place_holds` takes it."""

    hold_id: str
    waiver_id: str
    calls: int


async def grant(
    connection: AsyncConnection,
    owner_id: str,
    waiver: Waiver,
    *,
    cut: int,
    starts_at: datetime,
    ends_at: datetime,
) -> None:
    """`cut` is the platform's part of what was paid for it."""
    await connection.execute(
        insert(waivers).values(
            id=waiver.id,
            owner_id=owner_id,
            listing_id=waiver.listing_id,
            calls=waiver.calls,
            prices=wire.encode(waiver.prices),
            cut=cut,
            starts_at=starts_at,
            ends_at=ends_at,
        )
    )


def free_id(listing_id: str, owner_id: str) -> str:
    """An account has one free waiver for a listing, ever."""
    return f"{FREE_PREFIX}{listing_id}_{owner_id}"


def is_free(waiver_id: str) -> bool:
    return waiver_id.startswith(FREE_PREFIX)


async def grant_free(
    connection: AsyncConnection, owner_id: str, listing_id: str, calls: int, now: datetime
) -> None:
    """Sets how many free calls the owner has in all, the used ones among them.

    The waiver has no period, so `available_to` never finds it.
    """
    await lock_wallet(connection, owner_id)
    row = insert(waivers).values(
        id=free_id(listing_id, owner_id),
        owner_id=owner_id,
        listing_id=listing_id,
        calls=calls,
        prices=b"{}",
        cut=0,
        starts_at=now,
        ends_at=_NEVER_RUNS,
    )
    total = func.greatest(calls, waivers.c.used + waivers.c.reserved)
    await connection.execute(
        row.on_conflict_do_update(index_elements=["id"], set_={"calls": total})
    )


async def used_and_reserved(connection: AsyncConnection, waiver_id: str) -> tuple[int, int]:
    query = select(waivers.c.used, waivers.c.reserved).where(waivers.c.id == waiver_id)
    row = (await connection.execute(query)).first()
    return (row.used, row.reserved) if row else (0, 0)


async def end(connection: AsyncConnection, owner_id: str, waiver_id: str, now: datetime) -> None:
    """Ends a waiver early. Tasks that have already reserved some of its calls keep them."""
    await lock_wallet(connection, owner_id)
    row = waivers.c
    ending = {"ends_at": func.least(row.ends_at, now), "calls": row.used + row.reserved}
    await connection.execute(update(waivers).values(ending).where(row.id == waiver_id))


async def reserve(connection: AsyncConnection, hold_id: str, claims: list[Reservation]) -> bool:
    """Add calls to an open hold, all or none."""
    asked = {"hold": hold_id, "claims": wire.encode(claims).decode()}
    return bool(await connection.scalar(_RESERVE, asked))


async def available_to(
    connection: AsyncConnection, owner_id: str, now: datetime
) -> dict[str, Waiver]:
    """By listing id, the waiver with calls left that ends first. `calls` is how many are left."""
    row = waivers.c
    left = (row.calls - row.used - row.reserved).label("left")
    found = await connection.execute(
        select(row.id, row.listing_id, row.prices, left)
        .where(row.owner_id == owner_id, row.ends_at > now, row.starts_at <= now, left > 0)
        .order_by(row.ends_at.desc())
    )
    return {
        listing_id: Waiver(
            id=id, listing_id=listing_id, calls=calls, prices=wire.load(prices, dict[str, Price])
        )
        for id, listing_id, prices, calls in found
    }
