"""Which results matter enough to be judged, or remembered."""

from collections.abc import Collection, Iterable

from piecework.server.market.dictionary import Dictionary
from piecework.server.tasks.state import PlannedStep, Source


def is_final(
    name: str, outputs: Collection[str], steps: Iterable[PlannedStep], wanted: Iterable[str]
) -> bool:
    """Whether the customer named one of a step's outputs as the result, or no step takes any."""
    if any(field in outputs for field in wanted):
        return True
    return not any(_takes_from(other, name) for other in steps)


def is_money(name: str, dictionary: Dictionary) -> bool:
    entry = dictionary.find(name)
    return entry is not None and entry.field.unit == "currency"


def _takes_from(plan: PlannedStep, name: str) -> bool:
    tested = Source.parse(plan.when.field) if plan.when else None
    sources = (*plan.sources.values(), plan.for_each, tested)
    return any(source and source.step == name for source in sources)
