"""Why a hold did not fit, in words that name the way out."""

from piecework.server.market.callers import Caller
from piecework.server.tasks.journal import Opened
from piecework.server.tasks.planner.drafts import Proposal
from piecework_metering.budgets import Cap
from piecework_schemas.errors import BudgetExceeded, InsufficientFunds, PieceworkError
from piecework_schemas.money import Money


def room_of(refusal: Opened) -> int:
    """The largest hold that would have fitted."""
    available = max(0, refusal.available or 0)
    return available if refusal.budget_left is None else min(available, refusal.budget_left)


def short_of(
    proposal: Proposal, refusal: Opened, caller: Caller, cap: Cap | None
) -> PieceworkError:
    ceiling, available, left = proposal.ceiling, refusal.available or 0, refusal.budget_left
    could_fit = sum(step.least_cost for step in proposal.steps) <= room_of(refusal)
    lower = ", or set a lower max_price" if could_fit else ""
    if caller.budget and cap and left is not None and left < ceiling:
        renewal = f" It starts afresh at {cap.resets_at:%FT%TZ}." if cap.resets_at else ""
        return BudgetExceeded(
            f"This task could cost up to {ceiling}, and {Money(left)} is left of this key's budget "
            f"of {caller.budget.amount}.{renewal} Use another key{lower}."
        )
    if available < 0:
        return InsufficientFunds(
            f"This account owes {Money(-available)}, as money that it had spent was taken back. "
            "Paid tasks run again once that is repaid. Add credit."
        )
    return InsufficientFunds(
        f"This task could cost up to {ceiling}, and {Money(available)} is available. "
        f"Add credit, by a top-up or from the operator{lower}."
    )
