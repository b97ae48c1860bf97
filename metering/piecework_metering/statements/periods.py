"""Days and months in a time zone, and the instants at which they begin."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from msgspec import Struct


def start_of(day: date, time_zone: str) -> datetime:
    """If a clock change skips midnight, this is the change. If it repeats midnight, the first."""
    return datetime.combine(day, time(), ZoneInfo(time_zone)).astimezone(UTC)


def day_at(moment: datetime, time_zone: str) -> date:
    return moment.astimezone(ZoneInfo(time_zone)).date()


class Month(NamedTuple):
    year: int
    number: int

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(int(text[:4]), int(text[5:]))

    @classmethod
    def at(cls, moment: datetime, time_zone: str) -> Self:
        day = day_at(moment, time_zone)
        return cls(day.year, day.month)

    def __str__(self) -> str:
        return f"{self.year}-{self.number:02d}"

    @property
    def first_day(self) -> date:
        return date(self.year, self.number, 1)

    @property
    def last_day(self) -> date:
        return self.following.first_day - timedelta(days=1)

    @property
    def following(self) -> "Month":
        return Month(self.year + self.number // 12, self.number % 12 + 1)

    @property
    def previous(self) -> "Month":
        day = self.first_day - timedelta(days=1)
        return Month(day.year, day.month)

    def since(self, earlier: "Month") -> int:
        return (self.year - earlier.year) * 12 + self.number - earlier.number

    def end(self, time_zone: str) -> datetime:
        return start_of(self.following.first_day, time_zone)


class Calendar(Struct, frozen=True):
    """An account's months. One that began before a change of time zone ends in the old zone."""

    time_zone: str
    #: Earlier zones, oldest first, each with the last month that it applies to.
    earlier: tuple[tuple[Month, str], ...] = ()

    def zone_of(self, month: Month) -> str:
        return next((zone for last, zone in self.earlier if month <= last), self.time_zone)

    def end(self, month: Month) -> datetime:
        return month.end(self.zone_of(month))

    def month_at(self, moment: datetime) -> Month:
        month = Month.at(moment, "UTC").previous
        while self.end(month) <= moment:
            month = month.following
        return month


class Days(Struct, frozen=True):
    """From the start of `first` to the end of `last`."""

    first: date
    last: date
    time_zone: str

    def each(self) -> list[date]:
        return [self.first + timedelta(days=n) for n in range((self.last - self.first).days + 1)]

    def bounds(self) -> list[datetime]:
        """When each day begins, and then when the last one ends."""
        days = [*self.each(), self.last + timedelta(days=1)]
        return [start_of(day, self.time_zone) for day in days]


class Span(Struct, frozen=True, kw_only=True):
    """A time range of one book. With `number`, it selects that statement's entries."""

    owner_id: str
    book: str
    starts_at: datetime
    ends_at: datetime
    number: int | None = None


class FilteredSpan(Span, frozen=True, kw_only=True):
    """Only the entries whose kind begins with one of `kinds`."""

    kinds: list[str]
