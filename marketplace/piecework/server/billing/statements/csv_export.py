"""Exports a statement as CSV, guarded against CSV injection.

No user's text can become a formula, a number or a date in a spreadsheet.
"""

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterable
from zoneinfo import ZoneInfo

from piecework_schemas.money import Money
from piecework_schemas.statements import Line, Statement

_COLUMNS = (
    *("posted_at", "day", "kind", "reference", "amount", "balance", "currency", "late"),
    *("task_id", "agent", "capability", "key_id", "key", "note"),
)
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
#: Text that does not begin with a letter, and words that a spreadsheet converts to values.
_CONVERTIBLE = re.compile(rf"[\W\d]|(true|false)\s*$|({_MONTHS})[a-z]*[ ./-]*\d", re.IGNORECASE)
#: Where the list separator is a semicolon, a spreadsheet begins a new cell after each.
_INNER_FORMULA = re.compile(r'([;\t\r\n])(?=[\s"]*[-+=@])')


async def pieces(statement: Statement, batches: AsyncIterator[list[Line]]) -> AsyncIterator[bytes]:
    # Without the byte order mark, Excel reads UTF-8 as the system's code page.
    yield BOM_UTF8 + _encoded([_COLUMNS])
    balance, zone = int(statement.opening_balance), ZoneInfo(statement.time_zone)
    async for lines in batches:
        rows = []
        for line in lines:
            balance += line.amount
            rows.append(_row(line, zone, Money(balance), statement.currency))
        yield _encoded(rows)


def _row(line: Line, zone: ZoneInfo, balance: Money, currency: str) -> tuple[object, ...]:
    return (
        line.posted_at.isoformat(timespec="microseconds").replace("+00:00", "Z"),
        line.posted_at.astimezone(zone).date(),
        line.kind,
        line.reference,
        line.amount,
        balance,
        currency,
        "yes" if line.late else "no",
        line.task_id,
        *map(_as_text, (line.agent, line.capability, line.key_id, line.key, line.note)),
    )


def _as_text(text: str | None) -> str:
    if not text:
        return ""
    if _INNER_FORMULA.search(text):
        text = _INNER_FORMULA.sub(r"\1'", text)
    return f"'{text}" if _CONVERTIBLE.match(text) else text


def _encoded(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(written := io.StringIO()).writerows(rows)
    return written.getvalue().encode()
