"""Writes a foreign schema out level by level, until its allowance is spent."""

import re
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from piecework_adapters.foreign.schema_shapes import Shape, Shapes
from piecework_schemas import wire
from piecework_schemas.check_steps import live_states
from piecework_schemas.field_schemas import FieldSchema

#: A level is two of JSON, and the schema still has to fit into a dictionary file.
LEVELS = 11
_NOTE_CHARS = 200
_PATTERNS_PER_DOCUMENT = 1_000
_PATTERN_CHARS = 1_000
#: The states of a field's patterns set the largest value that it takes: 100 allow two megabytes.
_NESTED_PATTERN_STATES = 100
_PATTERN_STATES = 2_000
#: The most that a part's type and punctuation take.
_PART_BYTES = 100
_JAVASCRIPT_LITERAL = re.compile(r"/\^.*/[a-z]*|/.*\$/[a-z]*", re.DOTALL)


@dataclass(slots=True)
class Allowance:
    parts: int
    bytes: int
    pattern_states: int = _NESTED_PATTERN_STATES


class _Part(NamedTuple):
    written: dict[str, Any]
    shape: Shape
    #: The definitions that it lies within.
    within: frozenset[int]
    level: int


class _Names(NamedTuple):
    properties: dict[str, Any]
    required: list[str]
    size_bytes: int


_NO_NAMES = _Names({}, [], 0)


class _Leaf(NamedTuple):
    """A shape without the schemas that it holds."""

    typed: dict[str, Any]
    ruled: dict[str, Any]
    rule_bytes: int
    properties: dict[str, Any]
    required: list[str]
    inner_parts: int
    inner_bytes: int


class Unroller:
    def __init__(self, shapes: Shapes, hidden: str | None) -> None:
        self._shapes = shapes
        self._hidden = hidden
        self._leaves: dict[Shape, _Leaf] = {}
        #: `_leaves` keeps these shapes, so that their ids are not used again.
        self._known_names: dict[tuple[int, int, int], _Names] = {}
        self._pattern_states: dict[str, int | None] = {}

    def unrolled(self, shape: Shape, allowance: Allowance) -> dict[str, Any]:
        top = _Part({}, shape, frozenset(), 0)
        pending = deque([top])
        while pending:
            part = pending.popleft()
            leaf = self._leaves.get(part.shape) or self._leaf(part.shape)
            self._write_rules(part, leaf, allowance)
            if leaf.inner_parts and _may_open(part, leaf, allowance):
                allowance.parts -= leaf.inner_parts
                allowance.bytes -= leaf.inner_bytes
                self._open(part, leaf, pending)
        return top.written

    def shown(self, shape: Shape) -> dict[str, Any]:
        """Its properties, but for those that travel only the other way."""
        return (self._leaves.get(shape) or self._leaf(shape)).properties

    def _write_rules(self, part: _Part, leaf: _Leaf, allowance: Allowance) -> None:
        fits = leaf.rule_bytes <= allowance.bytes
        part.written.update(leaf.ruled if fits else leaf.typed)
        if not fits:
            return
        allowance.bytes -= leaf.rule_bytes
        if part.shape.pattern and self._affords(part, allowance):
            part.written["pattern"] = part.shape.pattern

    def _affords(self, part: _Part, allowance: Allowance) -> bool:
        states = self._states(part.shape.pattern)
        if states is None or states > (allowance.pattern_states if part.level else _PATTERN_STATES):
            return False
        allowance.pattern_states = max(0, allowance.pattern_states - states)
        return True

    def _states(self, pattern: str) -> int | None:
        known = self._pattern_states
        if pattern not in known and len(known) < _PATTERNS_PER_DOCUMENT:
            known[pattern] = _live_states(pattern)
        return known.get(pattern)

    def _open(self, part: _Part, leaf: _Leaf, pending: deque[_Part]) -> None:
        written, shape, within = part.written, part.shape, part.within | part.shape.definitions

        def later(schema: Any) -> dict[str, Any]:
            pending.append(_Part({}, self._shapes.of(schema), within, part.level + 1))
            return pending[-1].written

        if leaf.properties:
            written["properties"] = {name: later(held) for name, held in leaf.properties.items()}
        if leaf.required:
            written["required"] = leaf.required
        for keyword, held in (("additionalProperties", shape.others), ("items", shape.items)):
            if held is False or (held and held is not True):
                written[keyword] = held and later(held)
        if shape.first_items:
            written["prefixItems"] = [later(held) for held in shape.first_items]
        if shape.choices:
            written["anyOf"] = [later(held) for held in _branches(shape)]

    def _leaf(self, shape: Shape) -> _Leaf:
        typed = _typed(shape)
        ruled = typed | _rules(shape)
        properties, required, name_bytes = self._names(shape)
        held = len(properties) + len(shape.first_items) + len(_branches(shape))
        held += (shape.others is not None) + (shape.items is not None)
        self._leaves[shape] = leaf = _Leaf(
            typed=typed,
            ruled=ruled,
            rule_bytes=len(wire.encode([ruled, shape.pattern])),
            properties=properties,
            required=required,
            inner_parts=held or bool(required),
            inner_bytes=held * _PART_BYTES + name_bytes,
        )
        return leaf

    def _names(self, shape: Shape) -> _Names:
        if not (shape.properties or shape.required):
            return _NO_NAMES
        if (known := self._known_names.get(shape.members_id)) is None:
            hidden = {k for k, v in shape.properties.items() if self._is_hidden(k, v)}
            properties = {k: v for k, v in shape.properties.items() if k not in hidden}
            required = [name for name in shape.required if name not in hidden and "\0" not in name]
            known = _Names(properties, required, len(wire.encode([*properties, *required])))
            self._known_names[shape.members_id] = known
        return known

    def _is_hidden(self, name: str, schema: Any) -> bool:
        hidden = self._hidden
        return "\0" in name or (hidden is not None and self._shapes.is_flagged(schema, hidden))


def _may_open(part: _Part, leaf: _Leaf, allowance: Allowance) -> bool:
    """A type that holds itself is cut where it comes round again."""
    is_recurring = bool(part.shape.definitions) and part.shape.definitions <= part.within
    fits = leaf.inner_parts <= allowance.parts and leaf.inner_bytes <= allowance.bytes
    return fits and not is_recurring and part.level < LEVELS


def _branches(shape: Shape) -> list[Any]:
    if not shape.choices:
        return []
    return [*shape.choices[0], "null"] if shape.is_nullable else shape.choices[0]


def _typed(shape: Shape) -> dict[str, Any]:
    types = shape.likely_types
    if types and shape.is_nullable and "null" not in types:
        types += ("null",)
    return {"type": types[0] if len(types) == 1 else list(types)} if types else {}


def _rules(shape: Shape) -> dict[str, Any]:
    rules = dict(shape.rules)
    if shape.is_nullable and None not in rules.get("enum", [None]):
        rules["enum"] = [*rules["enum"], None]
    if note := shape.description[:_NOTE_CHARS].strip():
        rules["description"] = note
    return rules


def _live_states(pattern: str) -> int | None:
    """None for a pattern that the validator cannot run, or that could never match."""
    if len(pattern) > _PATTERN_CHARS or _JAVASCRIPT_LITERAL.fullmatch(pattern):
        return None
    try:
        FieldSchema({"pattern": pattern})
    except ValueError:
        return None
    return live_states(pattern)
