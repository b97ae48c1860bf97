"""A book's entries, a page at a time or all in turn."""

import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

from piecework.server.billing.book_names import name_lines
from piecework.server.store.database import Database
from piecework.server.store.paging import Window, bad_cursor
from piecework_metering.statements import lines
from piecework_metering.statements.lines import Place
from piecework_metering.statements.periods import Span
from piecework_schemas.pages import Page
from piecework_schemas.statements import Line

#: A batch is read and written out on the event loop, where paid calls wait for it.
_LINES_AT_ONCE = 1_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_CURSOR = re.compile(r"(\d{1,17})\.(\w+)\.(.+)", re.ASCII)


async def page(database: Database, span: Span, window: Window) -> Page[Line]:
    after = _place_in(window.cursor) if window.cursor else None
    found = await first_of(database, span, window.limit + 1, after)
    shown = found[: window.limit]
    return Page(shown, _cursor_at(shown[-1]) if found[len(shown) :] else None)


async def batches(database: Database, span: Span) -> AsyncIterator[list[Line]]:
    """No connection is kept between two, however slowly they are taken."""
    after = None
    while found := await first_of(database, span, _LINES_AT_ONCE, after):
        yield found
        after = Place.of(found[-1])


async def first_of(
    database: Database, span: Span, limit: int, after: Place | None = None
) -> list[Line]:
    async with database.snapshot() as connection:
        found = await lines.page(connection, span, after, limit)
        await name_lines(connection, found)
    return found


def _cursor_at(line: Line) -> str:
    return f"{(line.posted_at - _EPOCH) // _MICROSECOND}.{line.kind}.{line.reference}"


def _place_in(cursor: str) -> Place:
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise bad_cursor()
    return Place(_EPOCH + int(parts[1]) * _MICROSECOND, parts[3], parts[2])
