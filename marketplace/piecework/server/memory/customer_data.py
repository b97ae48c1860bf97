"""Lets a customer list and erase the notes and conversations that are stored about them."""

from typing import Any

from sqlalchemy import Row, delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.db import recovery_log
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


async def notes_with(connection: AsyncConnection, ids: list[str]) -> list[Note]:
    """In the order of `ids`."""
    rows = await connection.execute(_NOTES.where(notes.c.id.in_(ids)))
    return sorted(map(_note, rows), key=lambda note: ids.index(note.id))


async def page_of_notes(
    connection: AsyncConnection, caller: Caller, window: PageRequest
) -> Page[Note]:
    caller.require("read")
    own = _NOTES.where(notes.c.customer_id == caller.account_id)
    return await newest_first(connection, own, notes.c.id, window, _note)


async def page_of_conversations(
    connection: AsyncConnection, caller: Caller, window: PageRequest
) -> Page[Conversation]:
    caller.require("read")
    own = _CONVERSATIONS.where(conversations.c.customer_id == caller.account_id)
    return await newest_first(connection, own, conversations.c.id, window, _conversation)


async def erase_conversation(connection: AsyncConnection, caller: Caller, name: str) -> bool:
    """Its states and notes. Says whether it had any."""
    states = delete(conversations).filter_by(customer_id=caller.account_id, name=name)
    noted = delete(notes).filter_by(customer_id=caller.account_id, conversation=name)
    return any([await recovery_log.delete_for_good(connection, each) for each in (states, noted)])


async def erase_listing(connection: AsyncConnection, caller: Caller, listing_id: str) -> None:
    caller.require("manage")
    own = {"customer_id": caller.account_id}
    await recovery_log.delete_for_good(
        connection, delete(conversations).filter_by(**own, listing_id=listing_id)
    )
    await recovery_log.delete_for_good(
        connection, delete(notes).filter_by(**own, keeper=listing_id)
    )


async def erase_all(connection: AsyncConnection, caller: Caller) -> None:
    caller.require("manage")
    await recovery_log.delete_for_good(
        connection, delete(conversations).filter_by(customer_id=caller.account_id)
    )
    await recovery_log.delete_for_good(
        connection, delete(notes).filter_by(customer_id=caller.account_id)
    )
    await connection.execute(delete(experiences).filter_by(account_id=caller.account_id))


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
