"""Exports a statement, or any list of entries, as CSV."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

from piecework.server.spreadsheets import as_json_text, as_text, csv_header, csv_lines
from piecework_schemas.money import Money
from piecework_schemas.statements import Line

_COLUMNS = (
    *("posted_at", "day", "kind", "reference", "amount", "balance", "currency", "late"),
    *("task_id", "agent", "capability", "key_id", "key", "note", "metadata", "plan"),
)
_REMEMBERED = 4096
#: Between so many lines the event loop serves others, and the reading of the next batch.
_LINES_PER_TURN = 100


async def pieces(
    batches: AsyncIterator[list[Line]],
    currency: str,
    time_zone: str,
    opening_balance: int | None = None,
) -> AsyncIterator[bytes]:
    """PostgreSQL reads each batch while the one before it is encoded.

    Lines that are only a selection have no opening balance, and so no running one.
    """
    yield csv_header(_COLUMNS)
    encoder, lines = _Encoder(currency, time_zone, opening_balance), await anext(batches, None)
    while lines:
        lines, piece = await asyncio.gather(anext(batches, None), encoder.encode(lines))
        yield piece


class _Encoder:
    """The cells that the platform wrote need no quoting, and the others repeat. So joining them
    takes a fraction of the time that `csv.writer` does."""

    def __init__(self, currency: str, time_zone: str, opening_balance: int | None) -> None:
        self._currency = currency
        self._balance = opening_balance
        # A charge's fee and cut are neighbours, with one time.
        self._times = lru_cache(1)(partial(_times, ZoneInfo(time_zone)))
        self._amount = lru_cache(_REMEMBERED)(Money.__str__)
        self._texts = lru_cache(_REMEMBERED)(_texts)

    async def encode(self, lines: list[Line]) -> bytes:
        rows: list[str] = []
        for start in range(0, len(lines), _LINES_PER_TURN):
            await asyncio.sleep(0)
            rows += map(self._row, lines[start : start + _LINES_PER_TURN])
        return "".join(rows).encode()

    def _row(self, line: Line) -> str:
        balance = ""
        if self._balance is not None:
            self._balance += line.amount
            balance = str(Money(self._balance))
        return (
            f"{self._times(line.posted_at)},{line.kind},{line.reference},"
            f"{self._amount(line.amount)},{balance},{self._currency},"
            f"{'yes' if line.late else 'no'},{line.task_id or ''},"
            f"{self._texts(line.agent, line.capability, line.key_id, line.key, line.note)},"
            f"{_encoded([as_json_text(line.metadata)]) if line.metadata else ''},"
            f"{self._texts(line.plan) if line.plan else ''}\r\n"
        )


def _times(zone: ZoneInfo, at: datetime) -> str:
    """The moment in UTC, and its day in the account's time zone."""
    moment = at.isoformat("T", "microseconds").removesuffix("+00:00")
    return f"{moment}Z,{at.astimezone(zone).date().isoformat()}"


def _texts(*texts: str | None) -> str:
    """The cells where users' own words stand."""
    return _encoded(map(as_text, texts))


def _encoded(row: Iterable[str]) -> str:
    return csv_lines([row]).removesuffix("\r\n")
