"""The recovery log: changes that a restore must not undo, recorded in their own transaction.

`backups/replay.py` copies the records out of the database, and applies them again after a restore.
They hold ids, and no secrets or customer data.
"""

from collections.abc import Iterable
from typing import Literal
from uuid import uuid4

from sqlalchemy import Delete, func, insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.operations import recovery_log

Kind = Literal[
    "key_revoked",
    "password_changed",
    "email_changed",
    "second_factor_changed",
    "recovery_codes_changed",
    "member_role",
    "account_suspension",
    "listing_suspension",
    "quarantine",
    "task_erased",
    "file_deleted",
    "rows_deleted",
    "setting",
    "payout",
    "receipt",
    "auto_topup_changed",
    "account_closed",
]


async def note(
    connection: AsyncConnection, kind: Kind, ids: Iterable[str], detail: str | None = None
) -> None:
    if subjects := list(ids):
        row = {"id": uuid4().hex, "kind": kind, "subjects": subjects, "detail": detail}
        await connection.execute(insert(recovery_log).values(**row, at=func.clock_timestamp()))


async def delete_for_good(connection: AsyncConnection, statement: Delete) -> int:
    """Runs a deletion from a table that has an `id`, and returns how many rows it deleted."""
    table = statement.table
    ids = (await connection.scalars(statement.returning(table.c.id))).all()
    await note(connection, "rows_deleted", ids, table.description)
    return len(ids)
