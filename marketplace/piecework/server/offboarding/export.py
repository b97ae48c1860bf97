"""Exports an account's data as a ZIP archive: a JSON Lines file for each subject, and its files.

Only the columns named here are read, so a secret that a table gains later is not exported.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, get_args
from zipfile import ZIP_DEFLATED, ZipFile

from msgspec import Raw
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Row, Table, select, tuple_

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import HeavyJobs
from piecework.server.billing.statements import queries as statement_queries
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.files import files
from piecework.server.db.tables.tasks import tasks
from piecework.server.files.file_store import FileStore
from piecework.server.offboarding import inventory
from piecework.server.pacing import each_piece, in_chunks, pace
from piecework.server.spreadsheets import ZipPipe
from piecework.server.tasks import queries
from piecework.server.tasks.state import Order
from piecework_metering.statements.periods import Span
from piecework_schemas import wire
from piecework_schemas.errors import NotFound
from piecework_schemas.money import Money
from piecework_schemas.statements import AccountBook

_ROWS_AT_ONCE = 50
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
#: By table, the columns to export. Those that begin with "$" are amounts.
_COLUMNS = {
    "members": "id name role created_at removed_at",
    "logins": "member_id email email_confirmed",
    "consents": "terms_version accepted_at source",
    "billing_details": "legal_name address tax_id",
    "api_keys": (
        "id name scopes created_at expires_at last_used_at revoked_at $budget_amount budget_period"
    ),
    "webhooks": "id events created_at",
    "topups": "id status $amount currency created_at paid_at",
    "auto_topups": "status $threshold $amount $monthly_limit card consented_at",
    "statements": "book month number $opening_balance $closing_balance closed_at",
    "subscriptions": "id listing_id plan_id status paid_until created_at",
    "contests": "id task_id reason status decision $charged $refunded opened_at decided_at",
    "payouts": "id status $amount $returned reference created_at",
    "recipients": "email country status",
    "label_budgets": "key value $amount period",
    "schedules": "id name cron task batch next_at created_at",
    "batches": "id status request size $max_price created_at",
    "batch_rows": "batch_id number status task_id cells output error",
    "cases": "id capability_id body created_at",
    "comparisons": "id capability_id",
    "opinions": "listing_id capability_id ratings stars",
    "conversations": "name listing_id used_at",
    "notes": "id kind content task_id conversation created_at",
    "listings": "id name former_name paused presentation",
    "versions": "listing_id version manifest published_at",
    "plans": "id listing_id name $price included_calls retired_at",
    "fields": "name definition status proposed_at",
    "files": "id name media_type size sha256 created_at",
}
_OWNER_COLUMNS = ("account_id", "owner_id", "customer_id", "seller_id", "proposed_by")
#: The tables that belong to an account through another one.
_PARENTS = {
    "logins": ("member_id", "members"),
    "batch_rows": ("batch_id", "batches"),
    "versions": ("listing_id", "listings"),
}


@dataclass(frozen=True)
class Exports:
    database: Database
    clock: Clock
    heavy_jobs: HeavyJobs
    file_store: FileStore

    def archive(self, caller: Caller) -> tuple[str, AsyncIterator[bytes]]:
        """The file's name and content."""
        caller.require("read")
        caller.require("manage")
        name = f"{caller.account_name}-{self.clock.now():%Y-%m-%d}.zip"
        return name, self.heavy_jobs.in_turns(caller.account_id, _zipped(self._members(caller)))

    async def _members(self, caller: Caller) -> AsyncIterator[tuple[str, AsyncIterable[bytes]]]:
        yield "account.jsonl", self._account(caller)
        for name in _COLUMNS:
            yield f"{name}.jsonl", self._table(name, caller.account_id)
        for book in get_args(AccountBook):
            yield (
                f"{book}.jsonl",
                self._entries(
                    Span(
                        owner_id=caller.account_id, book=book, starts_at=_EARLIEST, ends_at=_LATEST
                    )
                ),
            )
        yield "tasks.jsonl", self._tasks(caller)
        async for row in self._rows("files", caller.account_id):
            # It may have been deleted since it was listed.
            with suppress(NotFound):
                file = await self.file_store.find(caller, row.id)
                yield f"files/{file.id}", await self.file_store.read(file)

    async def _account(self, caller: Caller) -> AsyncIterator[bytes]:
        async with self.database.connection() as connection:
            account = await accounts.named(connection, caller.account_name)
        yield _line(account)

    async def _table(self, name: str, account_id: str) -> AsyncIterator[bytes]:
        columns = _COLUMNS[name].split()
        async for row in self._rows(name, account_id):
            await pace()
            yield _line({each.lstrip("$"): _value(row, each) for each in columns})

    async def _rows(self, name: str, account_id: str) -> AsyncIterator[Row[*tuple[Any, ...]]]:
        table = inventory.table_named(name)
        order = list(table.primary_key)
        wanted = {table.c[each.lstrip("$")] for each in _COLUMNS[name].split()}.union(order)
        first = (
            select(*wanted).where(_owned(table, account_id)).order_by(*order).limit(_ROWS_AT_ONCE)
        )
        query = first
        while True:
            async with self.database.connection() as connection:
                rows = (await connection.execute(query)).all()
            for row in rows:
                yield row
            if len(rows) < _ROWS_AT_ONCE:
                return
            query = first.where(tuple_(*order) > tuple(rows[-1]._mapping[each] for each in order))

    async def _entries(self, span: Span) -> AsyncIterator[bytes]:
        async for lines in statement_queries.batches(self.database, span):
            yield b"".join(map(_line, lines))

    async def _tasks(self, caller: Caller) -> AsyncIterator[bytes]:
        """Each as the API shows it, with the `request` that it was ordered by."""
        async for ids in inventory.task_ids(self.database, caller.account_id, _ROWS_AT_ONCE):
            for id in ids:
                async with self.database.connection() as connection:
                    state = await queries.state_of(connection, caller, id)
                    task = await queries.view_of(connection, id, state)
                    order = await connection.scalar(select(tasks.c.order).where(tasks.c.id == id))
                await pace()
                request = wire.load(order, Order).request if order else None
                async for piece in each_piece(asdict(task) | {"request": request}):
                    yield piece
                yield b"\n"


def _owned(table: Table, account_id: str) -> ColumnElement[bool]:
    if table.name in _PARENTS:
        column, name = _PARENTS[table.name]
        return table.c[column].in_(
            select(inventory.table_named(name).c.id).filter_by(account_id=account_id)
        )
    own = next(table.c[name] for name in _OWNER_COLUMNS if name in table.c) == account_id
    # An agent's upload is its customer's data, even while it is still in the seller's name.
    return own & (files.c.status == "kept") if table is files else own


def _value(row: Row[*tuple[Any, ...]], column: str) -> object:
    value = row._mapping[column.lstrip("$")]
    if isinstance(value, bytes):
        return Raw(value)
    return Money(value) if column.startswith("$") and value is not None else value


def _line(value: object) -> bytes:
    return wire.encode(value) + b"\n"


async def _zipped(members: AsyncIterator[tuple[str, AsyncIterable[bytes]]]) -> AsyncIterator[bytes]:
    with ZipFile(pipe := ZipPipe(), "w", ZIP_DEFLATED, compresslevel=1) as archive:
        async for name, pieces in members:
            with archive.open(name, "w", force_zip64=True) as member:
                async for chunk in in_chunks(pieces):
                    await asyncio.to_thread(member.write, chunk)
                    if packed := pipe.take():
                        yield packed
    yield pipe.take()
