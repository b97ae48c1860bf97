"""What an account has spent on tasks, by day, key, capability or agent."""

from collections import defaultdict

from msgspec.structs import replace

from piecework.server.billing import reports
from piecework.server.billing.book_queries import one_of
from piecework.server.web.account.periods import last_days
from piecework.server.web.routing import page
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_metering.statements.periods import Days
from piecework_metering.statements.usage import total
from piecework_schemas.statements import Usage, Use

_SPANS = ("7", "30", "90")
#: With one for all the rest, as many as a chart has colours.
_SUBJECTS_DRAWN = 5


@page("/usage")
async def spending_page(visit: Visit) -> View:
    span = one_of("days", visit.query_params.get("days") or "30", _SPANS)
    when, by = last_days(visit, int(span)), visit.query_params.get("by") or "day"
    usage = await reports.usage_of(visit.market, visit.caller, when, by=by, daily=True)
    days = Days(usage.first_day, usage.last_day, usage.time_zone).each()
    rows = _busy_days(usage) if usage.by == "day" else _subjects(usage)
    return await show(
        visit,
        "account/spending.html",
        usage=usage,
        span=span,
        spans=_SPANS,
        labels=[f"{day:%-d %b}" for day in days],
        rows=rows,
        series=_by_part(usage) if usage.by == "day" else _by_subject(usage, rows, len(days)),
    )


def _busy_days(usage: Usage) -> list[Use]:
    return [use for use in reversed(usage.rows) if use.steps or use.free_steps]


def _subjects(usage: Usage) -> list[Use]:
    """Each one's days added up. The dearest come first, and the row of all the rest last."""
    days: defaultdict[str | None, list[Use]] = defaultdict(list)
    for use in usage.rows:
        days[use.id].append(use)
    added = (replace(total(uses), id=id, name=uses[0].name) for id, uses in days.items())
    return sorted(added, key=lambda use: (use.id is None, -use.total))


def _by_part(usage: Usage) -> dict[str, list[int]]:
    return {
        "Base fees": [use.base for use in usage.rows],
        "Overage": [use.overage for use in usage.rows],
    }


def _by_subject(usage: Usage, subjects: list[Use], days: int) -> dict[str, list[int]]:
    labels = _labels([use for use in subjects[:_SUBJECTS_DRAWN] if use.id])
    series = {label: [0] * days for label in labels.values()}
    for use in usage.rows:
        values = series.setdefault(labels.get(use.id, "All others"), [0] * days)
        values[((use.day or usage.first_day) - usage.first_day).days] += use.total
    return series


def _labels(subjects: list[Use]) -> dict[str | None, str]:
    """Two keys may have one name."""
    names = [use.name for use in subjects]
    return {
        use.id: f"{use.name} ({place})" if names.count(use.name) > 1 else str(use.name)
        for place, use in enumerate(subjects, 1)
    }


ROUTES = (spending_page,)
