"""A Python type as the JSON Schema that a model is shown."""

from typing import Any

import msgspec

from piecework_schemas.errors import InvalidManifest

#: OpenAI's limit for strict schemas. A type that contains itself reaches it too.
_DEPTH = 10
_ENUM_TYPES = {str: "string", int: "integer"}

Schema = dict[str, Any]


def schema_of(kind: object, *, strict: bool = False) -> Schema:
    """With no `$ref`, which small models cannot follow. `strict` is OpenAI's sense of the word."""
    try:
        root = msgspec.json.schema(kind)
    except TypeError as fault:
        raise InvalidManifest(f"a model cannot write this type as JSON: {fault}") from None
    return _Inliner(root.pop("$defs", {}), strict).inline(root, depth=1)


class _Inliner:
    def __init__(self, definitions: dict[str, Schema], strict: bool) -> None:
        self._definitions = definitions
        self._strict = strict

    def inline(self, node: Schema, depth: int) -> Schema:
        if depth > _DEPTH:
            raise InvalidManifest(f"a type for a model may nest {_DEPTH} deep at most.")
        node = self._definitions.get(node.get("$ref", "").rpartition("/")[2], {}) | node
        node = {key: value for key, value in node.items() if key not in ("$ref", "title")}
        if "enum" in node and len(kinds := set(map(type, node["enum"]))) == 1:
            node["type"] = _ENUM_TYPES.get(kinds.pop(), "null")
        node |= self._inner(node, depth)
        return _made_strict(node) if self._strict else node

    def _inner(self, node: Schema, depth: int) -> Schema:
        inner: Schema = {}
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                inner[key] = self.inline(node[key], depth + 1)
        for key, deeper in (("anyOf", depth), ("prefixItems", depth + 1)):
            if key in node:
                inner[key] = [self.inline(each, deeper) for each in node[key]]
        if named := node.get("properties"):
            inner["properties"] = {name: self.inline(named[name], depth + 1) for name in named}
        return inner


def _made_strict(node: Schema) -> Schema:
    for refused in ("default", "uniqueItems", "discriminator"):
        node.pop(refused, None)
    if node.get("type") != "object":
        return node
    if "properties" not in node:
        raise InvalidManifest("a model's answer cannot hold a dict. Use a list of records.")
    return node | {"required": list(node["properties"]), "additionalProperties": False}
