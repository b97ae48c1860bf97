"""Resolves `$ref`s within one document. External references are never followed."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.schema_costs import follow

_CHAINED_REFERENCES = 32
_WEIGHED_DEPTH = 200
_INDEXED_VALUES = 1_000_000
_HOLD_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "items", "prefixItems", "additionalProperties", "not"}
)


class UnresolvedReference(InvalidRequest):
    """A required `$ref` has no target in the document."""

    def __init__(self, reference: str) -> None:
        cause = "points at nothing" if reference.startswith("#") else "leads out of the document"
        super().__init__(f"The $ref {quoted(reference)} {cause}. Put its target in the document.")
        self.reference = reference


class ReferenceBomb(InvalidRequest):
    """References that expand exponentially, as in the "billion laughs" attack."""

    def __init__(self, excess: str = f"a schema has over {limits.UNROLLED_PARTS:,} parts") -> None:
        super().__init__(
            f"With its $refs followed, {excess}. Remove the references that multiply one another."
        )


class References:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._targets: dict[str, Any] = {}
        #: Keyed by `id()`. The schema is kept too, so that its id is not reused.
        self._weights: dict[int, tuple[Any, int | None]] = {}
        self._resolved_bytes = 0

    def target(self, reference: str) -> Any:
        """What a reference points at, or None."""
        if reference not in self._targets:
            self._targets[reference] = self._look_up(reference)
        return self._targets[reference]

    def resolved(self, node: Any) -> Any:
        """Follows a node's `$ref`, if any. The node's other keys override those of the target."""
        for _ in range(_CHAINED_REFERENCES):
            if (reference := reference_of(node)) is None:
                return node
            if not isinstance(target := self.target(reference), dict):
                raise UnresolvedReference(reference)
            self._spend(target)
            node = target | {key: value for key, value in node.items() if key != "$ref"}
        raise InvalidRequest("A $ref leads only to other $refs. Make it point at a definition.")

    def refuse_bomb(self, schema: Any) -> None:
        self._weight(schema, 0)

    def _spend(self, target: dict[str, Any]) -> None:
        """Counts a target's size at each reference, since it is read again each time."""
        self._resolved_bytes += len(wire.encode(target))
        if self._resolved_bytes > limits.SOURCE_BYTES:
            raise ReferenceBomb(f"the document has over {limits.SOURCE_BYTES:,} bytes")

    def _look_up(self, reference: str) -> Any:
        address, _, pointer = reference.partition("#")
        start = self._named.get(address) if address else self._document
        if pointer and not pointer.startswith("/"):
            return None if start is None else self._named.get(f"#{pointer}")
        for spelling in (pointer, unquote(pointer)):
            steps = [s.replace("~1", "/").replace("~0", "~") for s in spelling.split("/")[1:]]
            try:
                return follow(start, steps)
            except LookupError:
                continue
        return self._named.get(reference)

    @cached_property
    def _named(self) -> dict[str, Any]:
        """Schemas by `$id`, anchor or definition name. An ambiguous name maps to None."""
        named: dict[str, Any] = {}
        for node in _objects(self._document):
            for name, schema in _names(node):
                known = named.setdefault(name, schema)
                if known is not schema and known != schema:
                    named[name] = None
        return named

    def _weight(self, schema: Any, depth: int) -> int | None:
        """The number of parts once expanded. None for a recursive schema, which is legitimate."""
        if not isinstance(schema, dict):
            return 1
        if id(schema) in self._weights:
            return self._weights[id(schema)][1]
        if depth < _WEIGHED_DEPTH:
            self._weights[id(schema)] = (schema, None)
            try:
                return self._weigh(schema, depth)
            except ReferenceBomb:
                del self._weights[id(schema)]
                raise
        return None

    def _weigh(self, schema: dict[str, Any], depth: int) -> int | None:
        weights = [self._weight(inner, depth + 1) for inner in self._subschemas(schema)]
        total = 1 + sum(filter(None, weights))
        if total > limits.UNROLLED_PARTS:
            raise ReferenceBomb
        if None in weights:
            return None
        self._weights[id(schema)] = (schema, total)
        return total

    def _subschemas(self, schema: dict[str, Any]) -> Iterator[Any]:
        for keyword, held in schema.items():
            if keyword == "$ref" and isinstance(held, str):
                yield self.target(held)
            elif keyword == "properties" and isinstance(held, dict):
                yield from held.values()
            elif keyword in _HOLD_SCHEMAS:
                yield from held if isinstance(held, list) else [held]


def reference_of(node: Any) -> str | None:
    reference = node.get("$ref") if isinstance(node, dict) else None
    return reference if isinstance(reference, str) else None


def _objects(document: Any) -> Iterator[dict[str, Any]]:
    pending = [document]
    for _ in range(_INDEXED_VALUES):
        if not pending:
            return
        if isinstance(node := pending.pop(), dict):
            yield node
            pending += (inner for inner in node.values() if isinstance(inner, dict | list))
        elif isinstance(node, list):
            pending += (inner for inner in node if isinstance(inner, dict | list))


def _names(node: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for keyword, mark in (("$id", ""), ("id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
        if isinstance(name := node.get(keyword), str):
            yield mark + name.removesuffix("#"), node
    # Generators paste a schema into a larger one, and leave its references as they were.
    for keyword in ("$defs", "definitions"):
        if isinstance(definitions := node.get(keyword), dict):
            yield from ((f"#/{keyword}/{name}", held) for name, held in definitions.items())
