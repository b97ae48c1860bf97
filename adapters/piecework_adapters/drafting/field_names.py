"""Names each of an agent's fields: after a sure match in the dictionary, or else as its own."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from piecework_adapters.connectors.agents import ForeignField, Operation
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.matching import SURE, Matcher
from piecework_adapters.drafting.names import prose, shortened, snake_case, with_hash, words_in
from piecework_schemas import wire
from piecework_schemas.fields import OwnField, fingerprint
from piecework_schemas.imports import Basis, Outline, Role, Slot, Suggestion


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
    def __init__(self, context: DraftContext) -> None:
        self._context = context
        self._matcher = Matcher(context.approved)
        #: By operation, role and path.
        self.verdicts: dict[tuple[str, Role, str], FieldMatch] = {}

    def fill(self, outline: Outline, operation: Operation, earlier: Outline | None) -> None:
        """Gives the outline its slots and own fields. Each keeps the name that it had `earlier`."""
        context = words_in(f"{snake_case(operation.name)} {operation.description[:300]}")
        taken = _Taken()
        for role, fields in foreign_fields(operation).items():
            for path, foreign in fields.items():
                place = FieldLocation(operation, role, foreign)
                verdict = self._verdict(place, context, earlier, taken)
                self.verdicts[operation.name, role, path] = verdict
                if verdict.basis == "own" and verdict.field not in taken:
                    outline.fields[verdict.field] = self.definition(verdict.field, place)
                    taken.own.add(verdict.field)
                taken[verdict.field] = foreign
                outline.slots[role][path] = Slot(verdict.field, path, foreign.required)

    def definition(self, name: str, place: FieldLocation) -> OwnField:
        operation, role, foreign = place
        described = prose(foreign.description)
        description = described or prose(f'The {role} "{foreign.name}" of {operation.name}.')
        schema = foreign.schema
        # A manifest holds a schema five levels down.
        if wire.is_too_deep([[[[[schema]]]]]):
            schema = {"type": schema["type"]} if "type" in schema else {}
        return OwnField(name, description, schema, own=name in self._context.approved)

    def _verdict(
        self, place: FieldLocation, context: set[str], earlier: Outline | None, taken: "_Taken"
    ) -> FieldMatch:
        foreign, approved = place.foreign, self._context.approved
        found = self._matcher.suggest(foreign, place.role, context)
        found = [each for each in found if taken.allows(each.field, foreign, is_own=False)]
        sure = next((each for each in found if each.confidence >= SURE), None)
        slot = earlier.slots[place.role].get(foreign.path) if earlier else None
        was_own = bool(earlier and slot and slot.field in earlier.fields)
        shared = approved.get(slot.field) if slot and not was_own else None
        if sure and not was_own and (not shared or shared.name == sure.field):
            return FieldMatch(sure.field, sure.basis, sure.confidence, ())
        is_unchanged = shared and fingerprint(shared.schema) == fingerprint(foreign.schema)
        if shared and is_unchanged and taken.allows(shared.name, foreign, is_own=False):
            others = tuple(each for each in found if each.field != shared.name)
            return FieldMatch(shared.name, "name", 1.0, others)
        names = _names(place, slot.field if slot and (was_own or shared) else None)
        name = next(name for name in names if taken.allows(name, foreign, is_own=True))
        return FieldMatch(name, "own", None, tuple(found))


class _Taken(dict[str, ForeignField]):
    """The fields of one capability so far. An input and an output can be one, if they are alike."""

    def __init__(self) -> None:
        super().__init__()
        self.own: set[str] = set()

    def allows(self, name: str, foreign: ForeignField, *, is_own: bool) -> bool:
        if not (other := self.get(name)):
            return True
        if other.path != foreign.path or is_own != (name in self.own):
            return False
        return not is_own or fingerprint(other.schema) == fingerprint(foreign.schema)


def _names(place: FieldLocation, earlier: str | None) -> Iterator[str]:
    """Candidate names, best first."""
    _, role, foreign = place
    if earlier:
        yield earlier
    natural = _as_name(foreign.name) or with_hash("field", foreign.name)
    yield natural
    yield _as_name(f"result {natural}" if role == "output" else foreign.path) or natural
    yield from (with_hash(natural, f"{role} {foreign.path} {number}") for number in count())


def _as_name(text: str) -> str:
    name = snake_case(text)
    return shortened(f"field_{name}" if name[:1].isdigit() else name)
