"""A batch's rows with their results: a page of them, or all as JSON Lines, CSV or xlsx."""

from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import select

from piecework.server.accounts.callers import Caller
from piecework.server.batches import state
from piecework.server.batches.state import Cells, Plan, Progress, Stored
from piecework.server.billing.statements.queries import one_of
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, bad_cursor
from piecework.server.db.tables.batches import batch_rows
from piecework.server.engine.watcher import Watcher
from piecework.server.pacing import decoded, pace
from piecework.server.spreadsheets import Cell, csv_pieces, xlsx_pieces
from piecework.server.tasks.live import input_size_of
from piecework_schemas import limits, wire
from piecework_schemas.batches import BatchRow, ResultFormat, RowStatus
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.tasks import Problem

MEDIA_TYPES: dict[str, str] = {
    "jsonl": "application/jsonl",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_RECEIPT_COLUMNS = ("status", "error", "charge", "task_id")


@dataclass(frozen=True)
class BatchResults:
    database: Database
    watcher: Watcher

    async def page(
        self, caller: Caller, id: str, window: PageRequest, status: str | None = None
    ) -> Page[BatchRow]:
        """In the file's order. A page with large rows or results is shorter than its limit."""
        cursor = window.cursor or "0"
        if not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 10):
            raise bad_cursor()
        only = one_of("status", status, get_args(RowStatus)) if status else None
        batch = await self._find(caller, id)
        stored, has_more = await self._read(batch, int(cursor), window.limit, only)
        rows = await self._take(caller, stored)
        return Page(rows, str(rows[-1].row) if stored or has_more else None)

    async def export(self, caller: Caller, id: str, format: str) -> AsyncIterator[bytes]:
        """Every row, finished or not. It is read a page at a time, as the client takes it."""
        one_of("format", format, get_args(ResultFormat))
        pages = self._pages(caller, batch := await self._find(caller, id))
        if format == "jsonl":
            return (wire.encode_lines(rows) async for rows in pages)
        table = _Table(batch)
        cells = (list(map(table.cells, rows)) async for rows in pages)
        return (csv_pieces if format == "csv" else xlsx_pieces)(table.header(), cells)

    async def _find(self, caller: Caller, id: str) -> Stored:
        caller.require("read", "buy")
        async with self.database.connection() as connection:
            return await state.find(connection, caller, id)

    async def _pages(self, caller: Caller, batch: Stored) -> AsyncIterator[list[BatchRow]]:
        after, has_more = 0, True
        while has_more:
            stored, has_more = await self._read(batch, after, limits.PAGE_ITEMS)
            while stored:
                rows = await self._take(caller, stored)
                after = rows[-1].row
                yield rows

    async def _read(
        self, batch: Stored, after: int, most: int, only: RowStatus | None = None
    ) -> tuple[deque[Stored], bool]:
        """The next rows, and whether there are more."""
        count = wire.load(batch.plan, Plan).rows_at_once(most)
        query = select(batch_rows).filter_by(batch_id=batch.id).where(batch_rows.c.number > after)
        query = (query.filter_by(status=only) if only else query).order_by(batch_rows.c.number)
        async with self.database.transaction() as connection:
            await connection.execute(state.BY_INDEX)
            stored = (await connection.execute(query.limit(count + 1))).all()
        return deque(stored[:count]), len(stored) > count

    async def _take(self, caller: Caller, stored: deque[Stored]) -> list[BatchRow]:
        """Removes rows from the front and adds their results, until the large ones fill a page."""
        rows, large_bytes = list[BatchRow](), 0
        while stored and large_bytes < limits.RESULT_BYTES:
            await pace()
            rows.append(row := _view(each := stored.popleft()))
            if each.output is None and each.task_id and each.cells:
                output = (await self.watcher.wait(caller, each.task_id, 0)).output
                row.output = {name: await decoded(value) for name, value in output.items()}
                large_bytes += input_size_of(row.output)
        return rows


def _view(row: Stored) -> BatchRow:
    cells = wire.load(row.cells or b"{}", Cells)
    erased = None if row.cells else Problem("erased", "This row's task was erased.")
    return BatchRow(
        row=row.number,
        status=row.status,
        input=cells.input,
        extra=cells.extra,
        output=wire.load(row.output or b"{}", dict),
        error=wire.load(row.error, Problem) if row.error else erased,
        charge=Money(row.charge),
        task_id=row.task_id,
    )


class _Table:
    """The file's own columns, then the outputs, then the receipt."""

    def __init__(self, batch: Stored) -> None:
        self._columns = wire.load(batch.plan, Plan).columns
        self._outputs = wire.load(batch.progress, Progress).outputs

    def header(self) -> list[str]:
        """A name that the file has too gets a prefix."""
        own = [column.name for column in self._columns]
        number, *receipt = (f"batch.{it}" if it in own else it for it in ("row", *_RECEIPT_COLUMNS))
        taken = {number, *own, *receipt}
        outputs = (f"output.{name}" if name in taken else name for name in self._outputs)
        return [number, *own, *outputs, *receipt]

    def cells(self, row: BatchRow) -> list[Cell]:
        values = (
            *(
                row.input.get(it.field) if it.field else row.extra.get(it.name)
                for it in self._columns
            ),
            *map(row.output.get, self._outputs),
        )
        receipt = (row.status, row.error.detail if row.error else None, row.charge, row.task_id)
        return [row.row, *map(_cell, values), *receipt]


def _cell(value: object) -> Cell:
    is_simple = value is None or isinstance(value, str | int | float)
    return value if is_simple else wire.encode(value).decode()  # type: ignore[return-value]
