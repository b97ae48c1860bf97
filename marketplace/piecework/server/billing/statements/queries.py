"""What statements and reports share: date filters, pages of entries, and names for ids."""

import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import TypeVar

from msgspec import Struct
from sqlalchemy import case, exists, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import WEB_KEY_ID
from piecework.server.db.database import Database, among
from piecework.server.db.pagination import PageRequest, bad_cursor
from piecework.server.db.tables.market import accounts, api_keys, listings
from piecework.server.db.tables.signin import members
from piecework.server.db.tables.tasks import task_labels, tasks
from piecework_metering.statements import lines
from piecework_metering.statements.lines import LineCursor
from piecework_metering.statements.periods import Days, Month, Span, day_at
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.pages import Page
from piecework_schemas.statements import Line, Subtotal, Use

_MONTH = re.compile(r"2\d{3}-(0[1-9]|1[0-2])", re.ASCII)
_DAY = re.compile(r"2\d{3}-\d\d-\d\d", re.ASCII)

Word = TypeVar("Word", bound=str)
#: A batch is decoded on the event loop, so a large one would delay paid calls.
_LINES_AT_ONCE = 4_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_CURSOR = re.compile(r"(\d{1,17})\.(\w+)\.(.+)", re.ASCII)


class DateFilter(Struct, frozen=True, kw_only=True):
    """A month, or days from `first` to `last`, as they were typed. By default, this month."""

    month: str | None = None
    first: str | None = None
    last: str | None = None

    def days(self, time_zone: str, now: datetime) -> Days:
        if self.month and (self.first or self.last):
            raise InvalidRequest("Give either month, or from and to.")
        if not (self.first or self.last):
            month = month_named(self.month) or Month.at(now, time_zone)
            return Days(month.first_day, month.last_day, time_zone)
        last = _day("to", self.last) if self.last else day_at(now, time_zone)
        first = _day("from", self.first) if self.first else last.replace(day=1)
        if first > last:
            raise InvalidRequest(f"from is {first}, which is after the last day, {last}.")
        if (last - first).days >= limits.REPORT_DAYS:
            raise InvalidRequest(
                f"from and to may span {limits.REPORT_DAYS} days. Ask for it in parts."
            )
        return Days(first, last, time_zone)


def month_named(text: str | None) -> Month | None:
    """Parses a month. None stands for the current one."""
    if not text or text == "current":
        return None
    if not _MONTH.fullmatch(text):
        raise InvalidRequest(
            f'{quoted(text)} is not a month. Write one like 2027-07, or "current".'
        )
    return Month.parse(text)


def one_of(name: str, given: str, choices: tuple[Word, ...]) -> Word:
    if given not in choices:
        raise InvalidRequest(
            f"{name} is {quoted(given)}, but must be one of: {', '.join(choices)}."
        )
    return choices[choices.index(given)]


async def name_uses(connection: AsyncConnection, uses: Sequence[Use]) -> None:
    """Fills in the names of keys and listings. A capability's name is its id."""
    names = await names_of(connection, {use.id for use in uses})
    for use in uses:
        use.name = names.get(use.id, use.id)


async def name_subtotals(connection: AsyncConnection, subtotals: Sequence[Subtotal]) -> None:
    names = await names_of(connection, {each.agent for each in subtotals})
    for each in subtotals:
        each.agent = names.get(each.agent, each.agent)


async def name_lines(connection: AsyncConnection, lines: Sequence[Line]) -> None:
    names = await names_of(connection, {id for line in lines for id in (line.agent, line.key_id)})
    for line in lines:
        line.agent, line.key = names.get(line.agent, line.agent), names.get(line.key_id)


async def page_of_lines(database: Database, span: Span, window: PageRequest) -> Page[Line]:
    after = _parse_cursor(window.cursor) if window.cursor else None
    found = await read_lines(database, span, window.limit + 1, after)
    shown = found[: window.limit]
    return Page(shown, _cursor_at(shown[-1]) if found[len(shown) :] else None)


async def batches(database: Database, span: Span) -> AsyncIterator[list[Line]]:
    """No connection is held between batches, however slowly they are consumed."""
    after = None
    while found := await read_lines(database, span, _LINES_AT_ONCE, after):
        yield found
        after = LineCursor.of(found[-1])


async def read_lines(
    database: Database, span: Span, limit: int, after: LineCursor | None = None
) -> list[Line]:
    async with database.snapshot() as connection:
        found = await lines.page(connection, span, after, limit)
        await name_lines(connection, found)
        if span.book == "wallet":
            await _label_lines(connection, span.owner_id, found)
    return found


async def _label_lines(connection: AsyncConnection, owner_id: str, lines: Sequence[Line]) -> None:
    """An account that uses no labels is spared a look-up for each line."""
    if await connection.scalar(select(exists().where(task_labels.c.account_id == owner_id))):
        these = among(tasks.c.id, {line.task_id for line in lines if line.task_id})
        rows = await connection.execute(select(tasks.c.id, tasks.c.metadata).where(these))
        labels = {row.id: row.metadata for row in rows}
        for line in lines:
            line.metadata = labels.get(line.task_id)


def _day(name: str, text: str) -> date:
    if _DAY.fullmatch(text):
        with suppress(ValueError):
            return date.fromisoformat(text)
    raise InvalidRequest(f"{name} is {quoted(text)}, which is not a day. Write it like 2027-07-31.")


async def names_of(
    connection: AsyncConnection, ids: Collection[str | None]
) -> dict[str | None, str]:
    if not (wanted := [id for id in ids if id]):
        return {}
    member = members.c
    whose = case((member.id == member.account_id, ""), else_=" (" + member.name + ")")
    keys = select(api_keys.c.id, (api_keys.c.name + whose).label("name")).join(members)
    keys = keys.where(among(api_keys.c.id, wanted))
    people = select(member.id, "Web app" + whose).where(among(member.id, wanted))
    agents = select(listings.c.id, accounts.c.name + "/" + listings.c.name).join(accounts)
    agents = agents.where(among(listings.c.id, wanted))
    found = await connection.execute(keys.union_all(people, agents))
    return {WEB_KEY_ID: "Web app"} | {row.id: row.name for row in found}


def _cursor_at(line: Line) -> str:
    return f"{(line.posted_at - _EPOCH) // _MICROSECOND}.{line.kind}.{line.reference}"


def _parse_cursor(cursor: str) -> LineCursor:
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise bad_cursor()
    return LineCursor(_EPOCH + int(parts[1]) * _MICROSECOND, parts[3], parts[2])
