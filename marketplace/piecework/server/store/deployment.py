"""What all processes of one marketplace share: its id, its currency and a secret."""

import secrets
from datetime import datetime

from msgspec import Struct
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.store.tables.market import deployment
from piecework_schemas.errors import Conflict
from piecework_schemas.names import new_id


class Deployment(Struct, frozen=True):
    id: str
    secret: bytes


async def establish(connection: AsyncConnection, currency: str, now: datetime) -> Deployment:
    fresh = {"id": new_id("market", now), "currency": currency, "secret": secrets.token_bytes(32)}
    await connection.execute(insert(deployment).values(fresh).on_conflict_do_nothing())
    row = (await connection.execute(select(deployment))).one()
    if row.currency != currency:
        raise Conflict(
            f"These books are kept in {row.currency}, and cannot change to {currency}. "
            f"Set PIECEWORK_CURRENCY={row.currency}."
        )
    return Deployment(row.id, row.secret)
