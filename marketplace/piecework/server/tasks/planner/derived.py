"""A derivation, written as the workflow that a customer could have written."""

from collections.abc import Collection, Mapping

from piecework.server.tasks.planner.graphs import free_name
from piecework_routing.derivation import Derivation
from piecework_schemas.workflows import INPUT, ITEM, WorkflowStep


def as_steps(
    derivation: Derivation, holders: Mapping[str, str], taken: Collection[str]
) -> list[WorkflowStep]:
    """`holders` names the ended step that has each field that is not in the task's input."""
    used = {INPUT, ITEM, *taken}
    names = [free_name(step.offer.capability.id, used) for step in derivation.steps]

    def origin(field: str, place: int | None) -> str:
        return holders.get(field, INPUT) if place is None else names[place]

    return [
        WorkflowStep(
            step.offer.capability.id,
            id=name,
            bind={field: f"{origin(field, at)}.{field}" for field, at in step.sources.items()},
            depends_on=tuple(names[place] for place in step.after),
        )
        for name, step in zip(names, derivation.steps, strict=True)
    ]


def fields_given_by(derivation: Derivation, place: int) -> set[str]:
    """The fields that the workflow relies on this step for."""
    uses = [derivation.outputs, *(step.sources for step in derivation.steps)]
    return {field for sources in uses for field, source in sources.items() if source == place}
