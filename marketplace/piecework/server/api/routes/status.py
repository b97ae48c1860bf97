"""Whether the marketplace is up, what it offers programs, and whether its books balance."""

import asyncio
from typing import Literal

from litestar import Response, get
from msgspec import Struct
from sqlalchemy import select

from piecework.server.api.calls import Call
from piecework.server.api.reference import document_of
from piecework.server.tasks.books import audit_books
from piecework_schemas.accounts import Audit
from piecework_schemas.errors import TryLater

_HEALTH_SECONDS = 3


class Health(Struct):
    status: Literal["ok"]


@get("/health", public=True, keyed=False)
async def get_health(request: Call) -> Health:
    """Answers 200 once the database and NATS are usable."""
    market = request.market
    if not market.is_open:
        raise TryLater("The marketplace is starting or stopping.")
    if not market.bus.client.is_connected:
        raise TryLater("NATS is not answering.")
    async with asyncio.timeout(_HEALTH_SECONDS), market.database.connection() as connection:
        await connection.execute(select(1))
    return Health("ok")


@get("/openapi.json", public=True, keyed=False, include_in_schema=False)
async def get_reference(request: Call) -> Response[bytes]:
    return Response(await document_of(request.app), media_type="application/json")


@get("/v1/audit")
async def get_audit(request: Call) -> Audit:
    """Recomputes the books from their entries. For the operator."""
    request.caller.require_operator("read")
    return await audit_books(request.market.database)


ROUTES = (get_health, get_reference, get_audit)
