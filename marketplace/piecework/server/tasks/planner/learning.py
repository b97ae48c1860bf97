"""Stores what the planner has learnt, separately for each customer."""

from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.store.tables.tasks import experiences
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_routing.experience import Experience, StepResult, Trace
from piecework_schemas import wire

#: The outcomes that say something about a pairing of agents.
_TELLING = {"verified", "rejected", "invalid_input", "error", "check_failed"}


async def experience_of(connection: AsyncConnection, account_id: str) -> Experience:
    query = select(experiences.c.experience).where(experiences.c.account_id == account_id)
    stored = await connection.scalar(query)
    return wire.load(stored, Experience) if stored else Experience()


async def record(connection: AsyncConnection, task: LiveTask, trace: Trace, now: float) -> None:
    account_id = task.order.account_id
    blank = insert(experiences).values(account_id=account_id, experience=wire.encode(Experience()))
    # The update that changes nothing is what locks a row that exists.
    locked = blank.on_conflict_do_update(
        index_elements=["account_id"], set_={"account_id": account_id}
    )
    stored = await connection.execute(locked.returning(experiences.c.experience))
    experience = wire.load(stored.scalar_one(), Experience)
    derived = [step for step in task.state.steps if step.plan.place is not None]
    experience.record(trace, {step.plan.place or 0: _results(task, step) for step in derived}, now)
    mine = update(experiences).where(experiences.c.account_id == account_id)
    await connection.execute(mine.values(experience=wire.encode(experience)))


def _results(task: LiveTask, step: StepState) -> list[StepResult]:
    listings = [task.versions[id].listing for id in step.plan.candidates]
    ids = {listing.name: listing.id for listing in listings}
    return [
        StepResult(ids[attempt.agent], attempt.outcome == "verified")
        for attempt in step.shown.attempts
        if attempt.outcome in _TELLING
    ]
