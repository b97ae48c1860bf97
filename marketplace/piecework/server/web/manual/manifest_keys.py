"""The reference to every key of a manifest, written from its JSON Schema."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from piecework.server.web.manual.prose import as_prose
from piecework_schemas.manifests import Manifest

_Schema = dict[str, Any]


def manifest_reference() -> Iterator[str]:
    _, shapes = msgspec.json.schema_components(
        [Manifest], schema_hook=lambda money: {"type": "amount"}
    )
    for name, shape in shapes.items():
        yield f"## {name}"
        yield as_prose(shape.get("description", ""))
        required = shape.get("required", ())
        yield "\n".join(
            _key(key, schema, key in required) for key, schema in shape["properties"].items()
        )


def _key(key: str, schema: _Schema, is_required: bool) -> str:
    facts = [_kind(schema)]
    if is_required:
        facts.append("required")
    elif schema.get("default") not in (None, "", [], {}, ()):
        facts.append(f"by default `{json.dumps(schema['default'])}`")
    # A struct's tag can have no `Meta`.
    description = "Chooses this runtime." if key == "kind" else schema["description"]
    return f"- `{key}` ({'; '.join(facts)}): {as_prose(description)}"


def _kind(schema: _Schema) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "enum" in schema:
        return " or ".join(f"`{word}`" for word in schema["enum"])
    if "anyOf" in schema:
        return " or ".join(_kind(each) for each in schema["anyOf"] if each.get("type") != "null")
    if schema.get("items"):
        return f"list of {_kind(schema['items'])}"
    if schema.get("additionalProperties"):
        return f"map to {_kind(schema['additionalProperties'])}"
    return str(schema.get("type", "any value"))
