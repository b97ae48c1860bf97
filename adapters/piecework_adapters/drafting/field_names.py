"""Names each of an agent's fields: after a sure match in the dictionary, or else as its own."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignField, Operation
from piecework_adapters.connectors.json_schema.dialects import MIN_SIZE_KEYWORDS
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.matching import SURE, Matcher, context_of
from piecework_adapters.drafting.names import prose, shortened, with_hash
from piecework_schemas import wire
from piecework_schemas.fields import CATCH_ALLS, OwnField, fingerprint
from piecework_schemas.imports import Basis, Outline, Role, Slot, Suggestion
from piecework_schemas.names import snake_case

#: An import's outputs for whatever its others leave over.
LEFTOVERS = frozenset({"other_text", "other_data", "other_results", "http_status"})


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
        self._matcher = Matcher(context)
        #: By operation, role and path.
        self.verdicts: dict[tuple[str, Role, str], FieldMatch] = {}

    def fill(self, outline: Outline, operation: Operation, earlier: Outline | None) -> None:
        """Gives the outline its slots and own fields. Each keeps the name that it had `earlier`."""
        context, taken = context_of(operation.name, operation.description), _Taken()
        input_fields: list[str] = []
        for role, fields in foreign_fields(operation).items():
            for path, foreign in fields.items():
                place = FieldLocation(operation, role, foreign)
                name, verdict = self._verdict(place, context, earlier, taken)
                if role == "input" and foreign.required:
                    likeliest = (each.field for each in verdict.suggestions)
                    input_fields.append(next(likeliest, verdict.field))
                elif role == "output" and is_catch_all(foreign):
                    found = self._matcher.suggest_content(foreign, context, input_fields)
                    verdict = verdict._replace(suggestions=tuple(found))
                self.verdicts[operation.name, role, path] = verdict
                if name not in taken and (verdict.basis == "own" or name != verdict.field):
                    outline.fields[name] = self._declaration(name, verdict, place, earlier)
                    taken.own.add(name)
                taken[name] = taken[verdict.field] = foreign
                taken.names[verdict.field] = name
                outline.slots[role][path] = Slot(name, path, foreign.required)

    def _declaration(
        self, name: str, verdict: FieldMatch, place: FieldLocation, earlier: Outline | None
    ) -> OwnField:
        field = self.definition(name, place)
        if name != verdict.field:
            return replace(field, own=False, same_as=verdict.field)
        # That the dictionary has gained its name is no change in the source.
        before = earlier.fields.get(name) if earlier else None
        return replace(field, own=before.own) if before and not before.same_as else field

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
    ) -> tuple[str, FieldMatch]:
        """The name that the manifest is to use, and what that stands for."""
        foreign, approved = place.foreign, self._context.approved
        is_leftover = place.role == "output" and foreign.name in LEFTOVERS
        found = [] if is_leftover else self._matcher.suggest(foreign, place.role, context)
        found = [each for each in found if taken.allows(each.field, foreign, is_own=False)]
        sure = next((each for each in found if each.confidence >= SURE), None)
        slot = earlier.slots[place.role].get(foreign.path) if earlier else None
        declared = earlier.fields.get(slot.field) if earlier and slot else None
        shared = approved.get(slot.field) if slot and not declared else None
        names = _names(place, slot.field if slot and (declared or shared) else None)
        own_name = next(name for name in names if taken.allows(name, foreign, is_own=True))
        before = (declared.same_as or "") if declared else shared.name if shared else None
        if sure and before in (None, sure.field):
            is_known = shared or approved.get(snake_case(foreign.name)) is approved[sure.field]
            name = taken.names.get(sure.field) or (sure.field if is_known else own_name)
            return name, FieldMatch(sure.field, sure.basis, sure.confidence, ())
        is_unchanged = shared and fingerprint(shared.schema) == fingerprint(foreign.schema)
        holds = shared and (is_unchanged or self._is_namesake(shared.name, foreign, found))
        if shared and holds and taken.allows(shared.name, foreign, is_own=False):
            others = tuple(each for each in found if each.field != shared.name)
            return shared.name, FieldMatch(shared.name, "name", 1.0, others)
        return own_name, FieldMatch(own_name, "own", None, tuple(found))

    def _is_namesake(self, name: str, foreign: ForeignField, found: list[Suggestion]) -> bool:
        """Whether a match that was applied before still holds, though it would now be doubted."""
        same = self._context.approved.get(snake_case(foreign.name))
        fitting = (each.field for each in found if not (each.type or each.unit))
        return bool(same and same.name == name and name in fitting)


def is_catch_all(output: ForeignField) -> bool:
    """Whether it is a text whose name says nothing of what it holds."""
    names = CATCH_ALLS.union({"result", "result_text", "output"}) - {"message"}
    return output.name in names and output.schema.get("type") == "string"


class _Taken(dict[str, ForeignField]):
    """The fields of one capability so far. An input and an output can be one, if they are alike."""

    def __init__(self) -> None:
        super().__init__()
        self.own: set[str] = set()
        #: By field, the name that the manifest has for it.
        self.names: dict[str, str] = {}

    def allows(self, name: str, foreign: ForeignField, *, is_own: bool) -> bool:
        if not (other := self.get(name)):
            return True
        if other.path != foreign.path or is_own != (name in self.own):
            return False
        return not is_own or _rules_of(other) == _rules_of(foreign)


def _rules_of(field: ForeignField) -> bytes:
    """A least size of 0, which marks an output that may be empty, allows no other values."""
    marks = [(keyword, 0) for keyword in MIN_SIZE_KEYWORDS.values()]
    return fingerprint(dict(rule for rule in field.schema.items() if rule not in marks))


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
