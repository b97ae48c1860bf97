"""The names of the keys and listings that the books know by their ids."""

from collections.abc import Collection, Sequence

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.signin.sessions import WEB_KEY_ID
from piecework.server.store.arrays import among
from piecework.server.store.tables.market import accounts, api_keys, listings
from piecework_schemas.statements import Line, Use


async def name_uses(connection: AsyncConnection, uses: Sequence[Use]) -> None:
    """A capability's id is its name."""
    names = await _names(connection, {use.id for use in uses})
    for use in uses:
        use.name = names.get(use.id, use.id)


async def name_lines(connection: AsyncConnection, lines: Sequence[Line]) -> None:
    names = await _names(connection, {id for line in lines for id in (line.agent, line.key_id)})
    for line in lines:
        line.agent, line.key = names.get(line.agent, line.agent), names.get(line.key_id)


async def _names(connection: AsyncConnection, ids: Collection[str | None]) -> dict[str | None, str]:
    if not (wanted := [id for id in ids if id]):
        return {}
    keys = select(api_keys.c.id, api_keys.c.name).where(among(api_keys.c.id, wanted))
    agents = select(listings.c.id, accounts.c.name + "/" + listings.c.name).join(accounts)
    found = await connection.execute(keys.union_all(agents.where(among(listings.c.id, wanted))))
    return {WEB_KEY_ID: "Web app"} | {row.id: row.name for row in found}
