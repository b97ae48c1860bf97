"""The form of a model's answer, and the steps that one may stand for."""

from collections.abc import Collection
from typing import Annotated, Any

from msgspec import Meta, Struct

from piecework.server.market.dictionary import Dictionary
from piecework.server.tasks.planner.goal_values import Value, require_from_goal
from piecework_schemas import wire
from piecework_schemas.errors import NoPlan, quoted
from piecework_schemas.workflows import Workflow, WorkflowStep

GOAL_STEPS = 8
_Schema = dict[str, Any]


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
    steps: Annotated[list[_Step], Meta(max_length=GOAL_STEPS)]


def answer_schema(capabilities: Collection[str]) -> _Schema:
    """OpenAI's strict mode wants every key required and no open object, hence lists of pairs."""
    text, null = {"type": "string"}, {"type": "null"}
    scalars: list[_Schema] = [text, {"type": "number"}, {"type": "boolean"}]
    step = _object(
        id=text,
        capability=text | {"enum": list(capabilities)},
        bind=_list(_object(field=text, source=text)),
        values=_list(_object(field=text, value={"anyOf": [*scalars, _list(text)]})),
        depends_on=_list(text),
        for_each={"anyOf": [null, text]},
        when={"anyOf": [null, _object(source=text, equals={"anyOf": scalars})]},
    )
    return _object(steps=_list(step) | {"maxItems": GOAL_STEPS})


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


def _list(items: _Schema) -> _Schema:
    return {"type": "array", "items": items}
