"""A field's schema with its `$ref`s and `allOf`s folded in, so that it can be read from the top."""

from typing import Any
from urllib.parse import unquote

from piecework_schemas import limits

_Json = dict[str, Any]


def unrolled(schema: _Json) -> _Json:
    return _Unrolling(schema).of(schema, limits.NESTING_DEPTH)


class _Unrolling:
    def __init__(self, root: _Json) -> None:
        self._root = root
        self._parts_left = limits.SCHEMA_PARTS

    def of(self, schema: object, depth: int) -> _Json:
        self._parts_left -= 1
        if not isinstance(schema, dict) or not depth or self._parts_left < 0:
            return {}
        bases = [self._target(schema["$ref"])] if "$ref" in schema else []
        whole: _Json = {}
        for base in (*bases, *schema.get("allOf", ())):
            whole = _merged(whole, self.of(base, depth - 1))
        return _merged(whole, self._own(schema, depth - 1))

    def _own(self, schema: _Json, depth: int) -> _Json:
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        for key in own.keys() & {"items", "additionalProperties"}:
            own[key] = self.of(own[key], depth)
        for key in own.keys() & {"anyOf", "oneOf"}:
            own[key] = [self.of(each, depth) for each in own[key]]
        if parts := own.get("properties"):
            own["properties"] = {name: self.of(part, depth) for name, part in parts.items()}
        return own

    def _target(self, reference: str) -> object:
        """None for anything but a pointer through objects."""
        start, *keys = unquote(reference).split("/")
        target: object = self._root if start == "#" else None
        for key in (key.replace("~1", "/").replace("~0", "~") for key in keys):
            target = target.get(key) if isinstance(target, dict) else None
        return target


def _merged(first: _Json, second: _Json) -> _Json:
    both = first | second
    if "properties" in first and "properties" in second:
        both["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        both["required"] = first["required"] + second["required"]
    return both
