"""Applies the publisher's choices: which operations to import, their prices, and their fields."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from fnmatch import translate

from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignAgent, Operation
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.field_names import FieldLocation, FieldNamer, foreign_fields
from piecework_adapters.drafting.fit import Fit, fit, type_of
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, TooLarge, did_you_mean, quoted
from piecework_schemas.fields import CATCH_ALLS
from piecework_schemas.imports import Baseline, Choices, Outline, Slot
from piecework_schemas.names import snake_case
from piecework_schemas.opportunities import is_opportunity
from piecework_schemas.prices import Meter

NO_ROOM = (
    f"A manifest holds {limits.CAPABILITIES_PER_MANIFEST} capabilities and "
    f"{limits.DOCUMENT_BYTES:,} bytes. Import it into another listing, with --only and --name."
)
#: Roughly the smallest size of each in a manifest. What cannot fit is not drafted at all.
_CAPABILITY_BYTES, _FIELD_BYTES = 800, 70
_LEFT_OUT = "It was left out. To add it, use --include."
_NEW = "It is new, and others were left out before. To add it, use --include."
DESTRUCTIVE = (
    "It can overwrite or delete, and customers would do that with your access. "
    "To add it, use --include."
)
_DELETING_WORDS = frozenset({"delete", "destroy", "drop", "erase", "purge", "remove", "wipe"})


def set_price(outline: Outline, operation: Operation, choices: Choices) -> None:
    rates = {"base": choices.price, "per_second": choices.per_second}
    price = outline.terms["price"] | {key: str(it) for key, it in rates.items() if it is not None}
    for name in choices.meters.keys() & operation.meters.keys():
        rate = choices.meters[name]
        meter = Meter(rate.price, cap=operation.meters[name], per=rate.per)
        price["meters"] = price["meters"] | {name: wire.to_plain(meter)}
    outline.terms = outline.terms | {"price": price}


def require_meters(operations: list[Operation], choices: Choices) -> None:
    counted = {name for operation in operations for name in operation.meters}
    for name in choices.meters.keys() - counted:
        hint = f"It counts: {', '.join(sorted(counted))}." if counted else "It counts nothing."
        raise InvalidRequest(f'meters: the agent does not count "{name}". {hint}')


class FieldChooser:
    """Applies `--map` and `--accept`. A key is NAME or OPERATION:NAME, and NAME may be a path."""

    def __init__(
        self,
        operations: list[Operation],
        stems: Mapping[str, str],
        namer: FieldNamer,
        context: DraftContext,
    ) -> None:
        self._namer = namer
        self._context = context
        self._places: dict[str, list[FieldLocation]] = {}
        for operation in operations:
            for key, place in _keyed_places(operation, stems[operation.name]):
                self._places.setdefault(key, []).append(place)

    def apply(self, outlines: Mapping[str, Outline], choices: Choices) -> None:
        for key in (key for key in choices.accept if not is_opportunity(key)):
            self._accept(key, outlines)
        # A key that names an operation overrides one that does not.
        for key in sorted(choices.fields, key=lambda key: ":" in key):
            for place in self._named("fields", key):
                _put(outlines, place, choices.fields[key], self._fit(place, choices.fields[key]))

    def _accept(self, key: str, outlines: Mapping[str, Outline]) -> None:
        verdicts = [
            (place, self._namer.verdicts[place.operation.name, place.role, place.foreign.path])
            for place in self._named("accept", key)
        ]
        doubtful = [(place, each.suggestions[0]) for place, each in verdicts if each.suggestions]
        if not doubtful:
            raise InvalidRequest(f"accept: nothing is suggested for {quoted(key)}. Use --map.")
        for place, best in doubtful:
            slots, path = outlines[place.operation.name].slots[place.role], place.foreign.path
            if place.role == "output" and path in slots and slots[path].field in CATCH_ALLS:
                # It stays beside the telling name, for the agents that take any text.
                slots[f"{path} {best.field}"] = replace(slots[path], field=best.field)
            else:
                _put(outlines, place, best.field, Fit(None, best.type, best.unit))

    def _named(self, option: str, key: str) -> list[FieldLocation]:
        """The fields that a key names.

        If an input and an output have the name, the input is meant.
        """
        if key not in self._places:
            hint = did_you_mean(key, self._places)
            raise InvalidRequest(f"{option}: no operation has a field {quoted(key)}.{hint}")
        places = self._places[key]
        taking = {place.operation.name for place in places if place.role == "input"}
        return [p for p in places if p.role == "input" or p.operation.name not in taking]

    def _fit(self, place: FieldLocation, name: str) -> Fit:
        """A name that is not in the dictionary becomes an own field."""
        if not (field := self._context.approved.get(name)):
            return Fit()
        if not (found := fit(place.foreign, place.role, field)):
            raise InvalidRequest(
                f"fields: {quoted(place.foreign.name)} of {quoted(place.operation.name)} has the "
                f'type {type_of(place.foreign.schema)}, but "{name}" has {type_of(field.schema)}.'
            )
        return found


def _keyed_places(operation: Operation, stem: str) -> Iterator[tuple[str, FieldLocation]]:
    for role, fields in foreign_fields(operation).items():
        for foreign in fields.values():
            for owner in {"", f"{operation.name}:", f"{stem}:"}:
                for name in {foreign.name, foreign.path, f"{role}:{foreign.name}"}:
                    yield owner + name, FieldLocation(operation, role, foreign)


def _put(outlines: Mapping[str, Outline], place: FieldLocation, field: str, found: Fit) -> None:
    slots, foreign = outlines[place.operation.name].slots[place.role], place.foreign
    slot = slots.get(foreign.path) or Slot(field, foreign.path, foreign.required)
    slots[foreign.path] = replace(slot, field=field, type=found.type, unit=found.unit)
    # The dictionary's field is meant, if it has the name.
    outlines[place.operation.name].fields.pop(field, None)


class OperationNames:
    """Finds operations by their own names, or by their ids' last parts."""

    def __init__(self, agent: ForeignAgent, stems: Mapping[str, str]) -> None:
        skipped = {each.name: each.name for each in agent.skipped}
        self._names = skipped | {stem: name for name, stem in stems.items()} | {n: n for n in stems}

    def one(self, option: str, given: str) -> str:
        if given not in self._names:
            hint = did_you_mean(given, self._names)
            raise InvalidRequest(f"{option}: the agent has no operation {quoted(given)}.{hint}")
        return self._names[given]

    def matching(self, option: str, patterns: Collection[str]) -> set[str]:
        if sum("*" in pattern for pattern in patterns) > limits.WILDCARD_PATTERNS:
            raise TooLarge(f'{option}: {limits.WILDCARD_PATTERNS} patterns with "*" are the most.')
        return {name for pattern in patterns for name in self._matching(option, pattern)}

    def _matching(self, option: str, pattern: str) -> list[str]:
        if "*" not in pattern:
            return [self.one(option, pattern)]
        fits = re.compile(translate(re.sub(r"[?\[]", r"[\g<0>]", pattern)), re.IGNORECASE).match
        found = [name for spelling, name in self._names.items() if fits(spelling)]
        return found or [self.one(option, pattern)]


def destructive_among(operations: list[Operation]) -> set[str]:
    """Many descriptions have no way to say that an operation deletes, except by its name."""
    return {
        each.name
        for each in operations
        if each.effects == "destructive"
        or (each.effects != "none" and _DELETING_WORDS & {*snake_case(each.name).split("_")})
    }


def asked_for(
    names: OperationNames, choices: Choices, edited: Collection[str], baseline: Baseline | None
) -> set[str]:
    """The operations that the publisher has included, named in full or added to the manifest."""
    named = [pattern for pattern in choices.only if "*" not in pattern]
    now = names.matching("include", choices.include) | names.matching("only", named)
    if not baseline:
        return now
    added = (name for name in edited if name not in baseline.operations)
    return now.union(baseline.included, added)


def select(
    operations: list[Operation],
    names: OperationNames,
    choices: Choices,
    edited: Collection[str] | None,
    baseline: Baseline | None,
    withheld: Collection[str],
) -> tuple[list[Operation], dict[str, str]]:
    """The operations to draft, and the reason why each of the others is left out.

    `edited` names the operations of an earlier draft. `withheld` are destructive, and are left out
    until the publisher asks for them.
    """
    all_names = {each.name for each in operations}
    if choices.only:
        reasons = dict.fromkeys(all_names - names.matching("only", choices.only), _LEFT_OUT)
    else:
        reasons = {} if edited is None else _left_out_before(all_names, edited, baseline)
    reasons = dict.fromkeys(withheld, DESTRUCTIVE) | reasons
    for name in names.matching("include", choices.include):
        reasons.pop(name, None)
    reasons |= dict.fromkeys(all_names & names.matching("exclude", choices.exclude), _LEFT_OUT)
    wanted = [each for each in operations if each.name not in reasons]
    wanted.sort(key=lambda each: (each.name not in (edited or ()), each.name))
    fitting = list(_fitting(wanted))
    return fitting, reasons | {each.name: NO_ROOM for each in wanted[len(fitting) :]}


def _left_out_before(
    names: set[str], edited: Collection[str], baseline: Baseline | None
) -> dict[str, str]:
    """Keeps earlier omissions. If the publisher left any out, new operations are left out too."""
    absent = names.difference(edited)
    if not baseline:
        return dict.fromkeys(absent, _LEFT_OUT)
    left_out = absent & {*baseline.left_out, *baseline.operations}
    withheld = left_out.intersection(baseline.withheld)
    new = absent.difference(left_out, baseline.failed) if left_out - withheld else ()
    reasons = dict.fromkeys(left_out, _LEFT_OUT) | dict.fromkeys(withheld, DESTRUCTIVE)
    return reasons | dict.fromkeys(new, _NEW)


def _fitting(operations: list[Operation]) -> Iterable[Operation]:
    size = 0
    for operation in operations[: limits.CAPABILITIES_PER_MANIFEST]:
        if size > limits.DOCUMENT_BYTES:
            return
        size += _CAPABILITY_BYTES + min(len(operation.description), limits.DESCRIPTION_CHARS)
        size += _FIELD_BYTES * (len(operation.inputs) + len(operation.outputs))
        yield operation
