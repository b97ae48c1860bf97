"""Exports a statement, or any list of entries, as CSV."""

from collections.abc import AsyncIterator, Iterable
from functools import lru_cache
from zoneinfo import ZoneInfo

from piecework.server.spreadsheets import as_text, csv_header, csv_lines
from piecework_schemas import wire
from piecework_schemas.money import Money
from piecework_schemas.statements import Line

_COLUMNS = (
    *("posted_at", "day", "kind", "reference", "amount", "balance", "currency", "late"),
    *("task_id", "agent", "capability", "key_id", "key", "note", "metadata", "plan"),
)
_REMEMBERED = 4096


async def pieces(
    batches: AsyncIterator[list[Line]],
    currency: str,
    time_zone: str,
    opening_balance: int | None = None,
) -> AsyncIterator[bytes]:
    """The cells that the platform wrote need no quoting, and the others repeat. So joining them
    takes a fraction of the time that `csv.writer` does.

    Lines that are only a selection have no opening balance, and so no running one."""
    yield csv_header(_COLUMNS)
    balance, zone = int(opening_balance or 0), ZoneInfo(time_zone)
    amount_of, texts_of = lru_cache(_REMEMBERED)(Money.__str__), lru_cache(_REMEMBERED)(_texts)
    async for lines in batches:
        rows = []
        for line in lines:
            balance += line.amount
            at = line.posted_at
            rows.append(
                f"{at.isoformat('T', 'microseconds').removesuffix('+00:00')}Z,"
                f"{at.astimezone(zone).date().isoformat()},{line.kind},{line.reference},"
                f"{amount_of(line.amount)},"
                f"{'' if opening_balance is None else str(Money(balance))},{currency},"
                f"{'yes' if line.late else 'no'},{line.task_id or ''},"
                f"{texts_of(line.agent, line.capability, line.key_id, line.key, line.note)},"
                f"{_labels_cell(line.metadata) if line.metadata else ''},"
                f"{texts_of(line.plan) if line.plan else ''}\r\n"
            )
        yield "".join(rows).encode()


def _texts(*texts: str | None) -> str:
    """The cells where users' own words stand."""
    return _encoded(map(as_text, texts))


def _labels_cell(labels: dict[str, str]) -> str:
    """JSON. Its semicolons are escaped, so that none can begin a cell that holds a formula."""
    return _encoded([wire.encode(labels).decode().replace(";", r"\u003b")])


def _encoded(row: Iterable[str]) -> str:
    return csv_lines([row]).removesuffix("\r\n")
