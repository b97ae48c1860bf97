"""Whether a goal comes down to some fields, so that any route to them would meet it."""

from collections import Counter
from collections.abc import Mapping

from piecework.server.market.contracts import Contract
from piecework.server.tasks.planner.drafts import Proposal
from piecework.server.tasks.state import PlannedStep
from piecework_schemas import limits
from piecework_schemas.workflows import INPUT


def wanted_fields(proposal: Proposal, contracts: Mapping[str, Contract]) -> tuple[str, ...]:
    """The last steps' fields; or none, where the goal also lies in how they are reached."""
    steps = [(step, contracts[step.capability]) for step in proposal.steps]
    if any(contract.effects or not _goes_by_names(step) for step, contract in steps):
        return ()
    passed = [s for step in proposal.steps for s in step.sources.values() if s.step != INPUT]
    feeding = {source.step for source in passed}
    final = [name for step, terms in steps if step.name not in feeding for name in terms.outputs]
    origins = Counter(name for _, terms in steps for name in terms.outputs + terms.optional_outputs)
    origins.update(proposal.request.input.keys())
    # A field with two origins is one that a step reworks, and another route could skip that step.
    if any(origins[name] > 1 for name in [*final, *(source.field or "" for source in passed)]):
        return ()
    return tuple(final) if len(final) <= limits.WANTED_FIELDS else ()


def _goes_by_names(step: PlannedStep) -> bool:
    """Derivation knows no fan-out, condition, written value or field fed from another."""
    is_plain = not (step.for_each or step.when)
    return is_plain and all(source.field == name for name, source in step.sources.items())
