"""The field dictionary, as each process holds it in memory.

MERGED:
Finding the fields that a caller may see, by name or by words.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Row, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Checker, Requester
from piecework.server.cache import ReplicatedCache
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables.market import accounts, fields
from piecework.server.pacing import pace
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput, InvalidRequest, NotFound, did_you_mean, quoted
from piecework_schemas.fields import Field, FieldProposal
from piecework_schemas.option_names import option_like
from piecework_schemas.pages import Page
from piecework_schemas.validation import (
    TOO_COSTLY,
    FieldSchema,
    Misfit,
    SchemaAndValue,
    first_misfit,
)

#: The statuses of the fields that manifests and callers may name.
IN_USE = ("approved", "deprecated")


class FieldEntry:
    def __init__(self, field: Field, proposed_by: str, proposer: str, at: datetime) -> None:
        self.field = field
        self.name = field.name
        #: The id and the name of the account that proposed it.
        self.proposed_by = proposed_by
        self.proposer = proposer
        self.proposed_at = at
        #: The embedding of its description, once one has been needed.
        self.vector: Sequence[float] | None = None

    @cached_property
    def schema(self) -> FieldSchema:
        return FieldSchema(self.field.schema)

    @property
    def is_compiled(self) -> bool:
        return "schema" in self.__dict__

    def is_visible_to(self, caller: Caller | None) -> bool:
        if self.field.status in IN_USE:
            return True
        return caller is not None and (caller.operator or caller.account_id == self.proposed_by)


class Dictionary:
    def __init__(self, cache: ReplicatedCache) -> None:
        self.checker = Checker()
        self._entries: dict[str, FieldEntry] = {}
        #: The approved entries, by name, by alias and by the names of those that they replaced.
        self._approved: dict[str, FieldEntry] = {}
        #: For each field that a deprecation concerns, the names of all that were merged.
        self._merged: dict[str, list[str]] = {}
        cache.follow("field", self._reload)

    def __getitem__(self, name: str) -> FieldEntry:
        return self._approved[name]

    def find(self, name: str) -> FieldEntry | None:
        """The approved field with this name, alias or former name."""
        return self._approved.get(name)

    def schema_of(self, name: str) -> dict[str, Any] | None:
        return entry.field.schema if (entry := self.find(name)) else None

    def entry(self, name: str) -> FieldEntry | None:
        """The field with this very name, approved or not."""
        return self._entries.get(name)

    def entries(self) -> Iterable[FieldEntry]:
        return self._entries.values()

    def explain_unknown(self, name: str) -> str:
        if (entry := self._entries.get(name)) and entry.field.status == "proposed":
            return f"{quoted(name)} is proposed, but the operator has not approved it yet."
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
        """The same values under their fields' own names. A null counts as not given.

        It blocks for as long as the check takes, so a server uses it only for short values.
        """
        if misfit := first_misfit(self.with_schemas(given := self._known_in(input))):
            raise refusal_of(misfit, where, given[misfit.index][0])
        return self.in_own_names(input, where)

    async def checked_input(self, input: dict[str, Any], account_id: str) -> dict[str, Any]:
        """Like `check_input`, but it never holds the event loop."""
        await self.check_values({"input": input}, "input", account_id)
        return self.in_own_names(input)

    async def check_values(
        self, inputs: Mapping[str, dict[str, Any]], whole: str, account_id: str
    ) -> None:
        """Checks the known fields of several inputs, which share one allowance of work.

        Each key says where its input is, for the error, and `whole` names all of them.
        """
        given = [(where, pair) for where, each in inputs.items() for pair in self._known_in(each)]
        if misfit := await self.first_misfit([pair for _, pair in given], Requester(account_id)):
            where, (name, _) = given[misfit.index]
            raise refusal_of(misfit, whole if misfit.cause == "too_costly" else where, name)

    async def first_misfit(
        self, fields: Sequence[tuple[str, Any]], who: Requester
    ) -> Misfit | None:
        await self.compile(name for name, _ in fields)
        return await self.checker.first_misfit(self.with_schemas(fields), who)

    async def compile(self, names: Iterable[str]) -> None:
        """A schema is compiled when it is first used, and one input may use hundreds."""
        for name in names:
            if not self._approved[name].is_compiled:
                await pace()
                _ = self._approved[name].schema

    def with_schemas(self, fields: Iterable[tuple[str, Any]]) -> list[SchemaAndValue]:
        return [(self._approved[name].schema, value) for name, value in fields]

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

    def _known_in(self, input: dict[str, Any]) -> list[tuple[str, Any]]:
        return [pair for pair in input.items() if pair[0] in self._approved and pair[1] is not None]

    def with_former_names(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The same values, also under the deprecated names that callers may still read.

        A task from before a deprecation has the former name, and gains the new one.
        """
        if not self._merged or self._merged.keys().isdisjoint(fields):
            return fields
        merged = self._merged
        return {same: fields[name] for name in fields for same in merged.get(name, ())} | fields

    def _is_echo(self, entry: FieldEntry, first: object, second: object) -> bool:
        return entry.name in self._merged and first == second

    async def _reload(self, connection: AsyncConnection, names: Collection[str] | None) -> None:
        query = select(fields, accounts.c.name.label("proposer")).join_from(fields, accounts)
        wanted = true() if names is None else fields.c.name.in_(names)
        rows = await connection.execute(query.where(wanted))
        self._entries |= {row.name: _entry(row) for row in rows}
        self._approved, self._merged = {}, {}
        for entry in self._entries.values():
            if entry.field.status in IN_USE:
                self._file(entry.field, self._successor(entry))

    def _successor(self, entry: FieldEntry) -> FieldEntry:
        """The field that its names stand for. A deprecation is never allowed to close a loop."""
        while entry.field.replaced_by in self._entries:
            entry = self._entries[entry.field.replaced_by]
        return entry

    def _file(self, field: Field, meant: FieldEntry) -> None:
        self._approved.update(dict.fromkeys((field.name, *field.aliases), meant))
        if field.name != meant.name:
            self._merged[field.name] = self._merged.setdefault(meant.name, [meant.name])
            self._merged[field.name].append(field.name)


def refusal_of(misfit: Misfit, where: str, name: str) -> InvalidInput:
    if misfit.cause == "too_deep":
        return InvalidInput(f"{where}: lists and objects may nest {limits.NESTING_DEPTH} deep.")
    if misfit.cause == "too_costly":
        return InvalidInput(f"{where}: all together, it {TOO_COSTLY}.")
    return InvalidInput(f"{where}.{name}: {misfit.fault}")


def _entry(row: Row[*tuple[Any, ...]]) -> FieldEntry:
    definition = asdict(wire.load(row.definition, FieldProposal))
    field = Field(**definition, status=row.status, reason=row.reason, replaced_by=row.replaced_by)
    return FieldEntry(field, row.proposed_by, row.proposer, row.proposed_at)


async def find_visible(
    cache: ReplicatedCache, dictionary: Dictionary, caller: Caller | None, name: str
) -> FieldEntry:
    """By its name or an alias."""
    if not dictionary.find(name):
        await cache.refresh()
    entry = dictionary.entry(name)
    if not entry or entry.field.status not in IN_USE:
        entry = dictionary.find(name) or entry
    if not entry or not entry.is_visible_to(caller):
        raise NotFound(dictionary.explain_unknown(name))
    return entry


def visible_fields(
    dictionary: Dictionary, caller: Caller | None, status: str, words: str, window: PageRequest
) -> Page[Field]:
    """Those that have each of the words in their name, aliases or description."""
    if len(words) > limits.SEARCH_CHARS:
        raise InvalidRequest(f"q may have {limits.SEARCH_CHARS} characters. Use fewer words.")
    wanted = set(words.casefold().split())
    fields = (
        entry.field
        for entry in dictionary.entries()
        if entry.field.status == status and entry.is_visible_to(caller)
    )
    found = (field for field in fields if not wanted or _has_all(field, wanted))
    return by_name(found, lambda field: field.name, window, lambda field: field)


def _has_all(field: Field, words: set[str]) -> bool:
    text = " ".join([field.name, *field.aliases, field.description]).casefold()
    return all(word in text for word in words)
