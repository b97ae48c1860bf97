"""An account's statements: listed, added up, line by line, and as files."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, get_args

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import select

from piecework.server.billing import book_lines, statement_csv
from piecework.server.billing.book_names import name_uses
from piecework.server.billing.book_queries import month_named, one_of
from piecework.server.market import accounts
from piecework.server.market.callers import Caller
from piecework.server.store.paging import Window, newest_first
from piecework_metering.ledger import Book
from piecework_metering.statements import months
from piecework_metering.statements.periods import Span
from piecework_metering.statements.tables import statements
from piecework_schemas import limits
from piecework_schemas.errors import NotFound
from piecework_schemas.pages import Page
from piecework_schemas.statements import AccountBook, Line, Statement, StatementSummary

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


class Found(Struct, frozen=True):
    """A statement that its caller may read, and the way to its lines."""

    statement: Statement
    span: Span
    reader_id: str

    def file_name(self, extension: str) -> str:
        shown = self.statement
        draft = "" if shown.closed_at else "-draft"
        return f"{shown.account}-{shown.book}-{shown.month}{draft}.{extension}"


async def page(
    market: "Marketplace", caller: Caller, window: Window, *, account: str | None = None
) -> Page[StatementSummary]:
    """The closed ones of both books, the newest first."""
    stored = statements.c
    id = (stored.month + stored.book).label("id")
    columns = [stored[name] for name in StatementSummary.__struct_fields__]
    async with market.database.connection() as connection:
        whose = await accounts.readable(connection, caller, account)
        query = select(id, *columns).where(stored.owner_id == whose.id)
        return await newest_first(connection, query, id, window, months.summary_of)


async def find(
    market: "Marketplace", caller: Caller, book: str, month: str, *, account: str | None = None
) -> Found:
    name, wanted = one_of("book", book, get_args(AccountBook)), month_named(month)
    turn = market.admission.heavy_jobs.turn(caller.account_id)
    async with turn, market.database.snapshot() as connection:
        whose, now = await accounts.readable(connection, caller, account), market.clock.now()
        read = await months.read(connection, Book(whose.id, name), wanted, whose.time_zone, now)
        if not read:
            raise NotFound(
                f"There is no {name} statement for {month}. They run from the month of the first "
                'entry to the present one, which is "current".'
            )
        summary, contents = read
        await name_uses(connection, [use for uses in contents.usage.values() for use in uses])
    figures = asdict(summary) | asdict(contents)
    statement = Statement(**figures, account=whose.name, currency=market.settings.currency)
    return Found(statement, months.span_of(whose.id, summary), caller.account_id)


async def lines(market: "Marketplace", found: Found, window: Window) -> Page[Line]:
    return await book_lines.page(market.database, found.span, window)


async def as_csv(market: "Marketplace", found: Found) -> AsyncIterator[bytes]:
    """Each piece takes a turn of its own, so a slow download holds nothing."""
    pieces = statement_csv.pieces(found.statement, book_lines.batches(market.database, found.span))
    while True:
        async with market.admission.heavy_jobs.turn(found.reader_id, is_begun=True):
            piece = await anext(pieces, None)
        if piece is None:
            return
        yield piece


async def as_pdf(market: "Marketplace", found: Found) -> bytes:
    async with market.admission.heavy_jobs.turn(found.reader_id):
        listed = await book_lines.first_of(market.database, found.span, limits.PDF_LINES)
        return await asyncio.to_thread(_render, found.statement, listed[: found.statement.entries])


def _render(statement: Statement, listed: list[Line]) -> bytes:
    from piecework.server.billing import statement_pdf

    return statement_pdf.render(statement, listed)
