"""Sellers' upstream credentials, encrypted at rest and each tied to one origin."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, func, select, true, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.cache import Change, ReplicatedCache
from piecework.server.db.encryption import Cipher, DecryptionFailed
from piecework.server.db.tables.market import upstream_credentials
from piecework_adapters.connectors.origins import origin_of
from piecework_schemas import wire
from piecework_schemas.imports import Secret, StoredCredential

#: A key is stored as it is, and is one line. So this begins only an OAuth client, stored as JSON.
_JSON_MARK = b"\n"


class _Sealed(NamedTuple):
    content: bytes
    set_at: datetime
    withheld: frozenset[str]


class CredentialVault:
    """Keeps the credentials in memory, still encrypted. A listing is named as ACCOUNT/NAME."""

    def __init__(self, cipher: Cipher, cache: ReplicatedCache) -> None:
        self._cipher = cipher
        #: By listing, then by origin.
        self._sealed: dict[str, dict[str, _Sealed]] = {}
        cache.follow("credential", self._reload)

    async def secret_of(self, listing: str, url: str | None) -> Secret | None:
        """The listing's credential, if it was given for the origin of `url`."""
        if not url or listing not in self._sealed:
            return None
        return self._opened(listing, origin_of(url))

    def stored(self, listing: str, url: str) -> StoredCredential | None:
        origin = origin_of(url)
        if not (sealed := self._sealed.get(listing, {}).get(origin)):
            return None
        try:
            secret = self._opened(listing, origin)
        except DecryptionFailed:
            return StoredCredential(origin, sealed.set_at, readable=False)
        return StoredCredential(
            origin, sealed.set_at, readable=True, oauth=secret.oauth if secret else None
        )

    def origins(self, listing: str) -> Collection[str]:
        return self._sealed.get(listing, {}).keys()

    def withholds(self, listing: str, capability_id: str) -> bool:
        """Whether it overwrites or deletes, and its publisher has yet to agree to sell it."""
        return any(
            capability_id in each.withheld for each in self._sealed.get(listing, {}).values()
        )

    async def withhold(self, change: Change, listing: str, capability_ids: Collection[str]) -> None:
        """Keeps customers from calling these with the credential, in any version."""
        row = update(upstream_credentials).filter_by(listing=listing)
        await change.connection.execute(row.values(withheld=list(capability_ids)))
        await change.touch("credential", listing)

    async def release(self, change: Change, listing: str, capability_ids: Collection[str]) -> None:
        """Stops withholding the capabilities that the publisher has now included."""
        columns = upstream_credentials.c
        for id in capability_ids:
            if self.withholds(listing, id):
                await change.connection.execute(
                    update(upstream_credentials)
                    .where(columns.listing == listing)
                    .values(withheld=func.array_remove(columns.withheld, id))
                )
                await change.touch("credential", listing)

    async def put(
        self, change: Change, listing: str, url: str, secret: Secret, now: datetime
    ) -> None:
        """Stores a credential. Those for other origins stay until `keep_only` drops them."""
        origin = origin_of(url)
        plain = _JSON_MARK + wire.encode(secret) if secret.oauth else secret.credential.encode()
        sealed = self._cipher.encrypt(plain, _binding(listing, origin))
        values = {"sealed": sealed, "set_at": now}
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

    def _opened(self, listing: str, origin: str) -> Secret | None:
        if not (sealed := self._sealed[listing].get(origin)):
            return None
        plain = self._cipher.decrypt(sealed.content, _binding(listing, origin))
        return wire.load(plain, Secret) if plain.startswith(_JSON_MARK) else Secret(plain.decode())

    async def _reload(self, connection: AsyncConnection, listings: Collection[str] | None) -> None:
        wanted = true() if listings is None else upstream_credentials.c.listing.in_(listings)
        rows = await connection.execute(select(upstream_credentials).where(wanted))
        for listing in listings or ():
            self._sealed.pop(listing, None)
        for row in rows:
            sealed = _Sealed(row.sealed, row.set_at, frozenset(row.withheld))
            self._sealed.setdefault(row.listing, {})[row.origin] = sealed


def _binding(listing: str, origin: str) -> str:
    """The associated data of the encryption, so that a row copied to another listing fails to
    decrypt.
    """
    return f"{listing} {origin}"
