"""What a request has in both APIs, and the refusal of what no agent's answer can give.

Sampling settings, and tools that the model need not call, are ignored.
"""

from typing import Literal

from msgspec import Struct

from piecework_adapters.gateways.backend import Json, Offering
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.labels import Metadata
from piecework_schemas.names import Id, LabelValue

OPTIONS_HOME = "at the top of the body (in Python, as extra_body)"
FormatType = Literal["text", "json_object", "json_schema"]


class Shape(Struct):
    """The part of a JSON Schema that is compared with a capability's outputs."""

    type: str | list[str] = "object"
    properties: Json = {}
    required: list[str] = []
    additionalProperties: bool | Json = True  # noqa: N815


class ModelRequest(Struct, kw_only=True):
    model: str
    stream: bool | None = None
    tool_choice: str | Json | None = None
    metadata: Metadata | None = None
    user: LabelValue | None = None
    safety_identifier: LabelValue | None = None
    #: These are the marketplace's own: the task and the question that are answered.
    reply_to: Id | None = None
    question_id: str | None = None

    def labels(self) -> dict[str, str] | None:
        """OpenAI has `safety_identifier` as the successor of `user`, so it stands in for one."""
        given = self.metadata or {}
        named = {"user": self.user, "safety_identifier": self.safety_identifier}
        labels = {key: value for key, value in named.items() if value}
        if key := next((key for key in labels if given.get(key, labels[key]) != labels[key]), None):
            raise InvalidRequest(f"{key} is in metadata too, with another value. Give it once.")
        stand_in = {"user": self.safety_identifier} if self.safety_identifier else {}
        return stand_in | given | labels or None


def refuse_demands(demands: Json) -> None:
    """`demands` says, for each key of a request, whether it asks for more than a result."""
    if key := next((key for key, is_asked in demands.items() if is_asked), None):
        raise InvalidRequest(
            f"{key}: an agent answers only with its result. It calls no tools of yours, and has "
            "none of OpenAI's, such as web search, audio, token probabilities, moderation or "
            f"stored prompts. Leave {key} out."
        )


def demands_a_call(choice: str | Json | None) -> bool:
    match choice:
        case None | "none" | "auto" | {"allowed_tools": {"mode": "auto"}} | {"mode": "auto"}:
            return False
    return True


def require_shape(key: str, shape: Shape | None, offering: Offering) -> None:
    if shape and not _fits(shape, offering):
        outputs = ", ".join(field.name for field in offering.outputs.fields)
        raise InvalidRequest(
            f'{key}: "{offering.id}" always answers with an object of its own fields ({outputs}), '
            "which this schema does not describe. Use those, or json_object."
        )


def _fits(shape: Shape, offering: Offering) -> bool:
    """Whether the requested shape matches the outputs, judged by names and simple types."""
    gives = {field.name: field.schema.get("type") for field in offering.outputs.fields}
    promised = {field.name for field in offering.outputs.required}
    if "object" not in shape.type or not gives.keys() >= set(shape.required):
        return False
    if shape.additionalProperties is False and not promised <= shape.properties.keys():
        return False
    for name in gives.keys() & shape.properties.keys():
        described = shape.properties[name]
        types = [gives[name], described.get("type") if isinstance(described, dict) else None]
        is_simple = all(isinstance(each, str) for each in types)
        if is_simple and types[0] != types[1] and types != ["integer", "number"]:
            return False
    return True
