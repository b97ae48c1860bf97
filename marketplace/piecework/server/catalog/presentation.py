"""A listing's title, README, icon, categories and free calls, from its manifests and from edits.

A manifest changes only the keys in which it differs from the last one. So an agent that publishes
at every start does not undo an edit.
"""

import asyncio
from datetime import datetime
from hashlib import sha256
from typing import Any, Self

from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace
from sqlalchemy import delete, insert, select, update

from piecework.server.cache import Change
from piecework.server.catalog.icons import redraw
from piecework.server.db.tables.market import icons, listings
from piecework_schemas import wire
from piecework_schemas.names import new_id
from piecework_schemas.presentation import Category, FreeCalls, ListingEdit


class Presentation(Struct, frozen=True, omit_defaults=True):
    title: str | None = None
    readme: str | None = None
    icon_id: str | None = None
    categories: tuple[Category, ...] = ()
    free_calls: FreeCalls | None = None
    #: By key, a digest of the value that a manifest last gave.
    declared: dict[str, str] = {}

    @property
    def icon_url(self) -> str | None:
        return self.icon_id and f"/v1/icons/{self.icon_id}"


def load(stored: bytes | None) -> Presentation:
    return wire.load(stored, Presentation) if stored else Presentation()


class Edit(Struct, frozen=True):
    """A checked `ListingEdit`. Make it before the change, since reading an image takes time."""

    values: dict[str, Any]
    png: bytes | None

    @classmethod
    async def of(cls, asked: ListingEdit) -> Self:
        values = {key: value for key, value in asdict(asked).items() if value is not UNSET}
        return cls(
            values,
            await asyncio.to_thread(redraw, icon) if isinstance(icon := asked.icon, str) else None,
        )

    async def apply(
        self, change: Change, listing_id: str, shown: Presentation, now: datetime
    ) -> None:
        values = dict(self.values)
        if "categories" in values:
            values["categories"] = tuple(dict.fromkeys(values["categories"] or ()))
        if values.pop("icon", UNSET) is not UNSET:
            values["icon_id"] = await _replace_icon(change, listing_id, self.png, now)
        stored = wire.encode(replace(shown, **values))
        this = update(listings).where(listings.c.id == listing_id)
        await change.connection.execute(this.values(presentation=stored))
        await change.touch("listing", listing_id)

    async def declare(
        self, change: Change, account_id: str, name: str, now: datetime, *, is_whole: bool
    ) -> None:
        """Applies a manifest's news. If it `is_whole`, a key that it has dropped is removed."""
        query = select(listings.c.id, listings.c.presentation)
        found = await change.connection.execute(query.filter_by(account_id=account_id, name=name))
        listing_id, stored = found.one()
        shown = load(stored)
        given = {key: sha256(wire.encode(v)).hexdigest()[:32] for key, v in self.values.items()}
        declared = given if is_whole else shown.declared | given
        if news := {key for key, _ in declared.items() ^ shown.declared.items()}:
            edit = replace(self, values={key: self.values.get(key) for key in news})
            await edit.apply(change, listing_id, replace(shown, declared=declared), now)


async def _replace_icon(
    change: Change, listing_id: str, png: bytes | None, now: datetime
) -> str | None:
    await change.connection.execute(delete(icons).filter_by(listing_id=listing_id))
    if not png:
        return None
    id = new_id("icon", now)
    await change.connection.execute(insert(icons).values(listing_id=listing_id, id=id, png=png))
    return id
