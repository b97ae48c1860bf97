"""The errors for a hold that does not fit a wallet or a budget. Each says what to do."""

from piecework.server.accounts.callers import Caller
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.engine.journal import OpenResult
from piecework.server.engine.planner.drafts import Proposal
from piecework_metering import budgets
from piecework_metering.budgets import BudgetCap
from piecework_schemas.errors import (
    BudgetExceeded,
    InsufficientFunds,
    PieceworkError,
    quoted,
)
from piecework_schemas.labels import SCHEDULE_LABEL
from piecework_schemas.money import Money


async def explain_refusal(
    database: Database,
    clock: Clock,
    proposal: Proposal,
    refusal: OpenResult,
    caller: Caller,
    cap: BudgetCap | None,
) -> PieceworkError:
    ceiling, left = proposal.ceiling, refusal.budget_left or 0
    could_fit = sum(step.least_cost for step in proposal.steps) <= largest_hold(refusal)
    lower = ", or set a lower max_price" if could_fit else ""
    if not refusal.budget_id or left >= ceiling:
        return _lack_of_funds(ceiling, refusal.available or 0, lower)
    async with database.connection() as connection:
        budget = await budgets.note_refusal(connection, refusal.budget_id)
    if cap and budget.key_id:
        name, way_out = f"this key's budget of {Money(cap.amount)}", "Use another key"
        if caller.app:
            way_out = "Ask the account's owner to raise this app's budget"
        resets_at = cap.resets_at
    else:
        label = f"the budget for {quoted(budget.label_key)} = {quoted(budget.label_value)}"
        name = "its schedule's budget" if budget.label_key == SCHEDULE_LABEL else label
        way_out = "Raise that budget"
        resets_at = budgets.resets_at(budget.period, clock.now(), caller.time_zone)
    renewal = f" It starts afresh at {resets_at:%FT%TZ}." if resets_at else ""
    return BudgetExceeded(
        f"This task could cost up to {ceiling}, and {Money(left)} is left of {name}.{renewal} "
        f"{way_out}{lower}."
    )


def largest_hold(refusal: OpenResult) -> int:
    """The largest hold that would have fitted."""
    available = max(0, refusal.available or 0)
    return available if refusal.budget_left is None else min(available, refusal.budget_left)


def _lack_of_funds(ceiling: Money, available: int, lower: str) -> InsufficientFunds:
    if available < 0:
        return InsufficientFunds(
            f"This account owes {Money(-available)}, as money that it had spent was taken back. "
            "Paid tasks run again once that is repaid. Add credit."
        )
    return InsufficientFunds(
        f"This task could cost up to {ceiling}, and {Money(available)} is available. "
        f"Add credit, by a top-up or from the operator{lower}."
    )
