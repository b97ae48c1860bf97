"""Applies what the publisher chose: prices, and the fields to use."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from piecework_adapters.drafting.fits import Fit, fit, type_of
from piecework_adapters.drafting.surroundings import Surroundings
from piecework_adapters.drafting.vocabulary import Place, Vocabulary, foreign_fields
from piecework_adapters.foreign.agents import Operation
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest, did_you_mean, quoted
from piecework_schemas.imports import Choices, Outline, Slot
from piecework_schemas.prices import Meter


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
    """A foreign field is named NAME or OPERATION:NAME, with its path for NAME if need be."""

    def __init__(
        self,
        operations: list[Operation],
        stems: Mapping[str, str],
        vocabulary: Vocabulary,
        surroundings: Surroundings,
    ) -> None:
        self._vocabulary = vocabulary
        self._surroundings = surroundings
        self._places: dict[str, list[Place]] = {}
        for operation in operations:
            for key, place in _keyed_places(operation, stems[operation.name]):
                self._places.setdefault(key, []).append(place)

    def apply(self, outlines: Mapping[str, Outline], choices: Choices) -> None:
        for key in choices.accept:
            self._accept(key, outlines)
        # What is said of one operation outranks what is said of all.
        for key in sorted(choices.fields, key=lambda key: ":" in key):
            for place in self._named("fields", key):
                _put(outlines, place, choices.fields[key], self._fit(place, choices.fields[key]))

    def _accept(self, key: str, outlines: Mapping[str, Outline]) -> None:
        verdicts = [
            (place, self._vocabulary.verdicts[place.operation.name, place.role, place.foreign.path])
            for place in self._named("accept", key)
        ]
        doubtful = [(place, each.suggestions[0]) for place, each in verdicts if each.suggestions]
        if not doubtful:
            raise InvalidRequest(f"accept: nothing is suggested for {quoted(key)}. Use --map.")
        for place, best in doubtful:
            _put(outlines, place, best.field, Fit(None, best.type, best.unit))

    def _named(self, option: str, key: str) -> list[Place]:
        """Where an operation both takes and gives a name, the input is meant."""
        if key not in self._places:
            hint = did_you_mean(key, self._places)
            raise InvalidRequest(f"{option}: no operation has a field {quoted(key)}.{hint}")
        places = self._places[key]
        taking = {place.operation.name for place in places if place.role == "input"}
        return [p for p in places if p.role == "input" or p.operation.name not in taking]

    def _fit(self, place: Place, name: str) -> Fit:
        """A name that is not in the dictionary will be proposed."""
        if not (field := self._surroundings.approved.get(name)):
            return Fit()
        if not (found := fit(place.foreign, place.role, field)):
            raise InvalidRequest(
                f"fields: {quoted(place.foreign.name)} of {quoted(place.operation.name)} has the "
                f'type {type_of(place.foreign.schema)}, but "{name}" has {type_of(field.schema)}.'
            )
        return found


def _keyed_places(operation: Operation, stem: str) -> Iterator[tuple[str, Place]]:
    for role, fields in foreign_fields(operation).items():
        for foreign in fields.values():
            for owner in {"", f"{operation.name}:", f"{stem}:"}:
                for name in {foreign.name, foreign.path, f"{role}:{foreign.name}"}:
                    yield owner + name, Place(operation, role, foreign)


def _put(outlines: Mapping[str, Outline], place: Place, field: str, found: Fit) -> None:
    slots, foreign = outlines[place.operation.name].slots[place.role], place.foreign
    slot = slots.get(foreign.path) or Slot(field, foreign.path, foreign.required)
    slots[foreign.path] = replace(slot, field=field, type=found.type, unit=found.unit)
