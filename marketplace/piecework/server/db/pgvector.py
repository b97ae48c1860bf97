"""pgvector, which a marketplace can do without: it then goes by words rather than meaning."""

from sqlalchemy import exc, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import is_outage

_IS_USABLE = text("SELECT to_regtype('vector') IS NOT NULL")


async def is_usable(connection: AsyncConnection) -> bool:
    return bool(await connection.scalar(_IS_USABLE))


async def turn_on(connection: AsyncConnection) -> bool:
    """It may not be installed, the role may lack the right, or another process may be at it."""
    try:
        await connection.execute(text("CREATE EXTENSION IF NOT EXISTS vector"))
    except exc.DBAPIError as error:
        if is_outage(error):
            raise
    return await is_usable(connection)
