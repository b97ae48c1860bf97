"""The operator's review of fields, and what an edit does to the listings that use them."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.contracts import Contract
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.dictionary.changes import DictionaryChange
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.dictionary.proposals import approve_as_read
from piecework_schemas.errors import Conflict
from piecework_schemas.fields import Deprecation, Field, FieldUse
from piecework_schemas.pages import Page


@dataclass(frozen=True)
class FieldReviews:
    cache: ReplicatedCache
    clock: Clock
    dictionary: Dictionary
    catalog: Catalog

    @asynccontextmanager
    async def editing(
        self, caller: Caller, *, keep: bool = True
    ) -> AsyncIterator[DictionaryChange]:
        """Saves all of the block's edits, or none if one would break a listing or a contract."""
        caller.require_operator("manage")
        async with self.cache.change() as change:
            yield (edit := DictionaryChange(change, self.dictionary, caller, self.clock.now()))
            _require_harmless(edit, self.catalog)
            if keep:
                await edit.save()
                await _reload_users(change, edit, self.catalog)

    async def approve(self, caller: Caller, digests: Mapping[str, str | None]) -> list[Field]:
        """By name, the digest of the proposal as it was read, where the operator gives one."""
        async with self.editing(caller) as edit:
            return await approve_as_read(edit, digests)

    async def merge(
        self, caller: Caller, name: str, deprecation: Deprecation, digest: str | None
    ) -> Field:
        """Makes a proposal's names stand for another field."""
        async with self.editing(caller) as edit:
            await approve_as_read(edit, {name: digest})
            return edit.deprecate(name, deprecation)

    def waiting(self, caller: Caller, proposer: str | None = None) -> int:
        caller.require_operator("read")
        entries = (each for each in self.dictionary.entries() if proposer in (None, each.proposer))
        return sum(each.field.status == "proposed" for each in entries)

    def usage(self, caller: Caller | None, name: str, window: PageRequest) -> Page[FieldUse]:
        """The capabilities that produce or consume a field."""
        found = (version for version in self.catalog.using(name) if version.is_listed_for(caller))
        uses = (use for version in found for use in _uses(version, name))
        return by_name(
            uses, lambda use: f"{use.agent},{use.capability},{use.role}", window, lambda u: u
        )


def _require_harmless(edit: DictionaryChange, catalog: Catalog) -> None:
    for version in sorted(_versions(edit, catalog), key=lambda each: each.listing.name):
        for id, offer in version.offers.items():
            user = f'"{id}" of {version.listing.name}'
            own = offer.capability.own_names
            _require_distinct((n for n in offer.capability.all_fields if n not in own), user, edit)
    for id, contract in _contracts(edit, catalog):
        _require_distinct(contract.fields, f'The contract of "{id}"', edit)


async def _reload_users(change: Change, edit: DictionaryChange, catalog: Catalog) -> None:
    """A listing that did not fit a contract may fit it now, without using the field itself."""
    ids = {id for id, _ in _contracts(edit, catalog)}
    versions = _versions(edit, catalog).union(*(catalog.offering(id) for id in ids))
    await change.touch("contract", *ids)
    await change.touch("listing", *(version.listing.id for version in versions))


def _versions(edit: DictionaryChange, catalog: Catalog) -> set[Version]:
    return {version for name in edit.changed("deprecated") for version in catalog.using(name)}


def _contracts(edit: DictionaryChange, catalog: Catalog) -> list[tuple[str, Contract]]:
    if not (gone := set(edit.changed("deprecated"))):
        return []
    binding = ((id, each) for id, each in catalog.all_contracts() if not each.has_own_fields)
    return [(id, each) for id, each in binding if gone.intersection(each.fields)]


def _require_distinct(names: Iterable[str], user: str, edit: DictionaryChange) -> None:
    seen: dict[str | None, str] = {}
    for name in names:
        if (other := seen.setdefault(edit.meaning(name), name)) != name:
            raise Conflict(
                f'{user} uses both "{other}" and "{name}", and would break if they were one '
                "field. It must give up one of them first."
            )


def _uses(version: Version, name: str) -> Iterator[FieldUse]:
    for id, offer in version.offers.items():
        capability = offer.capability
        roles: dict[Literal["consumes", "produces"], tuple[tuple[str, ...], ...]] = {
            "consumes": (capability.inputs, capability.optional_inputs),
            "produces": (capability.outputs, capability.optional_outputs),
        }
        for role, (required, optional) in roles.items():
            if name in required + optional and name not in capability.own_names:
                yield FieldUse(version.listing.name, id, role, name in optional)
