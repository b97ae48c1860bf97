"""Bounds the work that a stranger's JSON Schema can cause, before it is compiled."""

import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from piecework_schemas import limits, wire
from piecework_schemas.errors import quoted

_UNEVALUATED = ("unevaluatedItems", "unevaluatedProperties")
_HOLD_SCHEMAS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema", *_UNEVALUATED),
    *("items", "prefixItems", "additionalItems", "contains"),
    *("additionalProperties", "propertyNames"),
)
_NAME_SCHEMAS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
_COUNT = re.compile(r"(\)?)\{(?:\d*,)?(\d{1,9}),?\}")
_OPEN_ENDED = re.compile(r"[*+|]|,\}")


def require_bounded(schema: dict[str, Any]) -> int | None:
    """Raises ValueError, or gives the most text that the schema's patterns may be run over."""
    if wire.is_too_deep(schema):
        raise ValueError(f"the schema may nest {limits.NESTING_DEPTH} deep at most")
    if len(wire.encode(schema)) > limits.SCHEMA_BYTES:
        raise ValueError(f"the schema may have {limits.SCHEMA_BYTES:,} bytes at most")
    parts = states = 0
    for part, visits in _unrolled(schema, schema, (), 1):
        parts += visits
        states += visits * sum(map(_live_states, _patterns(part)))
        if parts > limits.SCHEMA_PARTS:
            raise ValueError(
                f"the schema has over {limits.SCHEMA_PARTS:,} parts, with its $refs followed"
            )
    return limits.PATTERN_STEPS // states if states else None


def follow(schema: Any, steps: list[str]) -> Any:
    """What lies at a place in a schema. Raises LookupError."""
    for step in steps:
        if isinstance(schema, list) and re.fullmatch("[0-9]{1,9}", step):
            schema = schema[int(step)]
        elif isinstance(schema, dict):
            schema = schema[step]
        else:
            raise LookupError(step)
    return schema


def _unrolled(
    part: Any, root: dict[str, Any], above: tuple[int, ...], visits: int
) -> Iterator[tuple[Any, int]]:
    """Every subschema that checking a value could reach, and how often it would."""
    yield part, visits
    if not isinstance(part, dict):
        return
    _require_plain_references(part, above)
    # These keywords run their neighbours again, to learn what those have covered.
    visits *= 2 ** sum(keyword in part for keyword in _UNEVALUATED)
    for inner in _subschemas(part, root):
        yield from _unrolled(inner, root, (*above, id(part)), visits)


def _require_plain_references(part: dict[str, Any], above: tuple[int, ...]) -> None:
    if id(part) in above:
        raise ValueError("a $ref leads back to itself. Write out the levels that are needed")
    if len(above) > limits.NESTING_DEPTH:
        raise ValueError(f"the schema may nest {limits.NESTING_DEPTH} deep at most, $refs included")
    for keyword in ("$dynamicRef", "$recursiveRef", *(("$id", "id") if above else ())):
        if keyword in part:
            raise ValueError(f'{keyword} is not supported here. Use a $ref like "#/$defs/name"')


def _subschemas(part: dict[str, Any], root: dict[str, Any]) -> Iterator[Any]:
    for keyword, held in part.items():
        if keyword == "$ref":
            yield _target(str(held), root)
        elif keyword in _HOLD_SCHEMAS:
            yield from held if isinstance(held, list | tuple) else [held]
        elif keyword in _NAME_SCHEMAS and isinstance(held, dict):
            yield from held.values()


def _target(reference: str, root: dict[str, Any]) -> Any:
    start, *steps = reference.split("/")
    # Resolvers disagree on whether an encoded slash parts two steps.
    if start != "#" or "%2f" in reference.lower():
        raise ValueError(
            f"the $ref {quoted(reference)} is not fetched. "
            'A $ref must point within the schema, like "#/$defs/name"'
        )
    keys = [unquote(step).replace("~1", "/").replace("~0", "~") for step in steps]
    try:
        return follow(root, keys)
    except LookupError:
        raise ValueError(f"the $ref {quoted(reference)} points at nothing") from None


def _patterns(part: Any) -> list[str]:
    if not isinstance(part, dict):
        return []
    keyed = part.get("patternProperties")
    found = [part.get("pattern"), *(keyed if isinstance(keyed, dict) else ())]
    return [pattern for pattern in found if isinstance(pattern, str)]


def _live_states(pattern: str) -> int:
    """An upper estimate. A pattern that reads only a text's start costs next to nothing."""
    if re.match(r"\^[^?{]", pattern) and not _OPEN_ENDED.search(pattern):
        return 0
    counts = _COUNT.findall(pattern)
    unrolled = len(pattern) + sum(int(count) for group, count in counts if not group)
    return unrolled * math.prod(int(count) or 1 for group, count in counts if group)
