"""Seeded values for a foreign schema. It shares no code with the importer."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from math import ceil, floor
from random import Random
from typing import Any, Literal
from urllib.parse import unquote

from hypothesis import HealthCheck, Phase, given, settings, strategies
from hypothesis.errors import HypothesisException
from openapi_schema_validator import OAS30ReadValidator, OAS30WriteValidator, OAS31Validator

Json = dict[str, Any]
#: How hard a value may be. `json` has nulls and blanks. `text` has what a URL must escape, but
#: nothing that a style cannot write. `word` is for a header, a cookie or an item of a styled list.
Alphabet = Literal["json", "text", "word"]

_TEXTS = {
    "word": ("alpha", "Beta2", "gamma7"),
    "text": ("a b+c", "é/ü?x=1&y#z", "50% off; a,b", "007", "true"),
    "json": ("", " ", 'a "b"\n\\c', "é水😀", "007", "null", "plain"),
}
_FORMATS = {
    "date-time": "2026-03-04T05:06:07+01:00",
    "date": "2026-03-04",
    "time": "05:06:07Z",
    "duration": "P3D",
    "email": "ada@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "3f2c1a9e-8b7d-4c6e-9f10-2a3b4c5d6e7f",
    "uri": "https://example.com/a?b=c",
    "uri-reference": "/a?b=c",
    "byte": "aGk/Pw==",
}
_TRIES = 30
_DEPTH = 12


class NoValueError(Exception):
    """No value that was tried fits the schema, which may allow none."""


class Upload(str):
    """Stands for a file with this text as its content."""

    __slots__ = ()


class Values:
    """`hidden` is the flag of the properties that travel the other way."""

    def __init__(self, document: Json, seed: str, hidden: str = "readOnly") -> None:
        self._document, self._hidden = document, hidden
        self.random = Random(seed)
        is_3_0 = str(document.get("openapi")).startswith("3.0")
        in_3_0 = OAS30WriteValidator if hidden == "readOnly" else OAS30ReadValidator
        self._validator = (in_3_0 if is_3_0 else OAS31Validator)(document)
        self._fullness = 1.0

    def of(self, schema: Any, alphabet: Alphabet = "json", fullness: float = 0.7) -> Any:
        """A value that an independent validator accepts. Later tries have fewer optional parts."""
        for number in range(_TRIES):
            self._fullness = fullness * (1 - number / _TRIES) ** 2
            with suppress(NoValueError):
                if self.fits(value := self._value(schema, alphabet, 0), schema):
                    return value
        raise NoValueError

    def fits(self, value: Any, schema: Any) -> bool:
        try:
            return bool(self._validator.evolve(schema=schema).is_valid(value))
        except Exception:
            # The schema is malformed, or refers to itself without end.
            return False

    def resolved(self, node: Any) -> Json:
        for _ in range(_DEPTH):
            if not (isinstance(node, dict) and isinstance(node.get("$ref"), str)):
                break
            target: Any = self._document
            for step in unquote(node["$ref"]).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key)] if isinstance(target, list) else target.get(key, {})
            node = target | {key: held for key, held in node.items() if key != "$ref"}
        return node if isinstance(node, dict) else {}

    def _flat(self, schema: Any, depth: int = 0) -> Json:
        """With its `allOf` merged, and one branch of each choice taken."""
        flat = dict(self.resolved(schema))
        choices = [flat.pop(key, None) for key in ("oneOf", "anyOf")]
        taken = [self.random.choice(each) for each in choices if each]
        parts = [*flat.pop("allOf", ()), *taken, *(_tag(flat, branch) for branch in taken)]
        for part in (self._flat(each, depth + 1) for each in parts if depth < _DEPTH):
            own = flat.get("properties", {})
            inherited = {
                name: {"allOf": [held, own[name]]} if name in own else held
                for name, held in part.get("properties", {}).items()
            }
            required = [*_names(flat), *_names(part)]
            flat = part | flat | {"properties": own | inherited, "required": required}
            flat |= {"type": part["type"]} if isinstance(part.get("type"), str) else {}
        return flat

    def _value(self, written: Any, alphabet: Alphabet, depth: int) -> Any:
        if depth > _DEPTH:
            raise NoValueError
        schema, choose = self._flat(written), self.random.choice
        types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type", [])
        is_nullable = schema.get("nullable") is True or "null" in types
        if types == ["null"] or (is_nullable and alphabet == "json" and self._chance(0.4)):
            return None
        if allowed := [schema["const"]] if "const" in schema else schema.get("enum"):
            return choose([each for each in allowed if each not in (None, "")] or allowed)
        match choose([each for each in types if each != "null"] or [_implied_type(schema)]):
            case "object":
                return self._object(schema, alphabet, depth)
            case "array":
                return self._list(schema, alphabet, depth)
            case "boolean":
                return choose([False, True])
            case "integer" | "number" as kind:
                return self._number(schema, is_whole=kind == "integer")
        return self._text(schema, alphabet)

    def _object(self, schema: Json, alphabet: Alphabet, depth: int) -> Json:
        inner, required = _within(alphabet), _names(schema)
        properties = dict.fromkeys(required, True) | schema.get("properties", {})
        others = schema.get("additionalProperties", not properties)
        if others is not False and (not properties or self._chance(self._fullness)):
            properties["extra"] = others
        always = [*required, *(["extra"] if len(properties) == 1 else [])]
        return {
            name: self._value(held, inner, depth + 1)
            for name, held in properties.items()
            if name in always or self._chance(self._fullness / (1 + depth**2))
            if not self._is_hidden(held)
        }

    def _is_hidden(self, schema: Any) -> bool:
        return self._flat(schema).get(self._hidden) is True

    def _list(self, schema: Json, alphabet: Alphabet, depth: int) -> list[Any]:
        least = max(schema.get("minItems", 0), alphabet != "json")
        most = min(schema.get("maxItems", 2), 2 if depth < 3 else 0)
        first, items = schema.get("prefixItems", []), schema.get("items", {})
        count = self.random.randint(least, max(least, most)) - len(first)
        inner = _within(alphabet)
        return [self._value(each, inner, depth + 1) for each in [*first, *[items] * count]]

    def _number(self, schema: Json, *, is_whole: bool) -> float:
        low, high = _bound(schema, "inimum", -1000), _bound(schema, "aximum", None)
        step = schema.get("multipleOf") or (1 if is_whole else 0.125)
        most = floor((max(low, 0) + 1000 if high is None else high) / step)
        least = min(ceil(low / step), most)
        numbers = [least, most, self.random.randint(least, most), min(max(0, least), most)]
        if is_whole and high is None and schema.get("format") == "int64":
            numbers.append(2**53 + 1)
        number: float = self.random.choice(numbers) * step
        return number

    def _text(self, schema: Json, alphabet: Alphabet) -> str:
        is_raw = "contentMediaType" in schema and "contentEncoding" not in schema
        if schema.get("format") == "binary" or is_raw:
            return Upload(f"file {self.random.random()}\r\n--")
        if known := _FORMATS.get(schema.get("format", "")):
            return known
        if pattern := schema.get("pattern"):
            return self.random.choice(_matching(pattern))
        text = self.random.choice(_TEXTS[alphabet]).ljust(schema.get("minLength", 0), "x")
        return text[: schema.get("maxLength")]

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability


def _tag(schema: Json, branch: Any) -> Json:
    """The property by which a discriminator names the branch."""
    discriminator = schema.get("discriminator")
    if not (isinstance(discriminator, dict) and isinstance(branch, dict) and "$ref" in branch):
        return {}
    name, key = branch["$ref"].rpartition("/")[2], discriminator["propertyName"]
    mapping = discriminator.get("mapping", {})
    tag = next((tag for tag, to in mapping.items() if to.rpartition("/")[2] == name), name)
    return {"properties": {key: {"const": tag}}, "required": [key]}


def _within(alphabet: Alphabet) -> Alphabet:
    return "json" if alphabet == "json" else "word"


def _names(schema: Json) -> list[str]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def _implied_type(schema: Json) -> str:
    is_object = schema.get("properties") or "additionalProperties" in schema or _names(schema)
    return "object" if is_object else "array" if "items" in schema else "string"


def _bound(schema: Json, ending: str, default: int | None) -> Any:
    exclusive = schema.get(f"exclusiveM{ending}")
    is_number = isinstance(exclusive, int | float) and not isinstance(exclusive, bool)
    return exclusive if is_number else schema.get(f"m{ending}", default)


@cache
def _matching(pattern: str) -> list[str]:
    found: list[str] = []
    printable = strategies.characters(min_codepoint=0x21, max_codepoint=0x7E)
    quietly = settings(
        max_examples=12,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )

    def note(text: str) -> None:
        found.append(text)

    with suppress(HypothesisException, re.error):
        texts = strategies.from_regex(pattern, fullmatch=True, alphabet=printable)
        collect: Callable[..., None] = quietly(given(texts)(note))
        collect()
    return [each for each in found if each.strip(".")] or ["plain"]
