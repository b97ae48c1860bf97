"""Which step each of a customer's checks applies to."""

from piecework.server.market.dictionary import Dictionary
from piecework.server.tasks.planner.graphs import WiredStep
from piecework.server.tasks.planner.selection import Choice
from piecework_routing.offers import OfferIndex
from piecework_schemas.errors import InvalidInput
from piecework_schemas.requests import TaskRequest


def assign_checks(
    request: TaskRequest,
    steps: list[WiredStep],
    choices: list[Choice],
    dictionary: Dictionary,
    *,
    is_whole: bool,
) -> None:
    """A task's check goes to the last step that gives its field; a step's own stay with it."""
    for name, check in request.checks.items():
        field = checked_field(name, dictionary)
        if giver := next((each for each in reversed(choices) if _gives(each, field)), None):
            giver.plan.checks[field] = check
        elif is_whole:
            raise InvalidInput(f'checks: no step of this task gives "{field}".')
    for step, choice in zip(steps, choices, strict=True):
        for name, check in step.written.checks.items():
            if not _gives(choice, field := checked_field(name, dictionary)):
                raise InvalidInput(f'{step.plan.name}.checks: this step does not give "{field}".')
            choice.plan.checks[field] = check


def checked_steps(
    request: TaskRequest, steps: list[WiredStep], index: OfferIndex, dictionary: Dictionary
) -> set[str]:
    """The names of the steps that `assign_checks` will give a check, before they are ranked."""
    names = {step.plan.name for step in steps if step.written.checks}
    for name in request.checks:
        field = checked_field(name, dictionary)
        for step in reversed(steps):
            if any(field in o.capability.all_outputs for o in index.offers(step.plan.capability)):
                names.add(step.plan.name)
                break
    return names


def checked_field(name: str, dictionary: Dictionary) -> str:
    if not (entry := dictionary.find(name)):
        raise InvalidInput(f"checks: {dictionary.explain_unknown(name)}")
    return entry.name


def _gives(choice: Choice, field: str) -> bool:
    return any(field in entry.offer.capability.all_outputs for entry in choice.ranked)
