"""The optional pgvector extension. Without it, searches match words rather than embeddings."""

from sqlalchemy import exc, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import is_outage

_IS_USABLE = text("SELECT to_regtype('vector') IS NOT NULL")


async def is_usable(connection: AsyncConnection) -> bool:
    return bool(await connection.scalar(_IS_USABLE))


async def turn_on(connection: AsyncConnection) -> bool:
    """Tries to enable it.

    It may be missing, the role may lack the privilege, or another process may be enabling it.
    """
    try:
        await connection.execute(text("CREATE EXTENSION IF NOT EXISTS vector"))
    except exc.DBAPIError as error:
        if is_outage(error):
            raise
    return await is_usable(connection)
