"""How a task's hold is shared among its attempts, so that no bill can exceed it."""

from piecework.server.tasks.state import StepState, TaskState
from piecework.server.tasks.transitions import OPEN
from piecework_metering.rating import least_charge
from piecework_routing.offers import Offer


def share_for(state: TaskState, step: StepState, offer: Offer) -> int | None:
    """What an attempt by this offer may cost, or None if that would not pay for any work.

    It leaves room for the attempts under way, and for the cheapest way to finish the rest.
    """
    spare = state.ceiling - sum(_claim(other) for other in state.steps if other is not step)
    return min(spare, offer.ceiling) if spare >= least_charge(offer.capability.price) else None


def _claim(step: StepState) -> int:
    if step.shown.status not in OPEN:
        return step.shown.charge.total
    if step.is_group:
        return step.plan.least_cost if step.shown.status == "pending" else 0
    return step.share or (step.plan.least_cost if step.item is None else step.plan.floor)
