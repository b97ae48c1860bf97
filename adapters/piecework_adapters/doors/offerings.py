"""A capability with its fields spelt out, as foreign clients are told of it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec import Struct

from piecework_adapters.doors import marks
from piecework_schemas.fields import Field
from piecework_schemas.manifests import Capability

Json = dict[str, Any]

_HOLD_VALUES = ("const", "default", "enum", "examples")
_HOLD_NAMES = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


class Side(Struct, frozen=True):
    """The fields that go in, or those that come out."""

    required: tuple[Field, ...] = ()
    optional: tuple[Field, ...] = ()

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.required + self.optional

    def schema(self) -> Json:
        return {
            "type": "object",
            "properties": properties_of(self.fields),
            "required": [field.name for field in self.required],
        }


class Offering(Struct, frozen=True, kw_only=True):
    #: As one listing has it, for its words and its price. Rivals may take the task.
    capability: Capability
    listing: str
    published_at: datetime
    inputs: Side
    outputs: Side

    @property
    def id(self) -> str:
        return self.capability.id

    def description(self) -> str:
        capability = self.capability
        lines = (
            capability.description,
            capability.use_when and f"Use when: {capability.use_when}",
            capability.not_for and f"Not for: {capability.not_for}",
        )
        return "\n".join(filter(None, lines))


class Listed(Struct, frozen=True, kw_only=True):
    """A listing's current version."""

    #: ACCOUNT/NAME
    name: str
    version: str
    description: str
    offerings: tuple[Offering, ...]


def properties_of(fields: Iterable[Field]) -> Json:
    return {field.name: _property(field) for field in fields}


def _property(field: Field) -> Json:
    own = {key: value for key, value in field.schema.items() if key not in ("$schema", "$id")}
    schema: Json = _moved(own, f"#/properties/{field.name}")
    schema["description"] = field.description
    return schema | {marks.UNIT: field.unit} if field.unit else schema


def _moved(part: object, home: str) -> Any:
    """A field's `$ref`s start from its own root, which now lies at `home`."""
    if isinstance(part, list):
        return [_moved(item, home) for item in part]
    if isinstance(part, dict):
        return {keyword: _moved_under(keyword, value, home) for keyword, value in part.items()}
    return part


def _moved_under(keyword: str, value: object, home: str) -> object:
    if keyword == "$ref" and isinstance(value, str):
        return home + value.removeprefix("#")
    if keyword in _HOLD_NAMES and isinstance(value, dict):
        return {name: _moved(inner, home) for name, inner in value.items()}
    return value if keyword in _HOLD_VALUES else _moved(value, home)
