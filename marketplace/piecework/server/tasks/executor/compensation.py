"""Crediting the customer for each step that failed for good through an agent's fault."""

from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.executor.findings import Finding
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_metering.compensation import compensate
from piecework_routing.offers import Offer
from piecework_schemas.money import Money

#: An attempt that ends so may be the customer's doing, whatever the step's other agents did.
_CUSTOMERS_DOING = frozenset({"invalid_input", "check_failed", "capped"})
#: The ways in which a step fails when its agents have had their turns and nothing else stopped it.
_AGENTS_DOING = frozenset(
    {"agent_failed", "verification_failed", "timeout", "no_agent_available", "needs_human"}
)


def note_failure(task: LiveTask, step: StepState, offer: Offer, finding: Finding) -> None:
    if finding.outcome in _CUSTOMERS_DOING:
        step.fault_base = 0
    elif (
        finding.blame == "yes"
        and step.fault_base is None
        and offer.seller_id != task.order.account_id
    ):
        step.fault_base = int(offer.capability.price.base)


def steps_owed(task: LiveTask) -> list[StepState]:
    return [
        step
        for step in task.state.steps
        if step.fault_base and step.shown.error and step.shown.error.code in _AGENTS_DOING
    ]


async def pay(task: LiveTask, steps: list[StepState], facilities: Facilities) -> None:
    """The failures are committed first, so whoever adopts the task finds the same amounts."""
    await facilities.journal.save(task)
    percent = facilities.shared.current.compensation_percent
    for step in steps:
        async with facilities.database.connection() as connection:
            amount = await compensate(
                connection,
                step.shown.id,
                hold_id=task.id,
                owner_id=task.order.account_id,
                amount=int((step.fault_base or 0) * percent // 100),
                now=facilities.clock.now(),
            )
        step.shown.compensation = Money(amount) if amount else None
    task.changes()
