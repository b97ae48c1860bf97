"""Which books, days and months a caller has asked for."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import TypeVar

from msgspec import Struct

from piecework_metering.statements.periods import Days, Month, day_at
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted

_MONTH = re.compile(r"2\d{3}-(0[1-9]|1[0-2])", re.ASCII)
_DAY = re.compile(r"2\d{3}-\d\d-\d\d", re.ASCII)

Word = TypeVar("Word", bound=str)


class When(Struct, frozen=True, kw_only=True):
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
    """None stands for the present one."""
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


def _day(name: str, text: str) -> date:
    if _DAY.fullmatch(text):
        with suppress(ValueError):
            return date.fromisoformat(text)
    raise InvalidRequest(f"{name} is {quoted(text)}, which is not a day. Write it like 2027-07-31.")
