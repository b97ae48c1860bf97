"""Exports a statement as CSV, guarded against CSV injection.

No user's text can become a formula, a number or a date in a spreadsheet.
"""

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterable
from functools import lru_cache
from zoneinfo import ZoneInfo

from piecework_schemas import wire
from piecework_schemas.money import Money
from piecework_schemas.statements import Line, Statement

_COLUMNS = (
    *("posted_at", "day", "kind", "reference", "amount", "balance", "currency", "late"),
    *("task_id", "agent", "capability", "key_id", "key", "note", "metadata"),
)
_REMEMBERED = 4096
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
#: Text that does not begin with a letter, and words that a spreadsheet converts to values.
_CONVERTIBLE = re.compile(rf"[\W\d]|(true|false)\s*$|({_MONTHS})[a-z]*[ ./-]*\d", re.IGNORECASE)
#: Where the list separator is a semicolon, a spreadsheet begins a new cell after each.
_INNER_FORMULA = re.compile(r'([;\t\r\n])(?=[\s"]*[-+=@])')


async def pieces(statement: Statement, batches: AsyncIterator[list[Line]]) -> AsyncIterator[bytes]:
    """The cells that the platform wrote need no quoting, and the others repeat. So joining them
    takes a fraction of the time that `csv.writer` does."""
    # Without the byte order mark, Excel reads UTF-8 as the system's code page.
    yield BOM_UTF8 + f"{_encoded(_COLUMNS)}\r\n".encode()
    balance, zone = int(statement.opening_balance), ZoneInfo(statement.time_zone)
    amount_of, texts_of = lru_cache(_REMEMBERED)(Money.__str__), lru_cache(_REMEMBERED)(_texts)
    async for lines in batches:
        rows = []
        for line in lines:
            balance += line.amount
            at = line.posted_at
            rows.append(
                f"{at.isoformat('T', 'microseconds').removesuffix('+00:00')}Z,"
                f"{at.astimezone(zone).date().isoformat()},{line.kind},{line.reference},"
                f"{amount_of(line.amount)},{Money(balance)!s},{statement.currency},"
                f"{'yes' if line.late else 'no'},{line.task_id or ''},"
                f"{texts_of(line.agent, line.capability, line.key_id, line.key, line.note)},"
                f"{_labels_cell(line.metadata) if line.metadata else ''}\r\n"
            )
        yield "".join(rows).encode()


def _texts(*texts: str | None) -> str:
    """The cells where users' own words stand."""
    return _encoded(map(_as_text, texts))


def _labels_cell(labels: dict[str, str]) -> str:
    """JSON. Its semicolons are escaped, so that none can begin a cell that holds a formula."""
    return _encoded([wire.encode(labels).decode().replace(";", r"\u003b")])


def _as_text(text: str | None) -> str:
    if not text:
        return ""
    if _INNER_FORMULA.search(text):
        text = _INNER_FORMULA.sub(r"\1'", text)
    return f"'{text}" if _CONVERTIBLE.match(text) else text


def _encoded(row: Iterable[str]) -> str:
    csv.writer(written := io.StringIO()).writerow(row)
    return written.getvalue().removesuffix("\r\n")
