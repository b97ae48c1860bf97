"""Cron lines, and the instants that they name in a time zone.

A line that names every hour, or whose minutes begin with `*`, is an interval: it keeps its pace
when the clocks change. Any other names times of day. One that the clocks skip runs as they jump,
and one that they repeat runs only the first time.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FIELDS = 5
_HOURS = 24
_ANY_MOMENT = datetime(2000, 1, 1, tzinfo=UTC)


class Cron:
    def __init__(self, line: str) -> None:
        fields = _NICKNAMES.get(line.strip(), line).split()
        try:
            if len(fields) != _FIELDS:
                raise CronSimError(f"It needs {_FIELDS} fields, and has {len(fields)}")
            self._parsed = CronSim(" ".join(fields), _ANY_MOMENT)
        except CronSimError as fault:
            raise InvalidRequest(
                f"cron: {quoted(line)} cannot be read. {fault}. Write the minute, hour, day of the "
                'month, month and weekday, like "30 9 * * MON-FRI".'
            ) from None
        # The library takes a line for an interval if its minutes or its hours begin with a star.
        hours = sorted(self._parsed.hours)
        fields[1] = "*" if len(hours) == _HOURS else ",".join(map(str, hours))
        self._is_interval = fields[0].startswith("*") or fields[1] == "*"
        self._line = " ".join(fields)

    def in_words(self) -> str:
        return self._parsed.explain()

    def times_after(self, moment: datetime, time_zone: str) -> Iterator[datetime]:
        """In UTC. From inside a repeated hour the library can go back, so those are left out."""
        for local in CronSim(self._line, moment.astimezone(ZoneInfo(time_zone))):
            if (due_at := local.astimezone(UTC)) > moment:
                yield (moment := due_at)

    def next_after(self, moment: datetime, time_zone: str) -> datetime:
        if not (due_at := next(self.times_after(moment, time_zone), None)):
            raise InvalidRequest("cron: this line names no day that will come.")
        return due_at

    def times_from(self, first: datetime, now: datetime, time_zone: str) -> list[datetime]:
        """`first` and a few more, in the time zone."""
        later = self.times_after(max(first, now), time_zone)
        times = first, *islice(later, limits.SCHEDULE_TIMES_SHOWN - 1)
        return [moment.astimezone(ZoneInfo(time_zone)) for moment in times]

    def moved(self, due_at: datetime, old_zone: str, new_zone: str, now: datetime) -> datetime:
        """When a run is due after a change of time zone, which is treated like a change of clocks.

        It keeps its date and time of day, so no day has it twice or goes without it.
        """
        if self._is_interval:
            return self.next_after(now, new_zone)
        local = due_at.astimezone(ZoneInfo(old_zone)).replace(tzinfo=ZoneInfo(new_zone))
        return max(local.astimezone(UTC), now)
