"""Reversing a step's effects, free of charge, on the version that caused them."""

import asyncio

from piecework.server.tasks import failed_undos
from piecework.server.tasks.executor.attempts import AttemptRun
from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.executor.inputs import input_of
from piecework.server.tasks.executor.retries import back_off_seconds
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework.server.tasks.transitions import PAID
from piecework_schemas import limits
from piecework_schemas.tasks import Problem

_NOT_UNDONE = "Its effects may stand: they could not be undone. The operator has been told."
_UNKNOWN = "It was sent and gave no verified result, so its effects may have happened."


async def undo(task: LiveTask, step: StepState, facilities: Facilities, output: Fields) -> bool:
    """Whether the effects are gone. If an undo was promised and they are not, it is flagged."""
    version = task.versions[step.plan.candidates[step.turn]]
    if not (undo_id := version.offers[step.plan.capability].capability.undo):
        return False
    offer = version.offers[undo_id]
    known = input_of(task, step, facilities.dictionary) | output
    # After a time-out there is no output, and an undo that needs one cannot be asked for.
    is_fed = all(name in known for name in offer.capability.inputs)
    can_ask = is_fed and not facilities.availability.is_suspended(offer.listing_id)
    for tries in range(1, limits.ATTEMPTS_PER_CANDIDATE + 1 if can_ask else 0):
        attempt = AttemptRun(task, step, offer, known, facilities)
        attempt.record(finding := await attempt.undo())
        if finding.outcome == "undone":
            step.exposed = False
            return True
        if not finding.retryable:
            break
        await asyncio.sleep(back_off_seconds(tries))
    flag(task, step, facilities)
    return False


async def roll_back(task: LiveTask, step: StepState, facilities: Facilities) -> None:
    """A step that is rolled back stays paid. One that offers no undo keeps its effects."""
    if await undo(task, step, facilities, task.outputs.get(step.shown.id, {})):
        if step.shown.status == "completed":
            task.move_step(step, "rolled_back")
    else:
        flag(task, step, facilities)


def report_unknown_outcomes(task: LiveTask) -> None:
    """Tell the customer of each step that has no result, and whose effects may stand."""
    state = task.state
    if not (steps := [s.shown for s in state.steps if s.exposed and s.shown.status not in PAID]):
        return
    for step in steps:
        step.flags.append(_UNKNOWN)
    if state.error:
        names = ", ".join(f'"{step.name}"' for step in steps)
        warning = f"The effects of {names} may have happened. Check before you order again."
        state.error = Problem(state.error.code, f"{state.error.detail} {warning}")


def flag(task: LiveTask, step: StepState, facilities: Facilities) -> None:
    if step.undo_failed:
        return
    step.undo_failed = True
    step.shown.flags.append(_NOT_UNDONE)
    agent = task.versions[step.plan.candidates[step.turn]].listing.name
    failed_undos.add(task, step.shown.id, agent, facilities.clock.now())
    facilities.notices.undo_failed(task, step, agent)
