"""Subscribed calls within a task: set aside with its hold, and priced without their base fee."""

from collections import Counter
from collections.abc import Iterable

from piecework.server.tasks.state import PlannedStep
from piecework_metering.waivers import Reservation


def reservations_for(task_id: str, steps: Iterable[PlannedStep]) -> list[Reservation]:
    calls: Counter[str] = Counter()
    for step in steps:
        for claim in step.claims.values():
            calls[claim.waiver_id] += claim.calls
    return [Reservation(task_id, waiver_id, count) for waiver_id, count in calls.items()]
