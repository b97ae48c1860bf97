"""Encryption at rest for the secrets in the database, and key rotation.

The first key encrypts and further keys only decrypt. A secret that no key decrypts can be dropped
as a last resort.
"""

import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec import Raw
from sqlalchemy import Column, ColumnElement, and_, bindparam, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.market import (
    accounts,
    deployment,
    import_reviews,
    imports,
    listings,
    upstream_credentials,
    versions,
)
from piecework.server.db.tables.signin import second_factors
from piecework.server.db.tables.webhooks import deliveries, webhooks
from piecework_adapters.net.signing import new_secret
from piecework_schemas.errors import TryLater

_NONCE_BYTES = 12
#: Part of the stored format, although more than credentials is encrypted.
_PURPOSE = b"piecework upstream credentials"
#: What a stored manifest has in place of its agent's address, which may hold a token.
_NO_ADDRESS = Raw(b'"https://address.invalid"')
_SMALL_ROWS, _LARGE_ROWS = 1_000, 10
_Key = tuple[str, ...]


class DecryptionFailed(TryLater):
    """Secrets are checked at start-up, so this means that another server has changed the key."""

    def __init__(self) -> None:
        super().__init__(
            "This server cannot decrypt a stored secret. Its operator must restart it with the "
            "PIECEWORK_SECRET_KEY of the other servers."
        )


class Cipher:
    """AES-256-GCM. The `binding` is the row's key, and is authenticated as associated data."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._ciphers = [
            AESGCM(HKDF(SHA256(), 32, salt=None, info=_PURPOSE).derive(key.encode()))
            for key in dict.fromkeys(keys)
        ]

    def encrypt(self, content: bytes, binding: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._ciphers[0].encrypt(nonce, content, binding.encode())

    def decrypt(self, encrypted: bytes, binding: str) -> bytes:
        return self._decrypt(encrypted, binding)[0]

    def reencrypt(self, encrypted: bytes, binding: str) -> bytes | None:
        """Re-encrypts with the first key. Returns None if it already uses that key."""
        content, key_number = self._decrypt(encrypted, binding)
        return self.encrypt(content, binding) if key_number else None

    def _decrypt(self, encrypted: bytes, binding: str) -> tuple[bytes, int]:
        nonce, ciphertext = encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:]
        for key_number, cipher in enumerate(self._ciphers):
            with suppress(InvalidTag, ValueError):
                return cipher.decrypt(nonce, ciphertext, binding.encode()), key_number
        raise DecryptionFailed


class _EncryptedColumn(NamedTuple):
    """A column of encrypted values. Each is bound to its row's `key`, joined by spaces."""

    column: Column[bytes]
    key: Sequence[Column[str]]
    #: What one value is, for the operator.
    title: str
    rows_at_once: int = _SMALL_ROWS
    #: Whether the first release stored it unencrypted.
    was_plain: bool = True

    def row(self, key: Sequence[Any]) -> ColumnElement[bool]:
        return and_(*(column == value for column, value in zip(self.key, key, strict=True)))


class LostSecret(NamedTuple):
    """A value that no key decrypts."""

    sealed: _EncryptedColumn
    key: _Key


_CREDENTIAL_KEY = (upstream_credentials.c.listing, upstream_credentials.c.origin)
_REVIEW = "import under review"
_ADDRESSES = _EncryptedColumn(
    versions.c.sealed_url, [versions.c.id], "agent's address", was_plain=False
)
_COLUMNS = (
    _EncryptedColumn(deployment.c.secret, [deployment.c.id], "the secret for grants"),
    _EncryptedColumn(listings.c.signing_secret, [listings.c.id], "listing's signing secret"),
    _ADDRESSES,
    _EncryptedColumn(
        upstream_credentials.c.sealed, _CREDENTIAL_KEY, "upstream credential", was_plain=False
    ),
    _EncryptedColumn(
        second_factors.c.secret, [second_factors.c.member_id], "second factor", was_plain=False
    ),
    _EncryptedColumn(webhooks.c.url, [webhooks.c.id], "webhook"),
    _EncryptedColumn(webhooks.c.secret, [webhooks.c.id], "webhook"),
    _EncryptedColumn(imports.c.manifest, [imports.c.listing], "import", _LARGE_ROWS),
    _EncryptedColumn(imports.c.baseline, [imports.c.listing], "import", _LARGE_ROWS),
    _EncryptedColumn(import_reviews.c.sealed, [import_reviews.c.id], _REVIEW, was_plain=False),
    *(
        _EncryptedColumn(column, [import_reviews.c.id], _REVIEW, _LARGE_ROWS)
        for column in import_reviews.c["request", "document", "draft"]
    ),
)


def version_columns(cipher: Cipher, version_id: str, manifest: bytes) -> dict[str, bytes | None]:
    """Only the address is encrypted, so that a lost key does not take the catalog with it."""
    hidden, url = _swap_address(manifest, _NO_ADDRESS)
    return {"manifest": hidden, "sealed_url": url and cipher.encrypt(url, version_id)}


def whole_manifest(cipher: Cipher, version_id: str, manifest: bytes, url: bytes | None) -> bytes:
    """The reverse of `version_columns`."""
    return _swap_address(manifest, Raw(cipher.decrypt(url, version_id)))[0] if url else manifest


def _swap_address(manifest: bytes, url: Raw) -> tuple[bytes, bytes | None]:
    """Returns the changed manifest and its previous address, as JSON.

    The rest of the manifest is not parsed.
    """
    parts = msgspec.json.decode(manifest, type=dict[str, Raw])
    runtime = msgspec.json.decode(parts.get("runtime", b"{}"), type=dict[str, Raw])
    if (earlier := bytes(runtime.get("url", b"null"))) == b"null":
        return manifest, None
    return msgspec.json.encode({**parts, "runtime": runtime | {"url": url}}), earlier


async def encrypt_plaintext(connection: AsyncConnection, cipher: Cipher) -> None:
    """Encrypts the values that an earlier release stored as plaintext."""
    for sealed in (each for each in _COLUMNS if each.was_plain):
        async for rows in _values(connection, sealed):
            changes = [(key, plain, cipher.encrypt(plain, " ".join(key))) for key, plain in rows]
            await _replace(connection, sealed, changes)
    manifests = _ADDRESSES._replace(column=versions.c.manifest, rows_at_once=10 * _LARGE_ROWS)
    change = update(versions).where(versions.c.id == bindparam("version_id"))
    async for rows in _values(connection, manifests):
        split = ({"version_id": id, **version_columns(cipher, id, plain)} for (id,), plain in rows)
        if changed := [each for each in split if each["sealed_url"]]:
            await connection.execute(change, changed)


async def reencrypt_all(
    connection: AsyncConnection, cipher: Cipher, *, dry_run: bool = False
) -> list[LostSecret]:
    """Re-encrypts every value with the first key, and returns those that no key decrypts."""
    lost = []
    for sealed in _COLUMNS:
        async for rows in _values(connection, sealed):
            changes = []
            for key, old in rows:
                try:
                    if new := cipher.reencrypt(old, " ".join(key)):
                        changes.append((key, old, new))
                except DecryptionFailed:
                    lost.append(LostSecret(sealed, key))
            if not dry_run:
                await _replace(connection, sealed, changes)
    return lost


def describe(lost: list[LostSecret]) -> str:
    """How many of each kind, with an example."""
    keys: dict[str, set[_Key]] = {}
    for sealed, key in lost:
        keys.setdefault(sealed.title, set()).add(key)
    return "; ".join(f"{title}: {len(of):,}, such as {min(of)[0]}" for title, of in keys.items())


async def drop(connection: AsyncConnection, cipher: Cipher, lost: list[LostSecret]) -> None:
    """Replaces or deletes these values, and pauses the listings that cannot work without them."""
    for sealed, key in lost:
        table, row = sealed.column.table, sealed.row(key)
        if table in (deployment, listings):
            renewed = cipher.encrypt(new_secret().encode(), key[0])
            await connection.execute(update(table).where(row).values({sealed.column: renewed}))
        elif table is versions:
            await connection.execute(update(versions).where(row).values(sealed_url=None))
            await _pause(connection, listings.c.current_version_id == key[0])
        else:
            await connection.execute(delete(table).where(row))
        if table is webhooks:
            await connection.execute(delete(deliveries).where(deliveries.c.webhook_id == key[0]))
        if table is upstream_credentials:
            is_named = accounts.c.name + "/" + listings.c.name == key[0]
            await _pause(connection, is_named & (listings.c.account_id == accounts.c.id))


async def _pause(connection: AsyncConnection, which: ColumnElement[bool]) -> None:
    await connection.execute(update(listings).where(which).values(paused=True))


async def _values(
    connection: AsyncConnection, sealed: _EncryptedColumn
) -> AsyncIterator[list[tuple[_Key, bytes]]]:
    query = select(*sealed.key, sealed.column).where(sealed.column.is_not(None))
    async with connection.stream(query.execution_options(yield_per=sealed.rows_at_once)) as found:
        async for rows in found.partitions():
            yield [(tuple(row[:-1]), cast(bytes, row[-1])) for row in rows]


async def _replace(
    connection: AsyncConnection, sealed: _EncryptedColumn, changes: list[tuple[_Key, bytes, bytes]]
) -> None:
    """A value that another server has changed meanwhile is left alone."""
    names = [f"key_{number}" for number in range(len(sealed.key))]
    unchanged = sealed.row([bindparam(name) for name in names]) & (
        sealed.column == bindparam("old")
    )
    change = update(sealed.column.table).where(unchanged).values({sealed.column: bindparam("new")})
    rows = [dict(zip(names, key, strict=True), old=old, new=new) for key, old, new in changes]
    if rows:
        await connection.execute(change, rows)
