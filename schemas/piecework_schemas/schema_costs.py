"""Bounds the work that an untrusted JSON Schema can cause, against denial of service.

A schema is weighed before it is compiled. Its weight gives an upper estimate, in steps, of checking
any value against it. A step takes the validator about 5 ns.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from piecework_schemas import limits, wire
from piecework_schemas.errors import quoted

#: Numbers are compared exactly, so 1e-300 is worked on as 300 digits.
_LONG_NUMBER = re.compile(rb"(?:e-?(\d++)|(?<![\d.])(\d{19,}+))(?![^,\]}])")
_DIGITS_PER_FRACTION = 3
_STEPS_PER_DIGIT = 30
_SHORT_WHOLES = range(-(2**63), 2**63)

_ATOM = re.compile(r"\\[pPux]\{[\w=]*+\}|\\.|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)
_FLAGS = re.compile(r"\(\?[a-zA-Z-]++[:)]")
_COUNT = re.compile(r"(?:(?<=([)}?*+])))?\{ *+(?:(\d{0,9}+) *+, *+)?(\d{0,9}+) *+\}")
_ONE_WAY = re.compile(r"\^(?![{])(?:[^*+?|,]*+)(?:(?<!\))(?:[*+?]|,\d*+\})\$?)?")
_UNEVALUATED = ("unevaluatedItems", "unevaluatedProperties")
_HOLD_SCHEMAS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema", *_UNEVALUATED),
    *("items", "prefixItems", "additionalItems", "contains"),
    *("additionalProperties", "propertyNames"),
)
_DEFINITIONS = ("$defs", "definitions")
_NAME_SCHEMAS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *_DEFINITIONS,
)
#: Of all the subschemas under these, one at most applies to any one value.
_EXCLUSIVE = ("properties", "additionalProperties", "items", "prefixItems", "additionalItems")
_TOO_DEEP = f"the schema may nest {limits.NESTING_DEPTH} deep at most"


class Cost(NamedTuple):
    """The steps for each value within a value, each of its characters, and each long digit."""

    per_value: int = 0
    per_char: int = 0
    per_digit: int = 0

    def steps_for(self, value: object) -> int:
        if isinstance(value, str):
            return self.per_value + self.per_char * len(value)
        if type(value) is int and value in _SHORT_WHOLES:
            return self.per_value
        text = wire.encode(value)
        for_digits = self.per_digit and self.per_digit * _long_digits(text)
        return self.per_value * _values(text) + self.per_char * len(text) + for_digits


_COMPARISON = Cost(30, 0, _STEPS_PER_DIGIT)
_USUAL = Cost(2)
_FIXED = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _COMPARISON),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "propertyNames"), Cost(25)),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), Cost(10, 6)),
    **dict.fromkeys(("title", "description", "default", "examples", "$comment"), Cost()),
    "uniqueItems": Cost(100, 1, 10),
}


def _values(text: bytes) -> int:
    """Counts the values in JSON. Punctuation within strings counts too, so it may overestimate."""
    return 1 + text.count(b",") + text.count(b"[") + text.count(b"{")


def _long_digits(text: bytes) -> int:
    spelt_out = sum(int(power[:3] or len(whole)) for power, whole in _LONG_NUMBER.findall(text))
    return spelt_out + _DIGITS_PER_FRACTION * text.count(b".")


def _all_of(*costs: Cost) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def _one_of(*costs: Cost) -> Cost:
    return Cost(*map(max, zip(Cost(), Cost(), *costs, strict=True)))


def _cost_of_rule(keyword: str, setting: Any) -> Cost:
    """The cost of one keyword, without the subschemas that it holds."""
    match keyword, setting:
        case "pattern", str():
            return Cost(10, live_states(setting))
        case "patternProperties", dict():
            return _all_of(*(_cost_of_rule("pattern", pattern) for pattern in setting))
        case "format", str():
            return Cost(200, 20) if setting.startswith("idn-") else Cost(30, 2)
        case "enum", list() if all(isinstance(choice, str) for choice in setting):
            return Cost(10, 1)
        case "enum", list():
            return _all_of(*map(_cost_of_comparing, setting))
        case "const", _:
            return _cost_of_comparing(setting)
        case "multipleOf", _:
            return _all_of(_COMPARISON, _cost_of_comparing(setting))
        case "required" | "dependentRequired" | "dependentSchemas" | "dependencies", _:
            return Cost(2 * _values(wire.encode(setting)))
    return _FIXED.get(keyword, _USUAL)


def _cost_of_comparing(setting: object) -> Cost:
    if setting is None or isinstance(setting, str | bool):
        return _USUAL
    return Cost(Cost(5, 0, _STEPS_PER_DIGIT).steps_for(setting), 0, 3 * _STEPS_PER_DIGIT)


def live_states(pattern: str) -> int:
    """Matching is linear, but at worst every state of a pattern is live at every character."""
    outline = _ATOM.sub(".", pattern)
    if flags := _FLAGS.search(outline):
        # Folding the case of one Unicode class takes milliseconds, and a pattern holds thousands.
        raise ValueError(
            f"JSON Schema's patterns have no flags such as {quoted(flags[0])}. Write [Aa] for a"
        )
    if _ONE_WAY.fullmatch(outline):
        return 1
    counts = [(group, int(most or least or 1)) for group, least, most in _COUNT.findall(outline)]
    unrolled = len(outline) + sum(count for group, count in counts if not group)
    return unrolled * math.prod(count or 1 for group, count in counts if group)


class Weight(NamedTuple):
    """The cost and size of a schema, with its `$ref`s followed."""

    cost: Cost
    parts: int = 1
    patterns: int = 0
    depth: int = 0
    has_branches: bool = False


def weigh(schema: dict[str, Any]) -> Weight:
    """Raises ValueError for a schema that is past a limit."""
    if wire.is_too_deep(schema):
        raise ValueError(_TOO_DEEP)
    if len(wire.encode(schema)) > limits.SCHEMA_BYTES:
        raise ValueError(f"the schema may have {limits.SCHEMA_BYTES:,} bytes at most")
    return _Weigher(schema).weigh(schema, ())


def follow(schema: Any, steps: list[str]) -> Any:
    """The part of a schema at a path. Raises LookupError."""
    for step in steps:
        if isinstance(schema, list) and re.fullmatch("[0-9]{1,9}", step):
            schema = schema[int(step)]
        elif isinstance(schema, dict):
            schema = schema[step]
        else:
            raise LookupError(step)
    return schema


class _Weigher:
    """Weighs each subschema once, however many `$ref`s lead to it."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._known: dict[int, Weight] = {}

    def weigh(self, part: Any, above: tuple[int, ...]) -> Weight:
        if not isinstance(part, dict):
            return Weight(Cost(1))
        if id(part) not in self._known:
            _require_plain_references(part, above)
            path = (*above, id(part))
            inner = [(key, self.weigh(each, path)) for key, each in _subschemas(part, self._root)]
            self._known[id(part)] = _within_limits(_weight(part, inner))
        return self._known[id(part)]


def _weight(part: dict[str, Any], inner: list[tuple[str, Weight]]) -> Weight:
    # These keywords run their neighbours again, to learn what those have covered.
    runs = 2 ** sum(keyword in part for keyword in _UNEVALUATED)
    keyed = part.get("patternProperties")
    own_patterns = ("pattern" in part) + (len(keyed) if isinstance(keyed, dict) else 0)
    return Weight(
        cost=_all_of(*[_cost(part, inner)] * runs),
        parts=1 + runs * sum(each.parts for _, each in inner),
        patterns=own_patterns + runs * sum(each.patterns for _, each in inner),
        depth=max((each.depth + 1 for _, each in inner), default=0),
        has_branches=any(key in ("anyOf", "oneOf") or each.has_branches for key, each in inner),
    )


def _cost(part: dict[str, Any], inner: list[tuple[str, Weight]]) -> Cost:
    return _all_of(
        Cost(1),
        *(_cost_of_rule(keyword, setting) for keyword, setting in part.items()),
        *(each.cost for key, each in inner if key not in (*_EXCLUSIVE, *_DEFINITIONS)),
        _one_of(*(each.cost for key, each in inner if key in _EXCLUSIVE)),
    )


def _within_limits(weight: Weight) -> Weight:
    if weight.depth > limits.NESTING_DEPTH:
        raise ValueError(f"{_TOO_DEEP}, $refs included")
    for noun, most in (("parts", limits.SCHEMA_PARTS), ("patterns", limits.SCHEMA_PATTERNS)):
        if getattr(weight, noun) > most:
            raise ValueError(f"the schema has over {most:,} {noun}, with its $refs followed")
    return weight


def _require_plain_references(part: dict[str, Any], above: tuple[int, ...]) -> None:
    if id(part) in above:
        raise ValueError("a $ref leads back to itself. Write out the levels that are needed")
    if len(above) > limits.NESTING_DEPTH:
        raise ValueError(f"{_TOO_DEEP}, $refs included")
    for keyword in ("$dynamicRef", "$recursiveRef", *(("$id", "id") if above else ())):
        if keyword in part:
            raise ValueError(f'{keyword} is not supported here. Use a $ref like "#/$defs/name"')


def _subschemas(part: dict[str, Any], root: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for keyword, held in part.items():
        if keyword == "$ref":
            yield keyword, _target(str(held), root)
        elif keyword in _HOLD_SCHEMAS:
            listed = held if isinstance(held, list | tuple) else [held]
            yield from ((keyword, each) for each in listed)
        elif keyword in _NAME_SCHEMAS and isinstance(held, dict):
            yield from ((keyword, each) for each in held.values())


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
