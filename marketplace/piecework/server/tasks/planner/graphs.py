"""A workflow as a graph: its steps' names, their order, and which of them are the same."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from hashlib import sha256
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.tasks.state import Fields, PlannedStep, Source
from piecework_schemas import wire
from piecework_schemas.errors import NoPlan
from piecework_schemas.workflows import INPUT, ITEM, WorkflowStep

_NAME_CHARS = 56


class WiredStep(Struct):
    """A step whose inputs have sources, and which has no candidates yet."""

    written: WorkflowStep
    plan: PlannedStep
    #: The facts that hold when it starts.
    facts: frozenset[str] = frozenset()


def with_ids(steps: Sequence[WorkflowStep], taken: Collection[str]) -> dict[str, WorkflowStep]:
    """The steps by id. One that has none is named after its capability."""
    used = {INPUT, ITEM, *taken}
    for id in (step.id for step in steps if step.id):
        if id in used:
            raise NoPlan(f'The step id "{id}" is used twice, or is a reserved word. Change it.')
        used.add(id)
    return {step.id or free_name(step.capability, used): step for step in steps}


def free_name(capability: str, used: set[str]) -> str:
    """A name for a step that is not in `used`, to which it is added."""
    name = stem = capability.replace(".", "-")[:_NAME_CHARS]
    numbers = count(2)
    while name in used:
        name = f"{stem}-{next(numbers)}"
    used.add(name)
    return name


def distinct(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def in_order(wired: dict[str, WiredStep]) -> list[WiredStep]:
    """Each step after those that it depends on, and otherwise as written."""
    sorter = TopologicalSorter({name: step.plan.depends_on for name, step in wired.items()})
    try:
        sorter.prepare()
    except CycleError as cycle:
        raise NoPlan(f"The steps wait for each other: {' → '.join(cycle.args[1])}.") from None
    ordered: list[WiredStep] = []
    while ready := sorter.get_ready():
        ordered += [step for name, step in wired.items() if name in ready]
        sorter.done(*ready)
    return ordered


def merged(steps: list[WiredStep], input: Fields) -> list[WiredStep]:
    """Steps that would do the very same thing become one, which is paid for once."""
    kept: dict[bytes, WiredStep] = {}
    merged_into: dict[str, str] = {}
    digest_of = cache(lambda field: sha256(wire.encode(input[field])).hexdigest())
    for step in steps:
        _redirect(step.plan, merged_into)
        twin = kept.setdefault(_essence(step, digest_of), step)
        if twin is not step:
            merged_into[step.plan.name] = twin.plan.name
    return list(kept.values())


def _redirect(plan: PlannedStep, names: dict[str, str]) -> None:
    def moved(source: Source) -> Source:
        return source._replace(step=names.get(source.step, source.step))

    plan.sources = {field: moved(source) for field, source in plan.sources.items()}
    plan.for_each = plan.for_each and moved(plan.for_each)
    plan.when = plan.when and replace(plan.when, field=str(moved(Source.parse(plan.when.field))))
    plan.depends_on = distinct(*(names.get(name, name) for name in plan.depends_on))
    plan.needs = distinct(*(names.get(name, name) for name in plan.needs))
    plan.causes = tuple(tuple(names.get(name, name) for name in any_of) for any_of in plan.causes)


def _essence(step: WiredStep, digest_of: Callable[[str], str]) -> bytes:
    plan, written = step.plan, step.written
    values = [
        (field, {"value": digest_of(source.field or "")} if source.step == INPUT else source)
        for field, source in sorted(plan.sources.items())
    ]
    how = (plan.for_each, plan.runs, plan.when, written.agent, written.version, written.checks)
    return wire.encode((plan.capability, values, sorted(plan.depends_on), how))
