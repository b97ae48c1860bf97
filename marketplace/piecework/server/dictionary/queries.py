"""Reading the dictionary as one caller may see it: by name, by words, and a field's history."""

from dataclasses import dataclass

from sqlalchemy import or_, select

from piecework.server.accounts.callers import Caller
from piecework.server.cache import ReplicatedCache
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, by_name, newest_first
from piecework.server.db.tables.market import field_events
from piecework.server.dictionary import changes
from piecework.server.dictionary.dictionary import IN_USE, Dictionary, FieldEntry
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, NotFound
from piecework_schemas.fields import DictionaryFile, Field, FieldEvent
from piecework_schemas.pages import Page


@dataclass(frozen=True)
class FieldQueries:
    database: Database
    cache: ReplicatedCache
    dictionary: Dictionary

    async def find(self, caller: Caller | None, name: str) -> FieldEntry:
        """Find a field by its name or an alias. Raises `NotFound` if the caller may not see it."""
        if not self.dictionary.find(name):
            await self.cache.refresh()
        entry = self.dictionary.entry(name)
        if not entry or entry.field.status not in IN_USE:
            entry = self.dictionary.find(name) or entry
        if not entry or not entry.is_visible_to(caller):
            raise NotFound(self.dictionary.explain_unknown(name))
        return entry

    async def page(
        self,
        caller: Caller | None,
        status: str,
        words: str,
        window: PageRequest,
        *,
        refresh: bool = False,
    ) -> Page[Field]:
        """The fields that have all of the words in their name, aliases or description."""
        if len(words) > limits.SEARCH_CHARS:
            raise InvalidRequest(f"q may have {limits.SEARCH_CHARS} characters. Use fewer words.")
        if refresh:
            await self.cache.refresh()
        wanted = set(words.casefold().split())
        fields = (
            entry.field
            for entry in self.dictionary.entries()
            if entry.field.status == status and entry.is_visible_to(caller)
        )
        found = (field for field in fields if not wanted or _has_all(field, wanted))
        return by_name(found, lambda field: field.name, window, lambda field: field)

    async def history(
        self, caller: Caller | None, name: str, window: PageRequest
    ) -> Page[FieldEvent]:
        """A proposer keeps sight of their own proposal, even once the name is another's."""
        events = field_events.c
        query = select(field_events).where(events.field == name)
        if not (caller and caller.operator):
            me = caller.account_id if caller else None
            query = query.where(or_(events.private_to.is_(None), events.private_to == me))
        async with self.database.connection() as connection:
            return await newest_first(
                connection, query, events.id, window, lambda row: wire.load(row.event, FieldEvent)
            )

    async def export(self) -> DictionaryFile:
        await self.cache.refresh()
        return changes.export(self.dictionary)


def _has_all(field: Field, words: set[str]) -> bool:
    text = " ".join([field.name, *field.aliases, field.description]).casefold()
    return all(word in text for word in words)
