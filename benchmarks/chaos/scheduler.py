"""A customer with schedules that are due every minute."""

from datetime import datetime

from benchmarks.chaos.lines import Line
from benchmarks.chaos.members import comes_true
from benchmarks.chaos.testimony import ScheduledRun, Testimony


async def create_schedules(line: Line, testimony: Testimony, count: int) -> None:
    """A server whose clock is behind makes them, so each is overdue as the run begins."""
    for number in range(count):
        name = f"schedule-{number}"
        request = {
            "name": name,
            "cron": "* * * * *",
            "budget": {"amount": "100", "period": "total"},
            "task": {"capability": "text.extend", "input": {"text": name}},
        }
        testimony.schedules[(await line.post("/v1/schedules", request))["id"]] = []


async def end_schedules(line: Line, testimony: Testimony) -> None:
    """Pauses them, and reads their runs once those have ended."""

    async def have_ended() -> bool:
        for id, runs in testimony.schedules.items():
            runs[:] = [
                ScheduledRun(datetime.fromisoformat(run["due_at"]), run["status"], run["task_id"])
                for run in await line.every(f"/v1/schedules/{id}/runs")
            ]
        return not any(run.is_open for runs in testimony.schedules.values() for run in runs)

    for id in testimony.schedules:
        await line.post(f"/v1/schedules/{id}/pause", {})
    await comes_true(have_ended)
