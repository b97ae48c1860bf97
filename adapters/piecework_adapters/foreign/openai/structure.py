"""Asks a model for a capability's outputs, in the schema that OpenAI's strict mode allows.

Rules that strict mode refuses are left out of the request. Verification still applies them.
"""

import re
from typing import Any

import msgspec

from piecework_adapters.foreign.schemas import Schemas
from piecework_schemas.runtimes.openai import ChatRoute

_LEVELS = 10
_KEPT = frozenset(
    {"type", "description", "enum", "pattern", "minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
_FORMATS = frozenset(
    {"date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
_FENCED = re.compile(r"```\w*+\s*+(?P<inside>.*)```", re.DOTALL)


class _NotStrict(Exception):
    """Strict mode has no way to say "any value" or "any keys"."""


class Structure:
    def __init__(self, route: ChatRoute) -> None:
        outputs = route.outputs | route.optional_outputs
        self._schema = {
            "type": "object",
            "properties": {name: Schemas(held).plain(held) for name, held in outputs.items()},
            "required": [*route.outputs],
        }

    @property
    def response_format(self) -> dict[str, Any]:
        try:
            schema, is_strict = _strict(self._schema, _LEVELS), True
        except _NotStrict:
            schema, is_strict = self._schema, False
        asked = {"name": "result", "schema": schema, "strict": is_strict}
        return {"type": "json_schema", "json_schema": asked}

    def read(self, answer: str) -> dict[str, Any] | None:
        """None unless it is a JSON object. An endpoint that ignores schemas may fence it."""
        fenced = _FENCED.fullmatch(answer)
        try:
            value = msgspec.json.decode(fenced["inside"] if fenced else answer, type=dict[str, Any])
        except (ValueError, RecursionError):
            return None
        _drop_unset(value, self._schema)
        return value


def _strict(schema: Any, levels: int) -> dict[str, Any]:
    if not (levels and schema and schema.keys() & {"type", "anyOf"}) or "prefixItems" in schema:
        raise _NotStrict
    if "anyOf" in schema:
        if "properties" in schema:
            raise _NotStrict
        return {"anyOf": [_strict(branch, levels - 1) for branch in schema["anyOf"]]}
    strict = {key: value for key, value in schema.items() if key in _KEPT}
    if schema.get("format") in _FORMATS:
        strict["format"] = schema["format"]
    if "array" in schema["type"]:
        strict["items"] = _strict(schema.get("items"), levels - 1)
    return strict | _closed(schema, levels) if "object" in schema["type"] else strict


def _closed(schema: dict[str, Any], levels: int) -> dict[str, Any]:
    """Every property is required, and one that is not may be null."""
    if not schema.get("properties") or schema.get("additionalProperties"):
        raise _NotStrict
    properties = {name: _strict(held, levels - 1) for name, held in schema["properties"].items()}
    for name in properties.keys() - set(schema.get("required", ())):
        properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
    return {"properties": properties, "required": [*properties], "additionalProperties": False}


def _drop_unset(value: Any, schema: Any) -> None:
    """Takes out the nulls that stand for optional properties."""
    if not isinstance(schema, dict):
        return
    for branch in schema.get("anyOf", ()):
        _drop_unset(value, branch)
    if isinstance(value, list):
        for item in value:
            _drop_unset(item, schema.get("items"))
    elif isinstance(value, dict):
        for name, held in schema.get("properties", {}).items():
            if value.get(name) is None and name not in schema.get("required", ()):
                value.pop(name, None)
            _drop_unset(value.get(name), held)
