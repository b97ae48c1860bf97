"""What an agent is told besides its input, and what is kept of its answer besides the output."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from piecework.server.tasks.executor.errands import Errand
from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.executor.step_files import StepFiles
from piecework.server.tasks.grants import Grant
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework_routing.offers import Offer
from piecework_schemas.messages import Assignment, Success


async def brief(
    assignment: Assignment,
    errand: Errand,
    task: LiveTask,
    offer: Offer,
    input: Fields,
    facilities: Facilities,
) -> None:
    """Add the conversation's state, and a grant for the files and the memory that it may use.

    The errand also gets those files, for an agent on whose behalf the marketplace uses the grant.
    """
    order, locker = task.order, facilities.locker
    if name := order.request.conversation:
        assignment.conversation = name
        assignment.state = await facilities.conversations.state(task, name, offer)
    files, makes_files = locker.named_in(input), locker.makes_files(offer.capability)
    if files or makes_files or offer.capability.memory:
        grace = timedelta(seconds=facilities.settings.capacity_wait_seconds)
        grant = Grant(
            attempt_id=assignment.attempt_id,
            step_id=assignment.step_id,
            task_id=task.id,
            customer_id=order.account_id,
            seller_id=offer.seller_id,
            listing_id=offer.listing_id,
            files=files,
            may_upload=makes_files,
            may_recall=offer.capability.memory,
            expires_at=assignment.deadline,
        )

        def issue_grant(deadline: datetime) -> str:
            return facilities.grants.issue(replace(grant, expires_at=deadline + grace))

        errand.issue_grant = issue_grant
        errand.files = StepFiles(grant, locker.contents, facilities.database)


def debrief(
    success: Success, task: LiveTask, step: StepState, offer: Offer, facilities: Facilities
) -> None:
    """All of this is committed with the result's charge, or not at all."""
    output = task.outputs[step.shown.id]
    if files := facilities.locker.named_in(output):
        facilities.locker.hand_over(task, files)
    if name := task.order.request.conversation:
        facilities.conversations.keep(task, name, offer, success.state)
    # A hirer serves many customers from one account, and a note on one would reach the others.
    if offer.capability.memory and not task.order.parent:
        facilities.notes.keep_step(task, step, offer, output, success.remember)
