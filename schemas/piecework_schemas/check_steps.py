"""An upper estimate of the work of checking a value. A step takes the validator some 5 ns."""

import math
import re
from typing import Any, NamedTuple

from piecework_schemas import wire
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
    """Punctuation within a string counts too, which errs on the safe side."""
    return 1 + text.count(b",") + text.count(b"[") + text.count(b"{")


def _long_digits(text: bytes) -> int:
    spelt_out = sum(int(power[:3] or len(whole)) for power, whole in _LONG_NUMBER.findall(text))
    return spelt_out + _DIGITS_PER_FRACTION * text.count(b".")


def all_of(*costs: Cost) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def one_of(*costs: Cost) -> Cost:
    return Cost(*map(max, zip(Cost(), Cost(), *costs, strict=True)))


def cost_of_rule(keyword: str, setting: Any) -> Cost:
    """Without any subschemas that it holds."""
    match keyword, setting:
        case "pattern", str():
            return Cost(10, live_states(setting))
        case "patternProperties", dict():
            return all_of(*(cost_of_rule("pattern", pattern) for pattern in setting))
        case "format", str():
            return Cost(200, 20) if setting.startswith("idn-") else Cost(30, 2)
        case "enum", list() if all(isinstance(choice, str) for choice in setting):
            return Cost(10, 1)
        case "enum", list():
            return all_of(*map(_cost_of_comparing, setting))
        case "const", _:
            return _cost_of_comparing(setting)
        case "multipleOf", _:
            return all_of(_COMPARISON, _cost_of_comparing(setting))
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
