"""Flattens the top level of a schema: follows its `$ref`, and merges its `allOf`."""

from dataclasses import dataclass, field
from typing import Any

from piecework_adapters.connectors.documents import as_list
from piecework_adapters.connectors.json_schema.dialects import (
    is_of_type,
    rules_of,
    type_of_value,
    types_of,
)
from piecework_adapters.connectors.json_schema.references import References, reference_of
from piecework_schemas.errors import InvalidRequest

#: How many properties and values one document's `allOf`s and `$ref`s may copy.
_MAX_INHERITED = 2_000_000
_MERGED_DEPTH = 40
_CHOICES = 16
_COMBINING = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_FLAGS = ("readOnly", "writeOnly", "nullable", "x-nullable")


@dataclass(slots=True, eq=False)
class Shape:
    """A schema's flattened top level. Its subschemas are still as their author wrote them."""

    types: tuple[str, ...] = ()
    rules: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    pattern: str = ""
    flags: frozenset[str] = frozenset()
    #: Whether it stands for a file's bytes.
    is_binary: bool = False
    #: Whether it says outright that an object has more properties than it names.
    is_extensible: bool = False
    properties: dict[str, Any] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    #: `additionalProperties`, `items` and `prefixItems`.
    others: Any = None
    items: Any = None
    first_items: list[Any] = field(default_factory=list)
    #: Each `anyOf` or `oneOf`. They are treated alike, since loosened branches may overlap.
    choices: tuple[list[Any], ...] = ()
    #: The `id` of each definition that it refers to.
    definitions: frozenset[int] = frozenset()
    #: Its own `$ref`, if that has no target.
    unresolved: str | None = None

    @property
    def members_id(self) -> tuple[int, int, int]:
        """A cache key, equal for shapes that refer to one object and add no property to it."""
        return id(self.properties), id(self.required), id(self.choices)

    @property
    def is_nullable(self) -> bool:
        return "nullable" in self.flags or "x-nullable" in self.flags

    @property
    def likely_types(self) -> tuple[str, ...]:
        """The declared types, or else those that the other keywords imply."""
        if self.types or self.choices:
            return self.types
        if "enum" in self.rules:
            return tuple(dict.fromkeys(map(type_of_value, self.rules["enum"])))
        if self.properties or self.others is not None:
            return ("object",)
        return ("array",) if self.items is not None or self.first_items else ()


class Shapes:
    def __init__(self, references: References) -> None:
        self._references = references
        #: Keyed by `id()`. The schema is kept too, so that its id is not reused.
        self._known: dict[int, tuple[Any, Shape]] = {}
        self._bare_references: dict[str, Any] = {}
        self._merged_properties = 0
        self.unresolved: set[str] = set()

    def of(self, schema: Any, depth: int = 0) -> Shape:
        if known := self._known.get(id(schema)):
            return known[1]
        if (reference := reference_of(schema)) is not None and len(schema) == 1:
            first = self._bare_references.setdefault(reference, schema)
            if first is not schema:
                return self.of(first, depth)
        if not isinstance(schema, dict) or depth > _MERGED_DEPTH:
            # Hand-written tools say `"city": "string"`.
            return Shape(types=types_of({"type": schema}) if isinstance(schema, str) else ())
        self._known[id(schema)] = (schema, Shape())
        shape = self._whole(schema, depth + 1)
        self._known[id(schema)] = (schema, shape)
        return shape

    def is_flagged(self, schema: Any, flag: str) -> bool:
        if isinstance(schema, dict) and _COMBINING.isdisjoint(schema):
            return schema.get(flag) is True
        return flag in self.of(schema).flags

    def _whole(self, schema: dict[str, Any], depth: int) -> Shape:
        own = _own(schema)
        if not _COMBINING.isdisjoint(schema):
            own = self._combined(own, schema, depth)
        _fit_enum(own)
        return own

    def _combined(self, own: Shape, schema: dict[str, Any], depth: int) -> Shape:
        parts = [self.of(part, depth) for part in as_list(schema.get("allOf"))]
        if (reference := reference_of(schema)) is not None:
            parts.append(self._referred(reference, own, depth))
        for branches in (as_list(schema.get("anyOf")), as_list(schema.get("oneOf"))):
            parts += self._chosen(branches, own, depth)
        for part in reversed(parts):
            own = self._merged(part, own)
        return own

    def _referred(self, reference: str, own: Shape, depth: int) -> Shape:
        target = self._references.target(reference)
        if target is None:
            self.unresolved.add(reference)
            return Shape(unresolved=reference)
        own.definitions = frozenset({id(target)})
        return self.of(target, depth)

    def _chosen(self, branches: list[Any], own: Shape, depth: int) -> list[Shape]:
        """Records a choice on `own`.

        A choice between one schema and null is that schema, nullable.
        """
        real = [b for b in branches if not (isinstance(b, dict) and types_of(b) == ("null",))]
        if len(real) < len(branches):
            own.flags |= {"nullable"}
        if len(real) > 1:
            own.choices += (real,)
        return [self.of(real[0], depth)] if len(real) == 1 else []

    def _merged(self, base: Shape, over: Shape) -> Shape:
        self._merged_properties += _copied(base, over)
        if self._merged_properties > _MAX_INHERITED:
            raise InvalidRequest(
                f"The schemas inherit over {_MAX_INHERITED:,} properties. Import a part of them."
            )
        return _merged(base, over)


def _copied(base: Shape, over: Shape) -> int:
    """The cost of a merge. What only one side has is shared, except enums and branches."""
    pairs = ((base.properties, over.properties), (base.required, over.required))
    copied = sum(len(one) + len(other) for one, other in pairs if one and other)
    return copied + len(base.rules.get("enum", ())) + sum(map(len, base.choices))


def description_of(schema: dict[str, Any]) -> str:
    return _text(schema.get("description")) or _text(schema.get("title"))


def _own(schema: dict[str, Any]) -> Shape:
    named, items = schema.get("properties"), schema.get("items")
    properties = {str(k): v for k, v in named.items()} if isinstance(named, dict) else {}
    is_tuple = isinstance(items, list)
    return Shape(
        types=types_of(schema),
        rules=rules_of(schema),
        description=description_of(schema),
        pattern=_text(schema.get("pattern")),
        flags=frozenset(flag for flag in _FLAGS if schema.get(flag) is True),
        is_binary=_is_binary(schema),
        is_extensible=_is_extensible(schema),
        properties={name: held for name, held in properties.items() if held is not False},
        required=_required(schema, properties),
        others=None if "patternProperties" in schema else schema.get("additionalProperties"),
        items=schema.get("additionalItems") if is_tuple else items,
        first_items=as_list(items if is_tuple else schema.get("prefixItems")),
    )


def _is_binary(schema: dict[str, Any]) -> bool:
    is_raw = "contentMediaType" in schema and "contentEncoding" not in schema
    return is_raw or schema.get("format") == "binary" or schema.get("type") == "file"


def _is_extensible(schema: dict[str, Any]) -> bool:
    """A discriminator beside properties marks a base type, to which each subtype adds its own."""
    is_base = "discriminator" in schema and "properties" in schema
    has_others = schema.get("additionalProperties", False) is not False
    return is_base or has_others or "patternProperties" in schema


def _required(schema: dict[str, Any], properties: dict[str, Any]) -> tuple[str, ...]:
    """Draft 3 marked the property itself, and people still do."""
    if not properties and "required" not in schema:
        return ()
    named = [name for name in as_list(schema.get("required")) if isinstance(name, str)]
    marked = [k for k, v in properties.items() if isinstance(v, dict) and v.get("required") is True]
    return tuple(dict.fromkeys(named + marked))


def _merged(base: Shape, over: Shape) -> Shape:
    """Where both have a rule, `over` wins. The result is never stricter than the two together."""
    shared_types = tuple(kind for kind in base.types if kind in over.types)
    return Shape(
        types=shared_types or over.types or base.types,
        rules=base.rules | over.rules,
        description=over.description or base.description,
        pattern=over.pattern or base.pattern,
        flags=base.flags | over.flags,
        is_binary=base.is_binary or over.is_binary,
        is_extensible=base.is_extensible or over.is_extensible,
        properties=_merged_properties(base.properties, over.properties),
        required=_merged_names(base.required, over.required),
        others=_merged_others(base, over),
        items=_both(base.items, over.items),
        first_items=over.first_items or base.first_items,
        choices=(base.choices + over.choices)[:_CHOICES],
        definitions=base.definitions | over.definitions,
        unresolved=base.unresolved or over.unresolved,
    )


def _merged_properties(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    if not (base and over):
        return base or over
    return base | {name: _both(base.get(name), held) for name, held in over.items()}


def _merged_names(base: tuple[str, ...], over: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(base + over)) if base and over else base or over


def _merged_others(base: Shape, over: Shape) -> Any:
    """Drops `additionalProperties` from an object that is extended.

    Read strictly, a closed object with further properties accepts nothing, which no author intends.
    """
    for one, other in ((over, base), (base, over)):
        if one.others is not None and not (other.properties or other.choices):
            return one.others
    return None


def _both(base: Any, over: Any) -> Any:
    if base is None or over is None or base is over:
        return over if base is None else base
    return {"allOf": [base, over]}


def _fit_enum(shape: Shape) -> None:
    """Drops enum values that contradict the type, and the whole enum if all of them do."""
    if "enum" in shape.rules:
        fitting = [value for value in shape.rules.pop("enum") if is_of_type(value, shape.types)]
        shape.rules |= {"enum": fitting} if fitting else {}


def _text(value: Any) -> str:
    return value.replace("\0", "") if isinstance(value, str) else ""
