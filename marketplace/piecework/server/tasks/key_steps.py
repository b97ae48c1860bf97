"""Which results matter enough to be judged, or remembered."""

from piecework.server.market.dictionary import Dictionary
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, PlannedStep, Source, StepState


def is_final(task: LiveTask, step: StepState, output: Fields) -> bool:
    """Whether the customer named part of it as the result, or no other step takes any of it."""
    if not output.keys().isdisjoint(task.order.wanted):
        return True
    return not any(_takes_from(other.plan, step.plan.name) for other in task.state.steps)


def is_money(name: str, dictionary: Dictionary) -> bool:
    entry = dictionary.find(name)
    return entry is not None and entry.field.unit == "currency"


def _takes_from(plan: PlannedStep, name: str) -> bool:
    tested = Source.parse(plan.when.field) if plan.when else None
    sources = (*plan.sources.values(), plan.for_each, tested)
    return any(source and source.step == name for source in sources)
