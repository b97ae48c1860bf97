"""Names each of an agent's fields: after a sure match in the dictionary, or as a new proposal.

A proposal's name starts with the agent's, because `id` or `query` means something different to each
agent.
"""

from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import Any, NamedTuple

from piecework_adapters.connectors.agents import ForeignField, Operation
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.matching import SURE, Matcher
from piecework_adapters.drafting.names import (
    overlap,
    prose,
    shortened,
    snake_case,
    with_hash,
    words_in,
)
from piecework_schemas.fields import FieldProposal, fingerprint
from piecework_schemas.imports import Basis, Role, Slot, Suggestion

_PREFIX_CHARS = 20
_NOISE = {"a2a", "actor", "agent", "api", "mcp", "openapi", "server", "service", "swagger", "the"}
#: Without a description, nothing says that two operations mean the same by these.
_IDENTIFIERS = {"id", "ids", "uuid", "key"}
_SAME_MEANING = 0.5
_MARKED_NAMES = 8
_VARIANTS = 50


class FieldMatch(NamedTuple):
    field: str
    basis: Basis
    confidence: float | None
    suggestions: tuple[Suggestion, ...]


class FieldLocation(NamedTuple):
    operation: Operation
    role: Role
    foreign: ForeignField


def foreign_fields(operation: Operation) -> dict[Role, dict[str, ForeignField]]:
    """By role and path."""
    return {
        "input": {field.path: field for field in operation.inputs},
        "output": {field.path: field for field in operation.outputs},
    }


class FieldNamer:
    def __init__(self, listing: str, context: DraftContext) -> None:
        self._listing = listing
        self._prefix = _prefix(listing)
        self._context = context
        self._matcher = Matcher(context.approved)
        self.proposals: dict[str, FieldProposal] = {}
        #: By operation, role and path.
        self.verdicts: dict[tuple[str, Role, str], FieldMatch] = {}
        #: The names given so far to fields with the same original name and schema.
        self._variants: dict[tuple[str, bytes], list[str]] = {}
        #: Keyed by `id()`, since readers share schemas. The schema is kept so that its id is not
        #: reused.
        self._fingerprints: dict[int, tuple[object, bytes]] = {}

    def slots(
        self, operation: Operation, earlier: Mapping[Role, Mapping[str, Slot]]
    ) -> dict[Role, dict[str, Slot]]:
        """Names an operation's fields.

        Each keeps its `earlier` name while its schema is unchanged.
        """
        context = words_in(f"{snake_case(operation.name)} {operation.description[:300]}")
        slots: dict[Role, dict[str, Slot]] = {"input": {}, "output": {}}
        paths = _Paths()
        for role, fields in foreign_fields(operation).items():
            for path, foreign in fields.items():
                former = earlier.get(role, {}).get(path)
                verdict = self._verdict(
                    FieldLocation(operation, role, foreign), context, former, paths
                )
                self.verdicts[operation.name, role, path] = verdict
                paths[verdict.field] = path
                slots[role][path] = Slot(verdict.field, path, foreign.required)
        return slots

    def definition(self, name: str, operation: Operation, foreign: ForeignField) -> FieldProposal:
        return FieldProposal(name, self._description(operation, foreign), foreign.schema)

    def _verdict(
        self, place: FieldLocation, context: set[str], former: Slot | None, paths: "_Paths"
    ) -> FieldMatch:
        found, path = self._matcher.suggest(place.foreign, place.role, context), place.foreign.path
        found = [each for each in found if paths.allows(each.field, path)]
        sure = next((each for each in found if each.confidence >= SURE), None)
        name = former and self._kept(former.field, place, paths)
        if sure and name in (None, sure.field):
            return FieldMatch(sure.field, sure.basis, sure.confidence, ())
        name = name or self._name(place, paths)
        others = tuple(each for each in found if each.field != name)
        if name in self._context.approved:
            return FieldMatch(name, "name", 1.0, others)
        return FieldMatch(name, "proposed", None, others)

    def _kept(self, name: str, place: FieldLocation, paths: "_Paths") -> str | None:
        known = self._context.known(name)
        if (
            known
            and self._has_schema(known, place)
            and paths.allows(known.name, place.foreign.path)
        ):
            return known.name
        return None

    def _name(self, place: FieldLocation, paths: "_Paths") -> str:
        key = (snake_case(place.foreign.name), self._fingerprint(place.foreign.schema))
        variants = self._variants.setdefault(key, [])
        name = self._existing(variants[:_VARIANTS], place, paths)
        if not name:
            names = list(islice(self._names(place, paths), _MARKED_NAMES))
            name = self._existing(names, place, paths) or self._propose(place, paths)
            variants.append(name)
        return name

    def _existing(self, names: list[str], place: FieldLocation, paths: "_Paths") -> str | None:
        for name in names:
            known = self.proposals.get(name) or self._context.known(name)
            if known and paths.allows(known.name, place.foreign.path) and self._is(known, place):
                return known.name
        return None

    def _propose(self, place: FieldLocation, paths: "_Paths") -> str:
        name = next(
            name
            for name in self._names(place, paths)
            if self._context.is_free(name) and name not in self.proposals and name not in paths
        )
        self.proposals[name] = self.definition(name, place.operation, place.foreign)
        return name

    def _names(self, place: FieldLocation, paths: "_Paths") -> Iterator[str]:
        """Candidate names, best first.

        Only finitely many are taken, so a search for a free one ends.
        """
        operation, role, foreign = place
        own = snake_case(foreign.name) or with_hash("field", foreign.name)
        plain, stem = self._prefixed(own), snake_case(operation.name)
        for scope in (f"{stem}_",) if _is_vague(foreign) else ("", f"{stem}_"):
            yield (name := self._prefixed(snake_case(scope + own)))
            if role == "output" and name in paths:
                yield self._prefixed(snake_case(f"{scope}result_{own}"))
        source = f"{self._context.account} {operation.name} {role} {foreign.path}"
        yield from (with_hash(plain, f"{source} {number}") for number in count())

    def _prefixed(self, name: str) -> str:
        has_it = name.startswith(f"{self._prefix}_")
        return shortened(name if has_it else f"{self._prefix}_{name}")

    def _is(self, known: FieldProposal, place: FieldLocation) -> bool:
        """Whether it is the same field. In one agent, a name of several words has one meaning."""
        if not self._has_schema(known, place):
            return False
        name = snake_case(place.foreign.name)
        if "_" in name and known.name in self.proposals:
            return True
        description = self._description(place.operation, place.foreign)
        if description == known.description:
            return True
        if not place.foreign.description.strip():
            return False
        ours, theirs = (words_in(text[:300]) for text in (description, known.description))
        return overlap(ours - {name}, theirs - {name}) > _SAME_MEANING

    def _has_schema(self, known: FieldProposal, place: FieldLocation) -> bool:
        same = self._fingerprint(known.schema) == self._fingerprint(place.foreign.schema)
        return same and known.unit is None

    def _fingerprint(self, schema: dict[str, Any]) -> bytes:
        if id(schema) not in self._fingerprints:
            self._fingerprints[id(schema)] = (schema, fingerprint(schema))
        return self._fingerprints[id(schema)][1]

    def _description(self, operation: Operation, foreign: ForeignField) -> str:
        if described := prose(foreign.description):
            return described
        owner = f'"{operation.name}" of {self._listing}' if _is_vague(foreign) else self._listing
        return prose(f'What {owner} calls "{foreign.name}".')


class _Paths(dict[str, str]):
    """The path of each field of a capability so far. A field has one path, as input or output."""

    def allows(self, field: str, path: str) -> bool:
        return self.get(field, path) == path


def _is_vague(foreign: ForeignField) -> bool:
    return snake_case(foreign.name) in _IDENTIFIERS and not foreign.description.strip()


def _prefix(listing: str) -> str:
    words = snake_case(listing).split("_")
    prefix, *more = [word for word in words if word not in _NOISE] or words
    for word in more[:1]:
        if len(f"{prefix}_{word}") <= _PREFIX_CHARS:
            prefix = f"{prefix}_{word}"
    return (prefix if prefix[0].isalpha() else f"x{prefix}")[:_PREFIX_CHARS]
