"""Converts a third-party JSON Schema to fields whose schemas the dictionary accepts.

References are inlined level by level until a size budget is spent. What cannot be kept is loosened,
so that no value is refused which the author's schema allows.
"""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.connectors.json_schema.references import References
from piecework_adapters.connectors.json_schema.shapes import Shape, Shapes, description_of
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.schema_costs import live_states
from piecework_schemas.validation import FieldSchema

#: Each schema level is two levels of JSON, and the result must fit into a dictionary file.
_LEVELS = 11
_NOTE_CHARS = 200
_PATTERNS_PER_DOCUMENT = 1_000
_PATTERN_CHARS = 1_000
#: A field's pattern states limit the size of its values: 100 states allow two megabytes.
_NESTED_PATTERN_STATES = 100
_PATTERN_STATES = 2_000
#: The most that a part's type and punctuation take.
_PART_BYTES = 100
_JAVASCRIPT_LITERAL = re.compile(r"/\^.*/[a-z]*|/.*\$/[a-z]*", re.DOTALL)
#: After this many parts, a document's remaining fields keep only their own type and rules.
_PARTS_PER_DOCUMENT = 400_000
#: The rest of a request is left for the field's name and description.
_BYTES_PER_FIELD = limits.SCHEMA_BYTES * 3 // 4
_LEAST_BYTES_PER_FIELD = 4 * limits.KIB
_BYTES_PER_PART = 200
_BRANCHES_PER_OBJECT = 200
_NOTES = frozenset({"description", "title", "example", "examples"})
_ONE_WAY = re.compile(rb'Only":true')
_BARE_KEY = re.compile(r'[^\s.\[\]"](?:[^.\[\]"]*[^\s.\[\]"])?')
_QUOTABLE_KEY = re.compile(r'[^"\x00-\x1f]{1,200}')


@dataclass(slots=True)
class _Members:
    """An object's properties, each with the schemas that its branches give it."""

    schemas: dict[str, list[Any]] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)


class Schemas:
    """The schemas of one document. Results are shared between callers: do not change them.

    Properties marked `hidden` are left out. Every method raises `InvalidRequest` for a bomb.
    """

    def __init__(
        self,
        root_document: Any,
        *,
        hidden: Literal["readOnly", "writeOnly"] | None = None,
        parts_per_field: int = limits.PARTS_PER_IMPORTED_FIELD,
    ) -> None:
        self._document = root_document
        self.references = References(root_document)
        self._shapes = Shapes(self.references)
        self._inliner = _Inliner(self._shapes, hidden)
        self._parts_per_field = parts_per_field
        self._parts_left = _PARTS_PER_DOCUMENT
        self._written: dict[Shape, dict[str, Any]] = {}
        self._simple: dict[str, dict[str, Any]] = {}
        self._fields: dict[tuple[object, str], tuple[ForeignField, ...]] = {}

    def hiding(self, hidden: Literal["readOnly", "writeOnly"]) -> "Schemas":
        """The same schemas for the other direction. What does not depend on it is shared."""
        if not _ONE_WAY.search(wire.encode(self._document)):
            return self
        other = Schemas(self._document, parts_per_field=self._parts_per_field)
        other.references, other._shapes = self.references, self._shapes
        other._inliner, other._simple = _Inliner(self._shapes, hidden), self._simple
        return other

    @property
    def unresolved(self) -> set[str]:
        """The references met so far that lead nowhere. Any value fits in their place."""
        return self._shapes.unresolved

    def shape(self, schema: Any) -> Shape:
        self.references.refuse_bomb(schema)
        return self._shapes.of(schema)

    def plain(self, schema: Any) -> dict[str, Any]:
        """A schema with no `$ref` that `FieldSchema` accepts."""
        shape = self.shape(schema)
        if shape not in self._written:
            parts = min(self._parts_per_field, self._parts_left)
            size = min(_BYTES_PER_FIELD, _LEAST_BYTES_PER_FIELD + parts * _BYTES_PER_PART)
            budget = _Budget(parts, size)
            self._written[shape] = _with_type(self._inliner.inline(shape, budget))
            self._parts_left -= parts - budget.parts
        return self._written[shape]

    def field(self, name: str, path: str, schema: Any, *, required: bool) -> ForeignField:
        if (rules := _simple_rules(schema)) is None:
            description, plain = self.shape(schema).description, self._undescribed(schema)
        else:
            if rules not in self._simple:
                self._simple[rules] = self._undescribed(schema)
            description, plain = description_of(schema), self._simple[rules]
        return ForeignField(
            name=name,
            path=path,
            description=description[: limits.DESCRIPTION_CHARS].strip(),
            schema=plain,
            required=required,
        )

    def fields(self, object_schema: Any, prefix: str = "") -> tuple[ForeignField, ...]:
        """An object's properties. `prefix` is the path to the object, if it is not at the top.

        A property of a `oneOf` or an `anyOf` is required only if every branch requires it.
        """
        shape = self.shape(object_schema)
        if (key := (shape.members_id, prefix)) not in self._fields:
            self._fields[key] = self._properties(shape, prefix)
        return self._fields[key]

    def members(self, object_schema: Any) -> dict[str, Any]:
        """The schema of each of an object's properties, as its author wrote it."""
        members = self._members(self.shape(object_schema), set())
        return {name: _any_of(schemas) for name, schemas in members.schemas.items()}

    def hidden_names(self, object_schema: Any) -> list[str]:
        """The properties of an object, or of its branches, that travel only the other way."""
        shape = self.shape(object_schema)
        if not shape.choices and len(self._inliner.shown(shape)) == len(shape.properties):
            return []
        branches = (branch for choice in shape.choices for branch in choice[:_BRANCHES_PER_OBJECT])
        shapes = (shape, *map(self._shapes.of, branches))
        return sorted({n for s in shapes for n in s.properties.keys() - self._inliner.shown(s)})

    def _undescribed(self, schema: Any) -> dict[str, Any]:
        return {key: value for key, value in self.plain(schema).items() if key != "description"}

    def _properties(self, shape: Shape, prefix: str) -> tuple[ForeignField, ...]:
        members = self._members(shape, set())
        return tuple(
            self.field(
                name,
                path_to(name, prefix),
                _any_of(members.schemas[name]),
                required=name in members.required,
            )
            for name in _kept(members)
        )

    def _members(self, shape: Shape, seen: set[Shape]) -> _Members:
        shown = self._inliner.shown(shape)
        required = [n for n in shape.required if n in shown or n not in shape.properties]
        members = _Members({name: [held] for name, held in shown.items()}, set(required))
        seen.add(shape)
        for choice in shape.choices:
            self._add_choice(members, choice, shown, seen)
        for name in required:
            members.schemas.setdefault(name, [])
        return members

    def _add_choice(
        self, members: _Members, choice: list[Any], own: dict[str, Any], seen: set[Shape]
    ) -> None:
        shapes = [self._shapes.of(branch) for branch in choice[:_BRANCHES_PER_OBJECT]]
        branches = [
            self._members(shape, seen)
            for shape in shapes
            if shape not in seen and len(seen) < _BRANCHES_PER_OBJECT
        ]
        for branch in branches:
            for name, schemas in branch.schemas.items():
                if name not in own:
                    members.schemas.setdefault(name, []).extend(schemas)
        if len(branches) == len(choice):
            members.required |= set.intersection(*(branch.required for branch in branches))


@lru_cache(maxsize=4096)
def path_to(name: str, prefix: str = "") -> str:
    """A mapping's path to a key. Raises `InvalidRequest` for a key that no path can spell."""
    if not _QUOTABLE_KEY.fullmatch(name):
        raise InvalidRequest(f"The name {quoted(name)} cannot stand in a mapping. Rename it.")
    prefix = prefix.removesuffix(".")
    if not _BARE_KEY.fullmatch(name):
        return f'{prefix}["{name}"]'
    return f"{prefix}.{name}" if prefix else name


@dataclass(slots=True)
class _Budget:
    """What is left of one field's size budget."""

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


class _Inliner:
    """Inlines a shape's subschemas, breadth first, within an allowance."""

    def __init__(self, shapes: Shapes, hidden: str | None) -> None:
        self._shapes = shapes
        self._hidden = hidden
        self._leaves: dict[Shape, _Leaf] = {}
        #: `_leaves` keeps these shapes, so that their ids are not used again.
        self._known_names: dict[tuple[int, int, int], _Names] = {}
        self._pattern_states: dict[str, int | None] = {}

    def inline(self, shape: Shape, budget: _Budget) -> dict[str, Any]:
        top = _Part({}, shape, frozenset(), 0)
        pending = deque([top])
        while pending:
            part = pending.popleft()
            leaf = self._leaves.get(part.shape) or self._leaf(part.shape)
            self._write_rules(part, leaf, budget)
            if leaf.inner_parts and _may_open(part, leaf, budget):
                budget.parts -= leaf.inner_parts
                budget.bytes -= leaf.inner_bytes
                self._open(part, leaf, pending)
        return top.written

    def shown(self, shape: Shape) -> dict[str, Any]:
        """The shape's properties, without the `readOnly` or `writeOnly` ones that are hidden."""
        return (self._leaves.get(shape) or self._leaf(shape)).properties

    def _write_rules(self, part: _Part, leaf: _Leaf, budget: _Budget) -> None:
        fits = leaf.rule_bytes <= budget.bytes
        part.written.update(leaf.ruled if fits else leaf.typed)
        if not fits:
            return
        budget.bytes -= leaf.rule_bytes
        if part.shape.pattern and self._affords(part, budget):
            part.written["pattern"] = part.shape.pattern

    def _affords(self, part: _Part, budget: _Budget) -> bool:
        states = self._states(part.shape.pattern)
        if states is None or states > (budget.pattern_states if part.level else _PATTERN_STATES):
            return False
        budget.pattern_states = max(0, budget.pattern_states - states)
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


def _may_open(part: _Part, leaf: _Leaf, budget: _Budget) -> bool:
    """Whether to inline the subschemas. A recursive type is cut off where it recurs."""
    is_recurring = bool(part.shape.definitions) and part.shape.definitions <= part.within
    fits = leaf.inner_parts <= budget.parts and leaf.inner_bytes <= budget.bytes
    return fits and not is_recurring and part.level < _LEVELS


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


def _simple_rules(schema: Any) -> str | None:
    """A cache key for a schema with no subschemas. Most differ only in their descriptions."""
    if not isinstance(schema, dict) or "$ref" in schema:
        return None
    rules = [entry for entry in schema.items() if entry[0] not in _NOTES]
    return None if any(isinstance(value, dict | list) for _, value in rules) else repr(rules)


def _kept(members: _Members) -> list[str]:
    """All required properties, and as many optional ones as a capability has room for."""
    room = limits.FIELDS_PER_CAPABILITY - len(members.required)
    if room < 0:
        raise InvalidRequest(f"It requires over {limits.FIELDS_PER_CAPABILITY} properties.")
    optional = [
        n for n in members.schemas if n not in members.required and _QUOTABLE_KEY.fullmatch(n)
    ]
    kept = members.required.union(optional[:room])
    return [name for name in members.schemas if name in kept]


def _any_of(schemas: list[Any]) -> Any:
    if len(schemas) == 1:
        return schemas[0]
    return {"anyOf": list({id(schema): schema for schema in schemas}.values())}


def _with_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Gives an `anyOf` the types of its branches, and collapses one whose branches are equal."""
    if "anyOf" not in schema:
        return schema
    rest = {key: value for key, value in schema.items() if key != "anyOf"}
    first, *others = branches = [_with_type(branch) for branch in schema["anyOf"]]
    if all(other == first for other in others) and rest.keys() <= {"description", "default"}:
        return first | rest
    declared = [branch.get("type") for branch in branches]
    if "type" in schema or None in declared:
        return schema
    types = list(dict.fromkeys(t for d in declared for t in (d if isinstance(d, list) else [d])))
    return {"type": types[0] if len(types) == 1 else types} | schema
