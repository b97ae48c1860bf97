"""Sellers' upstream credentials, encrypted at rest and each tied to one origin."""

import logging
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, select, true, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.background import Background
from piecework.server.imports.seals import Seals
from piecework.server.market.mirror import Change, Mirror
from piecework.server.settings import Settings
from piecework.server.store.tables.imports import upstream_credentials
from piecework_adapters.drafting.origins import origin_of
from piecework_schemas.errors import Conflict
from piecework_schemas.imports import StoredCredential

log = logging.getLogger(__name__)

_RESEAL_SECONDS = 60


class _Sealed(NamedTuple):
    content: bytes
    set_at: datetime


class Vault:
    """A listing is ACCOUNT/NAME here. Memory holds only what the database does: ciphertext."""

    def __init__(self, settings: Settings, mirror: Mirror) -> None:
        self._seals = Seals(settings.secret_key)
        self._mirror = mirror
        #: By listing, then by origin.
        self._sealed: dict[str, dict[str, _Sealed]] = {}
        mirror.follow("credential", self._reload)

    async def start(self, background: Background) -> None:
        if self._seals.has_further_keys:
            await self.reseal()
            # A server that has yet to be restarted goes on sealing with the old key.
            background.every(_RESEAL_SECONDS, self.reseal)
        if lost := [place for place in self._places() if self._opened(*place) is None]:
            log.warning(
                "PIECEWORK_SECRET_KEY does not open %d upstream credentials, such as that of %s. "
                "Add the key that sealed them after a comma, or have their sellers set them again.",
                len(lost),
                lost[0][0],
            )

    async def reseal(self) -> None:
        """Moves to the first key every credential that another has sealed."""
        if not self._under_further_keys():
            return
        async with self._mirror.change() as change:
            for (listing, origin), credential in (moved := self._under_further_keys()).items():
                row = update(upstream_credentials).filter_by(listing=listing, origin=origin)
                sealed = self.seal(credential, _binding(listing, origin))
                await change.connection.execute(row.values(sealed=sealed))
            await change.touch("credential", *{listing for listing, _ in moved})
        log.warning("Sealed %d upstream credentials again, with the first secret key.", len(moved))

    async def credential_of(self, listing: str, url: str | None) -> str | None:
        """The listing's credential, if it was given for the origin of `url`."""
        if not url or listing not in self._sealed:
            return None
        return self._opened(listing, origin_of(url))

    def stored(self, listing: str, url: str) -> StoredCredential | None:
        origin = origin_of(url)
        if not (sealed := self._sealed.get(listing, {}).get(origin)):
            return None
        return StoredCredential(origin, sealed.set_at, self._opened(listing, origin) is not None)

    def origins(self, listing: str) -> Collection[str]:
        return self._sealed.get(listing, {}).keys()

    def require_key(self) -> None:
        if not self._seals.has_key:
            raise Conflict(
                "This marketplace cannot store a credential, for it has no key to encrypt one "
                "with. Its operator must set PIECEWORK_SECRET_KEY, the same on every server."
            )

    def seal(self, credential: str, binding: bytes) -> bytes:
        """It opens only with the same `binding`."""
        self.require_key()
        return self._seals.seal(credential, binding)

    def unseal(self, sealed: bytes, binding: bytes) -> str | None:
        """None once the key that sealed it is gone."""
        return self._seals.unseal(sealed, binding)

    async def put(
        self, change: Change, listing: str, url: str, credential: str, now: datetime
    ) -> None:
        """Any other is dropped by `keep_only`, once no version that is on sale needs it."""
        origin = origin_of(url)
        values = {"sealed": self.seal(credential, _binding(listing, origin)), "set_at": now}
        row = insert(upstream_credentials).values(listing=listing, origin=origin, **values)
        await change.connection.execute(
            row.on_conflict_do_update(index_elements=["listing", "origin"], set_=values)
        )
        await change.touch("credential", listing)

    async def keep_only(self, change: Change, listing: str, *urls: str | None) -> None:
        """Forget the listing's credentials for all origins but those of `urls`."""
        columns, kept = upstream_credentials.c, [origin_of(url) for url in urls if url]
        await change.connection.execute(
            delete(upstream_credentials).where(
                columns.listing == listing, columns.origin.not_in(kept)
            )
        )
        await change.touch("credential", listing)

    def _places(self) -> list[tuple[str, str]]:
        return [(listing, origin) for listing, held in self._sealed.items() for origin in held]

    def _under_further_keys(self) -> dict[tuple[str, str], str]:
        found = {}
        for listing, origin in self._places():
            sealed, binding = self._sealed[listing][origin].content, _binding(listing, origin)
            if (credential := self._seals.unseal_by_further_key(sealed, binding)) is not None:
                found[listing, origin] = credential
        return found

    def _opened(self, listing: str, origin: str) -> str | None:
        if not (sealed := self._sealed[listing].get(origin)):
            return None
        return self.unseal(sealed.content, _binding(listing, origin))

    async def _reload(self, connection: AsyncConnection, listings: Collection[str] | None) -> None:
        wanted = true() if listings is None else upstream_credentials.c.listing.in_(listings)
        rows = await connection.execute(select(upstream_credentials).where(wanted))
        for listing in listings or ():
            self._sealed.pop(listing, None)
        for row in rows:
            self._sealed.setdefault(row.listing, {})[row.origin] = _Sealed(row.sealed, row.set_at)


async def unopened(connection: AsyncConnection, settings: Settings) -> list[str]:
    """The listings with a credential that no secret key opens."""
    seals, rows = Seals(settings.secret_key), await connection.execute(select(upstream_credentials))
    lost = (r for r in rows if seals.unseal(r.sealed, _binding(r.listing, r.origin)) is None)
    return sorted({row.listing for row in lost})


def _binding(listing: str, origin: str) -> bytes:
    """Authenticated with the credential, so that a row moved in the database does not open."""
    return f"{listing} {origin}".encode()
