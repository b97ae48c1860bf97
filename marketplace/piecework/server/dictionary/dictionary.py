"""The field dictionary, as each process holds it in memory."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import repeat
from typing import Any, Self

from msgspec.structs import asdict
from sqlalchemy import Row, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.rules.dictionary import FieldIndex, IndexedField, refusal_of
from piecework.rules.page_addresses import PAGE_FIELDS
from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Checker, Requester
from piecework.server.cache import ReplicatedCache
from piecework.server.db.tables.market import accounts, fields
from piecework.server.pacing import pace
from piecework_schemas import wire
from piecework_schemas.fields import Field, FieldProposal, OwnField
from piecework_schemas.validation import Misfit

#: The statuses of the fields that manifests and callers may name.
IN_USE = ("approved", "deprecated")
_NEVER_PROPOSED = datetime.min.replace(tzinfo=UTC)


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
        #: The names whose values are known to hold no file, and so need not be searched for one.
        self.without_files: frozenset[str] = frozenset()
        cache.follow("field", self._reload)

    def with_fields(self, fields: Iterable[OwnField]) -> Self:
        overlay = super().with_fields(fields)
        overlay.without_files = frozenset()
        return overlay

    async def checked_input(self, input: dict[str, Any], account_id: str) -> dict[str, Any]:
        """Like `check_input`, but it never blocks the event loop. It is for customers' input."""
        await self.check_each([(self, "input", input)], "input", account_id)
        named = self.in_own_names(input)
        for name in PAGE_FIELDS.intersection(named):
            self[name].require_no_address(named[name], "input")
        return named

    async def check_values(
        self, inputs: Mapping[str, dict[str, Any]], whole: str, account_id: str
    ) -> None:
        """Checks the known fields of several inputs, which share one allowance of work.

        Each key says where its input is, for the error, and `whole` names all of them.
        """
        await self.check_each([(self, *each) for each in inputs.items()], whole, account_id)

    async def check_each(
        self, inputs: Sequence[tuple[Self, str, dict[str, Any]]], whole: str, account_id: str
    ) -> None:
        """Likewise, where each input has the fields of its own capability."""
        places: list[tuple[str, str]] = []
        pairs = []
        for known, where, input in inputs:
            await known.compile(given := known._known_in(input))
            places += zip(repeat(where), given)
            pairs += known.with_schemas(given.items())
        if misfit := await self.checker.first_misfit(pairs, Requester(account_id)):
            where, name = places[misfit.index]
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
        for name in names or ():
            self._entries.pop(name, None)
        self._entries |= {row.name: _entry(row) for row in rows}
        # The overlays of sellers' own fields read through to these.
        self._approved.clear()
        self._merged.clear()
        for entry in self._entries.values():
            if entry.field.status in IN_USE:
                self._index(entry.field, self._successor(entry).name)
        approved = self._approved.items()
        self.without_files = frozenset(name for name, entry in approved if not entry.file_places)

    def _own_entry(self, field: Field) -> FieldEntry:
        return FieldEntry(field, "", "", _NEVER_PROPOSED)

    def _successor(self, entry: FieldEntry) -> FieldEntry:
        """The field that its names stand for. A deprecation is never allowed to close a loop."""
        while entry.field.replaced_by in self._entries:
            entry = self._entries[entry.field.replaced_by]
        return entry


def _entry(row: Row[*tuple[Any, ...]]) -> FieldEntry:
    definition = asdict(wire.load(row.definition, FieldProposal))
    field = Field(**definition, status=row.status, reason=row.reason, replaced_by=row.replaced_by)
    return FieldEntry(field, row.proposed_by, row.proposer, row.proposed_at)
