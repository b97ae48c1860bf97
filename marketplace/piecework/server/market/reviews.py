"""The operator's changes to the dictionary, and the proposals that can be decided together."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from piecework.server.market import deprecations
from piecework.server.market.callers import Caller
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.editions import Edition
from piecework_schemas.fields import Deprecation, Field

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


class Batch(Struct, frozen=True):
    """The waiting proposals that one account made at one moment, as an import does."""

    proposer: str
    proposed_at: datetime
    names: list[str]


@asynccontextmanager
async def editing(
    market: "Marketplace", caller: Caller, *, keep: bool = True
) -> AsyncIterator[Edition]:
    caller.require_operator("manage")
    async with market.mirror.change() as change:
        yield (edition := Edition(change, market.dictionary, caller, market.clock.now()))
        deprecations.require_harmless(edition, market.catalog)
        if keep:
            await edition.save()
            await deprecations.rebuild_users(change, edition, market.catalog)


def merge(edition: Edition, name: str, deprecation: Deprecation) -> Field:
    """The proposal's names stand for the other field, so a listing that awaits it goes live."""
    edition.approve(name)
    return edition.deprecate(name, deprecation)


def batches(dictionary: Dictionary, caller: Caller) -> list[Batch]:
    """The largest first."""
    caller.require_operator("read")
    names: defaultdict[tuple[str, datetime], list[str]] = defaultdict(list)
    for entry in dictionary.entries():
        if entry.field.status == "proposed":
            names[entry.proposer, entry.proposed_at].append(entry.name)
    found = (Batch(*made, each) for made, each in names.items())
    return sorted(found, key=lambda batch: (-len(batch.names), batch.proposed_at))
