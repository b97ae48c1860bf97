"""The form of a model's answer, and the steps that one may stand for."""

from collections.abc import Collection
from typing import Annotated, Any

from msgspec import Meta, Struct

from piecework.server.market.dictionary import Dictionary
from piecework.server.tasks.planner.goal_values import Value, require_from_goal
from piecework_schemas import limits, wire
from piecework_schemas.errors import NoPlan, quoted
from piecework_schemas.workflows import Workflow, WorkflowStep

_Schema = dict[str, Any]
_LISTED_VALUES = 20


class _Binding(Struct, forbid_unknown_fields=True):
    field: str
    source: str


class _Given(Struct, forbid_unknown_fields=True):
    field: str
    value: Value


class _When(Struct, forbid_unknown_fields=True):
    source: str
    equals: str | int | float | bool


class _Step(Struct, forbid_unknown_fields=True):
    """It has no place for an agent, a version or a check: those are the customer's to set."""

    id: str
    capability: str
    bind: list[_Binding] = []
    values: list[_Given] = []
    depends_on: list[str] = []
    for_each: str | None = None
    when: _When | None = None


class _Answer(Struct, forbid_unknown_fields=True):
    steps: Annotated[list[_Step], Meta(max_length=limits.GOAL_STEPS)]


def answer_schema(capabilities: Collection[str]) -> _Schema:
    """OpenAI's strict mode wants every key required and no open object, hence lists of pairs."""
    # Every list and name is bounded, or a small model may write until its time is up.
    text, null = {"type": "string"}, {"type": "null"}
    name = text | {"pattern": f"^[a-z0-9_.-]{{1,{limits.NAME_CHARS}}}$"}
    scalars: list[_Schema] = [text, {"type": "number"}, {"type": "boolean"}]
    step = _object(
        id=name,
        capability=text | {"enum": list(capabilities)},
        bind=_list(_object(field=name, source=name)),
        values=_list(_object(field=name, value={"anyOf": [*scalars, _list(text, _LISTED_VALUES)]})),
        depends_on=_list(name),
        for_each={"anyOf": [null, name]},
        when={"anyOf": [null, _object(source=name, equals={"anyOf": scalars})]},
    )
    return _object(steps=_list(step))


def steps_in(
    answer: str, goal: str, capabilities: Collection[str], dictionary: Dictionary
) -> tuple[WorkflowStep, ...]:
    """Raises `NoPlan` with the fault. Not every endpoint holds its model to the schema."""
    steps = wire.decode(answer.encode(), _Answer, NoPlan).steps
    for step in steps:
        if step.capability not in capabilities:
            raise NoPlan(f"{quoted(step.capability)} is not one of the capabilities listed.")
        for given in step.values:
            require_from_goal(given.field, given.value, goal, dictionary)
    written = {"steps": [_written(step) for step in steps]}
    return wire.convert(written, Workflow, NoPlan).steps if steps else ()


def _written(step: _Step) -> dict[str, object]:
    return {
        "id": step.id,
        "capability": step.capability,
        "bind": {binding.field: binding.source for binding in step.bind},
        "input": {given.field: given.value for given in step.values},
        "depends_on": step.depends_on,
        "for_each": step.for_each,
        "when": step.when and {"field": step.when.source, "equals": step.when.equals},
    }


def _object(**properties: _Schema) -> _Schema:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _list(items: _Schema, most: int = limits.GOAL_STEPS) -> _Schema:
    return {"type": "array", "items": items, "maxItems": most}
