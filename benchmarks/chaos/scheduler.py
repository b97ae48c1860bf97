"""A customer with schedules that are due every minute."""

from datetime import datetime

from benchmarks.chaos.clients import Client
from benchmarks.chaos.observations import Observations, ScheduledRun
from benchmarks.chaos.processes import comes_true


async def create_schedules(client: Client, observations: Observations, count: int) -> None:
    """A server whose clock is behind makes them, so each is overdue as the run begins."""
    for number in range(count):
        name = f"schedule-{number}"
        request = {
            "name": name,
            "cron": "* * * * *",
            "budget": {"amount": "100", "period": "total"},
            "task": {"capability": "text.extend", "input": {"text": name}},
        }
        observations.schedules[(await client.post("/v1/schedules", request))["id"]] = []


async def end_schedules(client: Client, observations: Observations) -> None:
    """Pauses them, and reads their runs once those have ended."""

    async def have_ended() -> bool:
        for id, runs in observations.schedules.items():
            runs[:] = [
                ScheduledRun(datetime.fromisoformat(run["due_at"]), run["status"], run["task_id"])
                for run in await client.every(f"/v1/schedules/{id}/runs")
            ]
        return not any(run.is_open for runs in observations.schedules.values() for run in runs)

    for id in observations.schedules:
        await client.post(f"/v1/schedules/{id}/pause", {})
    await comes_true(have_ended)
