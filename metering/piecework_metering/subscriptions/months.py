"""When a subscription's months end."""

from calendar import monthrange
from datetime import UTC, datetime
from zoneinfo import ZoneInfo


def month_around(moment: datetime, anchor: datetime, time_zone: str) -> tuple[datetime, datetime]:
    """The start and the end of the month, counted from `anchor`, that has `moment` in it."""
    local = anchor.astimezone(ZoneInfo(time_zone))
    count = max(0, (moment.year - local.year) * 12 + moment.month - local.month - 2)
    while _months_after(local, count + 1) <= moment:
        count += 1
    return _months_after(local, count), _months_after(local, count + 1)


def _months_after(anchor: datetime, count: int) -> datetime:
    """On the same day at the same time, or on the last day of a month that is too short."""
    year, month = divmod(anchor.year * 12 + anchor.month - 1 + count, 12)
    day = min(anchor.day, monthrange(year, month + 1)[1])
    return anchor.replace(year=year, month=month + 1, day=day).astimezone(UTC)
