"""The field dictionary's rules: looking up names and aliases, and validating values and fields.

The server's `Dictionary` fills a `FieldIndex` from the database, and `piecework test` from files.
"""

from collections import ChainMap, Counter
from collections.abc import Iterable, MutableMapping
from copy import copy
from functools import cached_property
from typing import Any, Generic, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from msgspec import UNSET
from msgspec.structs import replace

from piecework.rules.file_fields import FileLocation, places_in
from piecework.rules.page_addresses import address_fault
from piecework.rules.tolerance import relaxed
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, InvalidRequest, did_you_mean, quoted
from piecework_schemas.fields import (
    NOT_YET_APPROVED,
    DictionaryFile,
    Field,
    FieldProposal,
    OwnField,
)
from piecework_schemas.files import FILE_FORMAT
from piecework_schemas.manifests import Capability, entry_of
from piecework_schemas.mappings import Mapping
from piecework_schemas.option_names import option_like
from piecework_schemas.validation import (
    TOO_COSTLY,
    FieldSchema,
    Misfit,
    SchemaAndValue,
    first_misfit,
)


class IndexedField:
    """A field with its JSON Schema, which is compiled on first use."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.name = field.name

    @cached_property
    def schema(self) -> FieldSchema:
        return FieldSchema(self.field.schema)

    @cached_property
    def relaxed_schema(self) -> FieldSchema:
        """What an imported agent's answer must fit."""
        try:
            return FieldSchema(relaxed(self.field.schema, is_own=self.is_own))
        except ValueError:
            # Relaxing adds a few parts, which may take a schema past a limit.
            return self.schema

    @cached_property
    def file_places(self) -> tuple[FileLocation, ...]:
        return places_in(self.field.schema)

    @property
    def is_own(self) -> bool:
        return self.field.status == "own"

    @property
    def is_compiled(self) -> bool:
        return "schema" in self.__dict__

    def require_no_address(self, value: object, where: str) -> None:
        if not self.is_own and (fault := address_fault(self.name, value)):
            raise InvalidInput(f"{where}.{self.name}: {fault}")


E = TypeVar("E", bound=IndexedField, covariant=True)


class FieldIndex(Generic[E]):
    """Fields by name, alias and deprecated name."""

    def __init__(self) -> None:
        self._entries: dict[str, E] = {}
        #: The approved entries, by name, by alias and by the names of those that they replaced.
        self._approved: MutableMapping[str, E] = {}
        #: For each field that a deprecation concerns, the names of all that were merged.
        self._merged: MutableMapping[str, list[str]] = {}
        #: In an overlay, the dictionary under it.
        self._base: Self = self  # type: ignore[assignment]
        #: Set in an overlay: the capabilities whose own fields hide the dictionary's.
        self._capabilities: tuple[Capability, ...] = ()
        #: The overlays that are in use, by the identity of the fields that each holds on to.
        self._overlays: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def for_capability(self, capability: Capability) -> Self:
        """The fields as this capability means them: its own, and then the dictionary's.

        While the result is kept, asking again gives the same one, with its compiled schemas.
        """
        if not capability.fields:
            return self._base
        if (overlay := self._overlays.get(id(capability.fields))) is None:
            overlay = self._overlays[id(capability.fields)] = self.for_all([capability])
        found: Self = overlay
        return found

    def for_all(self, capabilities: Iterable[Capability]) -> Self:
        """The same for several. Where they differ over a name, the first decides."""
        if not (declaring := tuple(each for each in capabilities if each.fields)):
            return self._base
        overlay = self.with_fields(field for each in declaring for field in each.fields or ())
        overlay._capabilities = declaring
        return overlay

    def with_fields(self, fields: Iterable[OwnField]) -> Self:
        overlay = copy(base := self._base)
        overlay._approved = ChainMap({}, base._approved)
        overlay._merged = ChainMap({}, base._merged)
        for field in reversed(list(fields)):
            overlay._add_own(field)
        return overlay

    def __getitem__(self, name: str) -> E:
        return self._approved[name]

    def find(self, name: str) -> E | None:
        """The approved field with this name, alias or former name."""
        return self._approved.get(name)

    def schema_of(self, name: str) -> dict[str, Any] | None:
        return entry.field.schema if (entry := self.find(name)) else None

    def entry(self, name: str) -> E | None:
        """The field with exactly this name, whether or not it is approved."""
        return self._entries.get(name)

    def entries(self) -> Iterable[E]:
        return self._entries.values()

    def explain_unknown(self, name: str) -> str:
        if self._capabilities and not option_like(name):
            ids = " or ".join(dict.fromkeys(quoted(each.id) for each in self._capabilities))
            names = dict.fromkeys(name for each in self._capabilities for name in each.all_fields)
            way_out = did_you_mean(name, names) or f" Its fields are {', '.join(names)}."
            return f"{quoted(name)} is not a field of {ids}.{way_out}"[: limits.MESSAGE_CHARS]
        if (entry := self._entries.get(name)) and entry.field.status == "proposed":
            return f"{quoted(name)} {NOT_YET_APPROVED}."
        if (option := option_like(name)) and "_" in option:
            return (
                f'{quoted(name)} is not in the dictionary. If you mean the option "{option}", '
                "give it beside the input and not in it."
            )
        return (
            f"{quoted(name)} is not in the dictionary.{did_you_mean(name, self._approved)} "
            "To add a field, run: piecework fields propose NAME --description TEXT --schema TYPE"
        )

    def check_input(self, input: dict[str, Any], where: str = "input") -> dict[str, Any]:
        """Validate the values, and return them under canonical names. A null counts as not given.

        It blocks for as long as the check takes, so a server uses it only for short values.
        """
        given = self._known_in(input)
        if misfit := first_misfit(self.with_schemas(given.items())):
            raise refusal_of(misfit, where, list(given)[misfit.index])
        return self.in_own_names(input, where)

    def in_own_names(self, input: dict[str, Any], where: str = "input") -> dict[str, Any]:
        """Like `check_input`, for values that have been checked already."""
        named: dict[str, Any] = {}
        for name, value in input.items():
            if not (entry := self._approved.get(name)):
                raise InvalidInput(f"{where}: {self.explain_unknown(name)}")
            if value is None:
                continue
            # An output has a deprecated field under both names, and may be sent back as it is.
            if entry.name in named and not self._is_echo(entry, named[entry.name], value):
                raise InvalidInput(f'{where}: "{entry.name}" is given twice, once by an alias.')
            named[entry.name] = value
        return named

    def with_schemas(self, fields: Iterable[tuple[str, Any]]) -> list[SchemaAndValue]:
        return [(self._approved[name].schema, value) for name, value in fields]

    def with_former_names(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The same values, also under the deprecated names that callers may still read.

        A task from before a deprecation has the former name, and gains the new one.
        """
        if not self._merged or self._merged.keys().isdisjoint(fields):
            return fields
        merged = self._merged
        return {same: fields[name] for name in fields for same in merged.get(name, ())} | fields

    def _known_in(self, input: dict[str, Any]) -> dict[str, Any]:
        return {k: value for k, value in input.items() if k in self._approved and value is not None}

    def _is_echo(self, entry: IndexedField, first: object, second: object) -> bool:
        return bool(self._merged.get(entry.name)) and first == second

    def _add_own(self, own: OwnField) -> None:
        if own.same_as:
            entry = self._approved[own.name] = self._base[own.same_as]
            names = [*self._merged.get(entry.name, [entry.name]), own.name]
            self._merged[entry.name] = self._merged[own.name] = names
        else:
            field = Field(own.name, own.description, own.schema, own.unit, status="own")
            self._approved[own.name], self._merged[own.name] = self._own_entry(field), []

    def _own_entry(self, field: Field) -> E:
        return IndexedField(field)  # type: ignore[return-value]

    def _index(self, field: Field, successor_name: str) -> None:
        """Make the field's name and aliases resolve to its successor, which may be itself."""
        successor = self._entries[successor_name]
        self._approved.update(dict.fromkeys((field.name, *field.aliases), successor))
        if field.name != successor_name:
            self._merged[field.name] = self._merged.setdefault(successor_name, [successor_name])
            self._merged[field.name].append(field.name)


AnyFieldIndex: TypeAlias = FieldIndex[IndexedField]


def refusal_of(misfit: Misfit, where: str, name: str) -> InvalidInput:
    if misfit.cause == "too_deep":
        return InvalidInput(f"{where}: lists and objects may nest {limits.NESTING_DEPTH} deep.")
    if misfit.cause == "too_costly":
        return InvalidInput(f"{where}: all together, it {TOO_COSTLY}.")
    return InvalidInput(f"{where}.{name}: {misfit.fault}")


def mapping_of(capability: Capability, dictionary: AnyFieldIndex) -> Mapping:
    fields = dictionary.for_capability(capability)
    return Mapping(capability, lambda name: fields[name].field)


def in_own_names(capability: Capability, dictionary: AnyFieldIndex) -> Capability:
    """The capability with each alias replaced by its field, and mapped back for the agent."""
    fields = dictionary.for_capability(capability)
    own = {name: fields[name].name for name in capability.all_fields}
    if capability.streams and not _is_text(fields[capability.streams].field):
        raise ValueError(f'streams names "{capability.streams}", but only a text can be streamed')
    if all(name == field for name, field in own.items()):
        return capability
    first: dict[str, str] = {}
    for name, field in own.items():
        if first.setdefault(field, name) != name:
            raise ValueError(f'"{first[field]}" and "{name}" are the same field. Use one name')
    entries = {name: entry_of(name, capability.mapping) for name in own}
    return replace(
        capability,
        inputs=tuple(own[name] for name in capability.inputs),
        optional_inputs=tuple(own[name] for name in capability.optional_inputs),
        outputs=tuple(own[name] for name in capability.outputs),
        optional_outputs=tuple(own[name] for name in capability.optional_outputs),
        streams=own[capability.streams] if capability.streams else UNSET,
        mapping={
            own[name]: replace(entry, path=entry.path or name) for name, entry in entries.items()
        },
        checks={own[name]: check for name, check in capability.checks.items()},
    )


def _is_text(field: Field) -> bool:
    return field.schema.get("type") == "string" and field.schema.get("format") != FILE_FORMAT


def require_valid_file(file: DictionaryFile) -> None:
    for index, field in enumerate(file.fields):
        require_valid_definition(field, f"fields[{index}].")
    for name, count in Counter(field.name for field in file.fields).most_common(1):
        if count > 1:
            raise InvalidRequest(f'fields: "{name}" is listed {count} times. Keep one.')


def require_valid_definition(proposal: FieldProposal, where: str = "") -> None:
    """The checks of a field's definition that do not need the dictionary."""
    try:
        FieldSchema(proposal.schema)
    except ValueError as fault:
        raise InvalidRequest(f"{where}schema: {fault}") from None
    require_distinct_aliases(proposal, where)


def require_distinct_aliases(proposal: FieldProposal, where: str = "") -> None:
    if len({proposal.name, *proposal.aliases}) <= len(proposal.aliases):
        raise InvalidRequest(f"{where}aliases: each must differ from the name and from the rest.")
