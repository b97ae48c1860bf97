"""The operator's changes to the dictionary, and the proposals that can be decided together.

MERGED:
What merging one field into another means for the listings and contracts that use them.
What there is to know about one field: how it came to be, and who uses it.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.contracts import Contract
from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import PageRequest, by_name, newest_first
from piecework.server.db.tables.market import field_events
from piecework.server.dictionary.changes import DictionaryChange
from piecework.server.dictionary.dictionary import Dictionary
from piecework_schemas import wire
from piecework_schemas.errors import Conflict
from piecework_schemas.fields import Deprecation, Field, FieldEvent, FieldUse
from piecework_schemas.pages import Page

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


def require_harmless(edition: DictionaryChange, catalog: Catalog) -> None:
    for version in sorted(_versions(edition, catalog), key=lambda each: each.listing.name):
        for id, offer in version.offers.items():
            user = f'"{id}" of {version.listing.name}'
            _require_apart(offer.capability.all_fields, user, edition)
    for id, contract in _contracts(edition, catalog):
        _require_apart(contract.fields, f'The contract of "{id}"', edition)


async def rebuild_users(change: Change, edition: DictionaryChange, catalog: Catalog) -> None:
    """A listing that did not fit a contract may fit it now, without using the field itself."""
    ids = {id for id, _ in _contracts(edition, catalog)}
    versions = _versions(edition, catalog).union(*(catalog.offering(id) for id in ids))
    await change.touch("contract", *ids)
    await change.touch("listing", *(version.listing.id for version in versions))


def _versions(edition: DictionaryChange, catalog: Catalog) -> set[Version]:
    return {version for name in edition.changed("deprecated") for version in catalog.using(name)}


def _contracts(edition: DictionaryChange, catalog: Catalog) -> list[tuple[str, Contract]]:
    if not (gone := set(edition.changed("deprecated"))):
        return []
    return [(id, each) for id, each in catalog.all_contracts() if gone.intersection(each.fields)]


def _require_apart(names: Iterable[str], user: str, edition: DictionaryChange) -> None:
    seen: dict[str | None, str] = {}
    for name in names:
        if (other := seen.setdefault(edition.meaning(name), name)) != name:
            raise Conflict(
                f'{user} uses both "{other}" and "{name}", and would break if they were one '
                "field. It must give up one of them first."
            )


class ProposalBatch(Struct, frozen=True):
    """The waiting proposals that one account made at one moment, as an import does."""

    proposer: str
    proposed_at: datetime
    names: list[str]


@asynccontextmanager
async def editing(
    market: "Marketplace", caller: Caller, *, keep: bool = True
) -> AsyncIterator[DictionaryChange]:
    caller.require_operator("manage")
    async with market.cache.change() as change:
        yield (edition := DictionaryChange(change, market.dictionary, caller, market.clock.now()))
        require_harmless(edition, market.catalog)
        if keep:
            await edition.save()
            await rebuild_users(change, edition, market.catalog)


def merge_proposal(edition: DictionaryChange, name: str, deprecation: Deprecation) -> Field:
    """The proposal's names stand for the other field, so a listing that awaits it goes live."""
    edition.approve(name)
    return edition.deprecate(name, deprecation)


def batches(dictionary: Dictionary, caller: Caller) -> list[ProposalBatch]:
    """The largest first."""
    caller.require_operator("read")
    names: defaultdict[tuple[str, datetime], list[str]] = defaultdict(list)
    for entry in dictionary.entries():
        if entry.field.status == "proposed":
            names[entry.proposer, entry.proposed_at].append(entry.name)
    found = (ProposalBatch(*made, each) for made, each in names.items())
    return sorted(found, key=lambda batch: (-len(batch.names), batch.proposed_at))


async def history(
    connection: AsyncConnection, caller: Caller | None, name: str, window: PageRequest
) -> Page[FieldEvent]:
    """A proposer keeps sight of their own proposal, even once the name is another's."""
    events = field_events.c
    query = select(field_events).where(events.field == name)
    if not (caller and caller.operator):
        me = caller.account_id if caller else None
        query = query.where(or_(events.private_to.is_(None), events.private_to == me))
    return await newest_first(
        connection, query, events.id, window, lambda row: wire.load(row.event, FieldEvent)
    )


def usage(
    catalog: Catalog, caller: Caller | None, name: str, window: PageRequest
) -> Page[FieldUse]:
    found = (version for version in catalog.using(name) if version.is_listed_for(caller))
    uses = (use for version in found for use in _uses(version, name))
    return by_name(
        uses, lambda use: f"{use.agent},{use.capability},{use.role}", window, lambda u: u
    )


def _uses(version: Version, name: str) -> Iterator[FieldUse]:
    for id, offer in version.offers.items():
        capability = offer.capability
        roles: dict[Literal["consumes", "produces"], tuple[tuple[str, ...], ...]] = {
            "consumes": (capability.inputs, capability.optional_inputs),
            "produces": (capability.outputs, capability.optional_outputs),
        }
        for role, (required, optional) in roles.items():
            if name in required + optional:
                yield FieldUse(version.listing.name, id, role, name in optional)
