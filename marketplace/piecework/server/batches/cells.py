"""Reads a cell as the type of its field, and says why where that would be a guess."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple

from piecework_schemas.documents.reader import read_value
from piecework_schemas.documents.schema_coercion import BOOLEAN_WORDS, branches, types_of
from piecework_schemas.errors import InvalidInput, quoted

#: A spreadsheet writes its truth values in its own language.
_BOOLEANS = (
    BOOLEAN_WORDS
    | dict.fromkeys(("1", "y", "wahr", "vrai", "verdadero", "vero", "waar"), True)
    | dict.fromkeys(("0", "n", "falsch", "faux", "falso", "onwaar"), False)
)
_EXPECTED = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a JSON list, like ["a", "b"]',
    "object": 'a JSON object, like {"a": 1}',
}
_GAPS = " '\u2019\u00a0\u202f\u2009"
_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"(?P<sign>[-+\u2212]?)(?=[{mark}]?\d)"
        rf"(?P<whole>\d{{0,40}}|[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{2,3}}){{0,9}}"
        rf"[{other}{_GAPS}]\d{{3}})"
        rf"(?:[{mark}](?P<part>\d{{0,40}}))?(?P<power>[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
#: How a spreadsheet writes a long number into a CSV file, with most of its digits lost.
_ROUNDED = re.compile(r"\d[.,]\d{1,14}E\+(1[1-9]|2\d)")
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt(summe|ergebnis)?):?", re.IGNORECASE)
_EXACT_DIGITS = 15
_DAY = re.compile(r"(\d{1,4})([-./])(\d{1,2})\2(\d{1,4})(?:[ T](.+))?", re.ASCII)
_AS_TEXT = "Format the column as text, and enter it again."


class BadCell(ValueError):
    """The message names the value, the cause and the way out."""


class Unreadable(NamedTuple):
    """A workbook's cell that has no value to give."""

    shown: str
    cause: str


class Padded(NamedTuple):
    """A workbook's number that is shown with leading zeros."""

    number: int
    shown: str


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def as_json(cell: object) -> object:
    """A cell that no field takes, or that could not be read."""
    if isinstance(cell, Unreadable | Padded):
        return cell.shown
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    if isinstance(cell, date | time):
        return cell.isoformat()
    return str(cell) if isinstance(cell, timedelta) else cell


def is_totals(cells: Iterable[object]) -> bool:
    """Whether a row has a word such as "Total", and then only numbers."""
    label, *sums = [cell for cell in cells if not is_blank(cell)] or [""]
    are_numbers = all(_readings(str(as_json(cell)).strip()) for cell in sums)
    return bool(_TOTAL.fullmatch(str(label).strip()) and sums and are_numbers)


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks of those texts that can be read as a number in only one way."""
    return {mark for each in map(_readings, texts) if len(each) == 1 for mark in each}


def date_orders(texts: Iterable[str]) -> set[str]:
    """What comes first, "day" or "month", in those dates that can be read in only one way."""
    days = filter(None, map(_DAY.fullmatch, texts))
    orders = (_date_order(day) for day in days if day[2] != "." and len(day[4]) == 4)
    return set(filter(None, orders))


class CellReader:
    """Reads the cells of one column."""

    def __init__(self, schema: dict[str, Any], zone: tzinfo) -> None:
        self._types = types_of(schema)
        self._zone = zone
        every = branches(schema)
        self._format = next((each["format"] for each in every if "format" in each), None)
        choices = [it for each in every for it in each.get("enum", ()) if isinstance(it, str)]
        self._choices = {it.casefold(): it for it in choices} | {it: it for it in choices}
        self._is_code = bool(self._format or choices or any("pattern" in it for it in every))
        self._is_text = "string" in self._types or not self._types
        self.takes_numbers = not self._is_text and bool(self._types & {"integer", "number"})
        self.takes_dates = self._format in ("date", "date-time")
        #: The column's decimal mark, and what comes first in its dates, if those are known.
        self.decimal: str | None = None
        self.date_order: str | None = None
        #: Whether `1.234` has a decimal point unless the column shows otherwise.
        self.assumes_point = False

    def read(self, cell: object) -> object:
        if isinstance(cell, str):
            return self._text(cell) if self._is_text else self._parsed(cell.strip())
        if isinstance(cell, Unreadable):
            raise BadCell(cell.cause)
        if isinstance(cell, Padded):
            return self.read(cell.shown if self._is_text else cell.number)
        if isinstance(cell, datetime) and self._format == "date-time":
            return cell.replace(tzinfo=self._zone).isoformat()
        if isinstance(cell, bool):
            return str(cell).upper() if self._types == {"string"} else cell
        return self._number_cell(cell) if isinstance(cell, int | float) else as_json(cell)

    def _number_cell(self, number: float) -> object:
        if self._types & {"number"} or not self._types:
            return number
        if isinstance(number, float) and abs(number) >= 10**_EXACT_DIGITS:
            raise BadCell(f"{number:g} has lost digits, as a spreadsheet keeps 15. {_AS_TEXT}")
        if number == int(number):
            number = int(number)
        if "integer" in self._types:
            return number
        text = str(number) if isinstance(number, int) else f"{Decimal(f'{number:.15g}'):f}"
        return self.read(text)

    def _text(self, text: str) -> str:
        self._refuse_rounded(text)
        if not self._is_code:
            return text
        text = text.strip()
        if self.takes_dates:
            if not (day := _DAY.fullmatch(text)):
                raise BadCell(f"{quoted(text)} is not a date. Write it as YYYY-MM-DD.")
            return self._moment(day)
        return self._choices.get(text) or self._choices.get(text.casefold(), text)

    def _moment(self, written: re.Match[str]) -> str:
        """A text that is no date is left for the field's schema to refuse."""
        day = _day(written, self.date_order)
        with suppress(ValueError):
            clock = time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", written[5] or "00:00"))
            moment = datetime.combine(date(*day), clock)
            if self._format == "date":
                return moment.date().isoformat() if clock == time() else written[0]
            if not clock.tzinfo:
                return moment.replace(tzinfo=self._zone).isoformat()
            return written[0] if "T" in written[0] else moment.isoformat()
        return written[0]

    def _parsed(self, text: str) -> object:
        if self.takes_numbers and (readings := _readings(text)):
            return self._number(text, readings)
        if "boolean" in self._types and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if "null" in self._types and text == "null":
            return None
        if text.startswith(("[", "{")):
            with suppress(InvalidInput):
                return read_value(text, "json")
        expected = " or ".join(words for kind, words in _EXPECTED.items() if kind in self._types)
        raise BadCell(f"{quoted(text)} is not {expected or 'null'}.")

    def _number(self, text: str, readings: dict[str, Decimal]) -> int | float:
        is_whole = "number" not in self._types
        if is_whole:
            self._refuse_rounded(text)
        if self.decimal in readings:
            number = readings[self.decimal]
        elif len(set(readings.values())) == 1:
            number = next(iter(readings.values()))
        elif self.assumes_point and "." in text and not is_whole:
            number = readings["."]
        else:
            low, high = sorted(readings.values(), key=abs)
            raise BadCell(
                f"{quoted(text)} could be {low.normalize():f} or {high}. Say which mark is the "
                'decimal one: --decimal "," or --decimal "."'
            )
        if not math.isfinite(number):
            raise BadCell(f"{quoted(text)} is too large a number.")
        is_written_whole = is_whole or number.as_tuple().exponent == 0
        return int(number) if is_written_whole and number == int(number) else float(number)

    def _refuse_rounded(self, text: str) -> None:
        if _ROUNDED.fullmatch(text):
            raise BadCell(f"{quoted(text)} is a long number that lost digits in saving. {_AS_TEXT}")


def _readings(text: str) -> dict[str, Decimal]:
    """By decimal mark, the number that the text is with that mark."""
    readings = {}
    for mark, pattern in _NUMBER_BY_MARK.items():
        if found := pattern.fullmatch(text):
            sign = "" if found["sign"] in ("", "+") else "-"
            whole = re.sub(r"\D", "", found["whole"])
            readings[mark] = Decimal(f"{sign}0{whole}.{found['part'] or ''}{found['power'] or ''}")
    return readings


def _date_order(written: re.Match[str]) -> str | None:
    """With dots, the day comes first everywhere."""
    if written[2] == "." or int(written[1]) > 12:
        return "day"
    return "month" if int(written[3]) > 12 else None


def _day(written: re.Match[str], usual_order: str | None) -> tuple[int, int, int]:
    """The year, month and day."""
    first, second, last = int(written[1]), int(written[3]), int(written[4])
    if len(written[1]) == 4:
        return first, second, last
    order = _date_order(written) or usual_order
    if len(written[4]) != 4 or not (order or first == second):
        raise BadCell(
            f"{quoted(written[0])} could be more than one date. Write it as YYYY-MM-DD, "
            "or send the workbook as xlsx."
        )
    return (last, second, first) if order == "day" else (last, first, second)
