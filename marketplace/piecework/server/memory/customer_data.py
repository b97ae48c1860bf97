"""Lets a customer list and erase the notes and conversations that are stored about them."""

from typing import Any

from sqlalchemy import Row, delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.catalog.catalog import Catalog
from piecework.server.db import recovery_log
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import accounts, listings
from piecework.server.db.tables.tasks import conversations, experiences, notes
from piecework_schemas import wire
from piecework_schemas.memory import Conversation, Note
from piecework_schemas.pages import Page

_AGENT = (accounts.c.name + "/" + listings.c.name).label("agent")
_SELLERS = listings.join(accounts)
_NOTES = select(
    *notes.c["id", "kind", "content", "task_id", "conversation", "created_at"], _AGENT
).select_from(notes.outerjoin(_SELLERS, listings.c.id == notes.c.keeper))
_CONVERSATIONS = select(
    *conversations.c["id", "name", "capabilities", "used_at"],
    func.coalesce(func.octet_length(conversations.c.state), 0).label("state_bytes"),
    _AGENT,
).select_from(conversations.join(_SELLERS, listings.c.id == conversations.c.listing_id))


class CustomerMemory:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog

    async def notes(self, caller: Caller, window: PageRequest) -> Page[Note]:
        caller.require("read")
        own = _NOTES.where(notes.c.customer_id == caller.account_id)
        async with self._database.connection() as connection:
            return await newest_first(connection, own, notes.c.id, window, _note)

    async def conversations(self, caller: Caller, window: PageRequest) -> Page[Conversation]:
        caller.require("read")
        own = _CONVERSATIONS.where(conversations.c.customer_id == caller.account_id)
        async with self._database.connection() as connection:
            return await newest_first(connection, own, conversations.c.id, window, _conversation)

    async def erase_listing(self, caller: Caller, listing: str) -> None:
        """An unknown listing is no error, so that it cannot be told from a private one."""
        caller.require("manage")
        if version := self._catalog.find(listing):
            id = version.listing.id
            async with self._database.transaction() as connection:
                await _erase(connection, caller, {"listing_id": id}, {"keeper": id})

    async def erase_all(self, caller: Caller) -> None:
        caller.require("manage")
        async with self._database.transaction() as connection:
            await _erase(connection, caller, {}, {})
            await connection.execute(delete(experiences).filter_by(account_id=caller.account_id))


async def notes_with(connection: AsyncConnection, ids: list[str]) -> list[Note]:
    """In the order of `ids`."""
    rows = await connection.execute(_NOTES.where(notes.c.id.in_(ids)))
    return sorted(map(_note, rows), key=lambda note: ids.index(note.id))


async def erase_conversation(connection: AsyncConnection, caller: Caller, name: str) -> bool:
    """Erase its states and notes, and return whether it had any."""
    return await _erase(connection, caller, {"name": name}, {"conversation": name})


async def _erase(
    connection: AsyncConnection, caller: Caller, of_states: dict[str, str], of_notes: dict[str, str]
) -> bool:
    """Each of the two dictionaries filters its table by columns."""
    states = delete(conversations).filter_by(customer_id=caller.account_id, **of_states)
    noted = delete(notes).filter_by(customer_id=caller.account_id, **of_notes)
    return any([await recovery_log.delete_for_good(connection, each) for each in (states, noted)])


def _note(row: Row[*tuple[Any, ...]]) -> Note:
    return Note(
        id=row.id,
        kind=row.kind,
        text=wire.load(row.content, str),
        agent=row.agent,
        task_id=row.task_id,
        conversation=row.conversation,
        created_at=row.created_at,
    )


def _conversation(row: Row[*tuple[Any, ...]]) -> Conversation:
    return Conversation(
        name=row.name,
        agent=row.agent,
        capabilities=tuple(row.capabilities),
        state_bytes=row.state_bytes,
        used_at=row.used_at,
    )
