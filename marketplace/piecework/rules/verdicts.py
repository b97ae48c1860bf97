"""What a checker is shown, and how its verdict is read."""

from collections.abc import Collection
from typing import Any

from piecework.rules.dictionary import AnyFieldIndex
from piecework.rules.verifier import Rejected
from piecework_metering.rating import ceiling
from piecework_schemas.manifests import Capability, Checker
from piecework_schemas.money import Money

PASSED = "check_passed"
REASON = "check_reason"


def max_fee(checked: Capability, checkers: int) -> int:
    """Each checker's share of half the base fee, so that no result is sold at a loss."""
    return checked.price.base // (2 * checkers)


def why_unfit(
    offered: Capability, checker: Checker, fields: Collection[str], max_fee: int
) -> str | None:
    """Why a capability cannot check a step that has these fields."""
    if PASSED not in offered.outputs:
        return f'does not give "{PASSED}"'
    if offered.effects or offered.requires:
        return "has effects or requires facts"
    if ceiling(offered) > max_fee:
        return f"can cost {ceiling(offered)}, and the base fee allows a checker {Money(max_fee)}"
    missing = (name for name in offered.inputs if name not in fields and name not in checker.input)
    return next((f'needs "{name}", which the step does not have' for name in missing), None)


def in_own_names(checker: Checker, dictionary: AnyFieldIndex) -> Checker:
    input = dictionary.in_own_names(checker.input, "checker.input")
    return Checker(checker.capability, checker.agents, input)


def input_for(offered: Capability, checker: Checker, fields: dict[str, Any]) -> dict[str, Any]:
    """The fixed values come last, so that no customer or result can change what was promised."""
    given = fields | checker.input
    return {name: given[name] for name in offered.all_inputs if name in given}


def require_passed(verdict: dict[str, Any], listing: str) -> None:
    """The reason may quote the result, so only the seller reads it."""
    if not verdict[PASSED]:
        refusal = f"The checker {listing} found the result wrong."
        raise Rejected(refusal, f"{refusal} {verdict.get(REASON, '')}".strip())
