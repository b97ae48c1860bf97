"""Monthly statements: reading and exporting them, and the jobs that sum and close the books.

Any number of processes may run those jobs at once.
"""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime
from typing import get_args

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import select

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import HeavyJobs
from piecework.server.billing.context import BillingContext
from piecework.server.billing.parties import parties_of
from piecework.server.billing.statements import csv_export, queries
from piecework.server.billing.statements.queries import month_named, name_uses, one_of
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import accounts as account_rows
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework_metering.ledger import Book
from piecework_metering.statements import months, sums
from piecework_metering.statements.periods import Span
from piecework_metering.statements.tables import statements
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, TryLater
from piecework_schemas.pages import Page
from piecework_schemas.statements import AccountBook, Closing, Line, Statement, StatementSummary

_SUM_SECONDS = 5
#: How often to see whether a new hour has begun. An hourly timer would not survive restarts.
_POLL_SECONDS = 60
_SETTLING_PAUSES_SECONDS = (0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
_ACCOUNTS_AT_ONCE = 500


class OpenedStatement(Struct, frozen=True):
    """A statement that its caller may read, with what is needed to fetch its lines."""

    statement: Statement
    span: Span
    reader_id: str

    def file_name(self, extension: str) -> str:
        shown = self.statement
        draft = "" if shown.closed_at else "-draft"
        return f"{shown.account}-{shown.book}-{shown.month}{draft}.{extension}"


class Statements:
    def __init__(self, context: BillingContext, heavy_jobs: HeavyJobs) -> None:
        self._heavy_jobs = heavy_jobs
        self._context = context
        self._closed_in_hour: datetime | None = None

    def start(self, background: BackgroundJobs) -> None:
        background.every(_SUM_SECONDS, self.catch_up, name="Statements.catch_up")
        background.every(_POLL_SECONDS, self.close_hourly, name="Statements.close_hourly")

    async def page(
        self, caller: Caller, window: PageRequest, *, account: str | None = None
    ) -> Page[StatementSummary]:
        """The closed statements of both books, newest first."""
        stored = statements.c
        id = (stored.month + stored.book).label("id")
        columns = [stored[name] for name in StatementSummary.__struct_fields__]
        async with self._context.database.connection() as connection:
            owner = await accounts.readable(connection, caller, account)
            query = select(id, *columns).where(stored.owner_id == owner.id)
            return await newest_first(connection, query, id, window, months.summary_of)

    async def find(
        self, caller: Caller, book: str, month: str, *, account: str | None = None
    ) -> OpenedStatement:
        name, wanted = one_of("book", book, get_args(AccountBook)), month_named(month)
        turn = self._heavy_jobs.turn(caller.account_id)
        async with turn, self._context.database.snapshot() as connection:
            owner, now = (
                await accounts.readable(connection, caller, account),
                self._context.clock.now(),
            )
            read = await months.read(connection, Book(owner.id, name), wanted, owner.time_zone, now)
            if not read:
                raise NotFound(
                    f"There is no {name} statement for {month}. They run from the month of the "
                    'first entry to the present one, which is "current".'
                )
            summary, contents = read
            await name_uses(connection, [use for uses in contents.usage.values() for use in uses])
            await queries.name_subtotals(connection, contents.subtotals)
            figures = asdict(summary) | asdict(contents)
            if not summary.closed_at:
                parties = await parties_of(connection, self._context.shared.site, owner.id)
                figures |= parties._asdict()
        statement = Statement(
            **figures, account=owner.name, currency=self._context.settings.currency
        )
        return OpenedStatement(statement, months.span_of(owner.id, summary), caller.account_id)

    async def lines(self, found: OpenedStatement, window: PageRequest) -> Page[Line]:
        return await queries.page_of_lines(self._context.database, found.span, window)

    def as_csv(self, found: OpenedStatement) -> AsyncIterator[bytes]:
        shown, lines = found.statement, queries.batches(self._context.database, found.span)
        pieces = csv_export.pieces(lines, shown.currency, shown.time_zone, shown.opening_balance)
        return self._heavy_jobs.in_turns(found.reader_id, pieces)

    async def as_pdf(self, found: OpenedStatement) -> bytes:
        async with self._heavy_jobs.turn(found.reader_id):
            listed = await queries.read_lines(self._context.database, found.span, limits.PDF_LINES)
            return await asyncio.to_thread(
                _render, found.statement, listed[: found.statement.entries]
            )

    async def catch_up(self) -> bool:
        """Sums every entry so far. Returns False if it gave up waiting for a slow commit."""
        database = self._context.database
        async with database.connection() as connection:
            if not (watermark := await sums.read_watermark(connection)):
                return True
        if not await self._settles(watermark):
            return False
        more = True
        while more:
            async with database.transaction() as connection:
                more = await sums.advance(connection, watermark)
        return True

    async def close_hourly(self) -> None:
        now = self._context.clock.now()
        hour = now.replace(minute=0, second=0, microsecond=0)
        if hour != self._closed_in_hour and await self.catch_up():
            await self._close_all(now)
            self._closed_in_hour = hour

    async def close(self, caller: Caller) -> Closing:
        """Close every month that is over, without waiting for the hour."""
        caller.require_operator("manage")
        now = self._context.clock.now()
        if not await self.catch_up():
            raise TryLater("A transaction that moves money is slow to end. Try again shortly.")
        return Closing(await self._close_all(now))

    async def _settles(self, watermark: sums.Watermark) -> bool:
        if not watermark.writers:
            return True
        for seconds in _SETTLING_PAUSES_SECONDS:
            await asyncio.sleep(seconds)
            async with self._context.database.connection() as connection:
                if await sums.is_settled(connection, watermark):
                    return True
        return False

    async def _close_all(self, now: datetime) -> int:
        closed, zones = 0, await self._time_zones(after="")
        with BatchRun() as batch:
            while zones:
                for book in await self._due(zones, now, batch):
                    with batch.item(book.owner_id):
                        while await self._close_next(book, zones[book.owner_id], now):
                            closed += 1
                zones = await self._time_zones(after=next(reversed(zones)))
        if closed:
            self._context.webhooks.sender.wake()
        return closed

    async def _due(self, zones: dict[str, str], now: datetime, batch: BatchRun) -> list[Book]:
        """One zone at a time, because a zone that another machine accepted may be unknown here."""
        due = []
        async with self._context.database.connection() as connection:
            for zone in set(zones.values()):
                with batch.item(zone):
                    there = {id: zone for id, own in zones.items() if own == zone}
                    due += await months.due(connection, there, now)
        return due

    async def _time_zones(self, after: str) -> dict[str, str]:
        query = select(account_rows.c.id, account_rows.c.time_zone).where(account_rows.c.id > after)
        async with self._context.database.connection() as connection:
            rows = await connection.execute(
                query.order_by(account_rows.c.id).limit(_ACCOUNTS_AT_ONCE)
            )
        return {row.id: row.time_zone for row in rows}

    async def _close_next(self, book: Book, time_zone: str, now: datetime) -> bool:
        async with self._context.database.transaction() as connection:
            parties = await parties_of(connection, self._context.shared.site, book.owner_id)
            if summary := await months.close_next(connection, book, time_zone, now, parties):
                await self._context.webhooks.emit(
                    connection, book.owner_id, "statement.closed", summary
                )
        return summary is not None


def _render(statement: Statement, listed: list[Line]) -> bytes:
    from piecework.server.billing.statements import pdf_export

    return pdf_export.render(statement, listed)
