"""What there is to know about one field: how it came to be, and who uses it."""

from collections.abc import Iterator
from typing import Literal

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.market.catalog import Catalog
from piecework.server.market.versions import Version
from piecework.server.store.paging import Window, by_name, newest_first
from piecework.server.store.tables.governance import field_events
from piecework_schemas import wire
from piecework_schemas.fields import FieldEvent, FieldUse
from piecework_schemas.pages import Page


async def trail(
    connection: AsyncConnection, caller: Caller | None, name: str, window: Window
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


def usage(catalog: Catalog, caller: Caller | None, name: str, window: Window) -> Page[FieldUse]:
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
