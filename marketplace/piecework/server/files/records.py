"""The files that an account, or one attempt of an agent, can see."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, case, or_, select, true, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.store import recovery_log
from piecework.server.store.arrays import among
from piecework.server.store.paging import Window, newest_first
from piecework.server.store.tables.files import files
from piecework.server.tasks.grants import Grant
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.files import File
from piecework_schemas.pages import Page

_SHOWN = ("made", "offered", "kept")


async def find(connection: AsyncConnection, reader: Caller | Grant, file_id: str) -> File:
    if isinstance(reader, Caller):
        reader.require("read", "buy")
    visible = _held_by(reader) if isinstance(reader, Caller) else _granted_by(reader, file_id)
    found = await connection.execute(select(files).where(files.c.id == file_id, visible))
    if not (row := found.first()):
        raise _no_such_file(reader, file_id)
    return view(row)


async def page(connection: AsyncConnection, caller: Caller, window: Window) -> Page[File]:
    caller.require("read")
    own = select(files).where(files.c.account_id == caller.account_id, files.c.status.in_(_SHOWN))
    return await newest_first(connection, own, files.c.id, window, view)


async def delete(connection: AsyncConnection, caller: Caller, file_id: str, now: datetime) -> None:
    caller.require("buy")
    held = and_(files.c.id == file_id, _held_by(caller))
    status = await connection.scalar(select(files.c.status).where(held).with_for_update())
    if not status:
        raise _no_such_file(caller, file_id)
    if status == "offered":
        raise Conflict("A result names this file. If that is not paid for, it goes within a day.")
    await discard(connection, held, now)
    await recovery_log.note(connection, "file_deleted", [file_id])


async def delete_results(connection: AsyncConnection, task_ids: list[str], now: datetime) -> None:
    """What agents uploaded for these tasks, whether it was paid for or not."""
    await discard(connection, among(files.c.task_id, task_ids), now)


async def discard(connection: AsyncConnection, which: ColumnElement[bool], now: datetime) -> None:
    after = case((files.c.status == "kept", "deleted"), else_="void")
    shown = and_(which, files.c.status.in_(_SHOWN))
    await connection.execute(update(files).where(shown).values(status=after, expires_at=now))


def view(row: Row[*tuple[Any, ...]]) -> File:
    return File(row.id, row.name, row.media_type, row.size, row.sha256, row.created_at)


def uploaded_for(step_id: str, seller_id: str) -> ColumnElement[bool]:
    return and_(
        files.c.step_id == step_id,
        files.c.account_id == seller_id,
        files.c.status.in_(("made", "offered")),
    )


def _held_by(caller: Caller) -> ColumnElement[bool]:
    mine = true() if caller.operator else files.c.account_id == caller.account_id
    return and_(mine, files.c.status.in_(_SHOWN))


def _granted_by(grant: Grant, file_id: str) -> ColumnElement[bool]:
    own = uploaded_for(grant.step_id, grant.seller_id)
    if file_id not in grant.files:
        return own
    # A workflow can bind any text to a file's field, so being given an id is not enough.
    theirs = and_(files.c.account_id == grant.customer_id, files.c.status.in_(("kept", "deleted")))
    return or_(own, theirs)


def _no_such_file(reader: Caller | Grant, file_id: str) -> NotFound:
    who = "This account has" if isinstance(reader, Caller) else "This step was given"
    return NotFound(f"{who} no file {quoted(file_id)}.")
