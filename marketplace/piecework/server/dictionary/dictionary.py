"""The field dictionary as each server caches it, and the fields that a caller may see."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Row, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.rules.dictionary import FieldIndex, IndexedField, refusal_of
from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Checker, Requester
from piecework.server.cache import ReplicatedCache
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables.market import accounts, fields
from piecework.server.pacing import pace
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, NotFound
from piecework_schemas.fields import Field, FieldProposal
from piecework_schemas.pages import Page
from piecework_schemas.validation import (
    Misfit,
)

#: The statuses of the fields that manifests and callers may name.
IN_USE = ("approved", "deprecated")


class FieldEntry(IndexedField):
    """A field with its proposer."""

    def __init__(self, field: Field, proposed_by: str, proposer: str, at: datetime) -> None:
        super().__init__(field)
        #: The id and the name of the account that proposed it.
        self.proposed_by = proposed_by
        self.proposer = proposer
        self.proposed_at = at
        #: The embedding of its description, once one has been needed.
        self.vector: Sequence[float] | None = None

    def is_visible_to(self, caller: Caller | None) -> bool:
        if self.field.status in IN_USE:
            return True
        return caller is not None and (caller.operator or caller.account_id == self.proposed_by)


class Dictionary(FieldIndex[FieldEntry]):
    def __init__(self, cache: ReplicatedCache) -> None:
        super().__init__()
        self.checker = Checker()
        cache.follow("field", self._reload)

    async def checked_input(self, input: dict[str, Any], account_id: str) -> dict[str, Any]:
        """Like `check_input`, but it never blocks the event loop."""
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

    async def _reload(self, connection: AsyncConnection, names: Collection[str] | None) -> None:
        query = select(fields, accounts.c.name.label("proposer")).join_from(fields, accounts)
        wanted = true() if names is None else fields.c.name.in_(names)
        rows = await connection.execute(query.where(wanted))
        self._entries |= {row.name: _entry(row) for row in rows}
        self._approved, self._merged = {}, {}
        for entry in self._entries.values():
            if entry.field.status in IN_USE:
                self._index(entry.field, self._successor(entry).name)

    def _successor(self, entry: FieldEntry) -> FieldEntry:
        """The field that its names stand for. A deprecation is never allowed to close a loop."""
        while entry.field.replaced_by in self._entries:
            entry = self._entries[entry.field.replaced_by]
        return entry


def _entry(row: Row[*tuple[Any, ...]]) -> FieldEntry:
    definition = asdict(wire.load(row.definition, FieldProposal))
    field = Field(**definition, status=row.status, reason=row.reason, replaced_by=row.replaced_by)
    return FieldEntry(field, row.proposed_by, row.proposer, row.proposed_at)


async def find_visible(
    cache: ReplicatedCache, dictionary: Dictionary, caller: Caller | None, name: str
) -> FieldEntry:
    """Find a field by its name or an alias. Raises `NotFound` if the caller may not see it."""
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
    """The fields that have all of the words in their name, aliases or description."""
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
