"""The spending cap: shares a task's hold among its attempts, so that no bill can exceed it."""

from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import OPEN, StepState, TaskState
from piecework_metering.rating import Usage, allowance, full_allowance, least_charge
from piecework_routing.offers import Offer


def share_for(task: LiveTask, step: StepState, offer: Offer, usual: Usage) -> int | None:
    """The most that an attempt by this offer may cost, or None if that is below its usual bill.

    It leaves enough for the attempts that are running, and for the cheapest way to finish the other
    steps. Steps that start together divide the remainder in proportion to what each could use.
    A probe is not paid, but is allowed what an order would be.
    """
    state = task.state
    most = step.plan.ceiling if step.plan.must_agree else offer.ceiling
    if len(state.steps) == 1 and (state.ceiling >= most or task.order.probe_for):
        return most
    least = step.plan.floor if step.plan.must_agree else least_charge(offer.capability.price, usual)
    others = [other for other in state.steps if other is not step]
    spare = state.ceiling - sum(map(_claim, others)) - least
    if spare < 0:
        return None
    wanted = most - least
    wanted_by_all = wanted + sum(
        other.plan.ceiling - other.plan.floor for other in others if _is_starting(other)
    )
    return most if spare >= wanted_by_all else least + spare * wanted // wanted_by_all


def split_for_two(step: StepState, offer: Offer) -> None:
    """Divide the step's share between this offer and whichever other candidate agrees with it."""
    both, plan = step.share, step.plan
    least = least_charge(offer.capability.price)
    own = offer.ceiling if both >= plan.ceiling else least + (both - plan.floor) // 2
    step.share = min(own, offer.ceiling)
    step.second_share = both - step.share


def allowance_of(offer: Offer, step: StepState, usual: Usage) -> Usage:
    """The usage that the step's share pays for, less what the agent used before a question.

    A step with effects must not stop halfway, so its share limits only what it is paid.
    """
    capability = offer.capability
    is_whole = capability.effects or step.share >= offer.ceiling
    allowed = full_allowance(capability) if is_whole else allowance(capability, step.share, usual)
    return allowed.less(step.used)


def may_be_freed(state: TaskState, step: StepState) -> bool:
    """Whether another step holds a share now, part of which may be returned."""
    return any(o.share and o.shown.status in OPEN for o in state.steps if o is not step)


def _is_starting(step: StepState) -> bool:
    return step.shown.status == "executing" and not step.is_group and not step.share


def _claim(step: StepState) -> int:
    if step.shown.status not in OPEN:
        return step.shown.charge.total
    if step.shown.status == "pending" and step.item is None:
        return step.plan.least_cost
    if step.is_group:
        return 0
    return step.share + step.second_share if step.share else step.plan.floor
