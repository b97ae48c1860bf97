"""The deployment record that all processes share: its id, currency and secret key."""

import logging
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from secrets import token_bytes, token_hex
from typing import NamedTuple, Self

from msgspec import Struct
from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.private_files import write_private
from piecework.server.db import encryption
from piecework.server.db.encryption import Cipher, DecryptionFailed
from piecework.server.db.tables.market import deployment
from piecework.server.settings import Settings
from piecework_schemas.documents.reader import text_of
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.names import new_id

log = logging.getLogger(__name__)

_KEY_CHARS = 32


class Deployment(Struct, frozen=True):
    id: str
    secret: bytes
    cipher: Cipher
    #: Whether other servers may still encrypt with a key that is being retired.
    is_rotating: bool


class KeySources(NamedTuple):
    """Where a server finds the secret key.

    Without `PIECEWORK_SECRET_KEY` one is made. It is kept in the home, from where a backup takes
    it, and in the database, encrypted with the NATS seed, from where other servers take it.
    """

    variable: str | None
    home: Path
    nats_seed: str | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.secret_key, Path(settings.home), settings.nats_account_seed)

    @property
    def file(self) -> Path:
        return self.home / "secret.key"


class _Keys:
    """The keys that one server has for one database. The first of `current` encrypts."""

    def __init__(self, sources: KeySources, id: str, sealed_key: bytes | None) -> None:
        self._sources, self._id = sources, id
        self._by_seed = Cipher([sources.nats_seed.strip()]) if sources.nats_seed else None
        self._in_file = _read_keys(sources.file)
        self._shared: list[str] = []
        if sealed_key and self._by_seed:
            with suppress(DecryptionFailed):
                self._shared = [self._by_seed.decrypt(sealed_key, id).decode()]
        self._is_shared = sealed_key is not None
        if sources.variable:
            self.current = _split(sources.variable)
        else:
            missing = [key for key in self._shared if key not in self._in_file]
            self.current = [*missing, *self._in_file] or [f"pw_{token_hex(32)}"]
        self.cipher = Cipher([*self.current, *self._shared, *self._in_file])
        self.is_rotating = len({*self.current, *self._shared}) > 1

    async def share(self, connection: AsyncConnection) -> None:
        if self._sources.variable:
            if self._is_shared:
                await connection.execute(update(deployment).values(sealed_key=None))
        elif self._by_seed and self._shared != self.current[:1]:
            sealed = self._by_seed.encrypt(self.current[0].encode(), self._id)
            await connection.execute(update(deployment).values(sealed_key=sealed))

    def save(self) -> None:
        if self._sources.variable or self.current == self._in_file:
            return
        try:
            self._sources.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._sources.file, ",".join(self.current) + "\n")
        except OSError as error:
            log.warning(
                "The secret key cannot be kept in %s (%s), so a backup can be restored only with "
                "this NATS seed. Choose another --home, or set PIECEWORK_SECRET_KEY.",
                self._sources.file,
                error.strerror,
            )


async def establish(connection: AsyncConnection, settings: Settings, now: datetime) -> Deployment:
    """The caller has the upgrade's lock, so servers that start together agree on one key."""
    fresh = {"id": new_id("market", now), "currency": settings.currency, "secret": token_bytes(32)}
    await connection.execute(insert(deployment).values(fresh).on_conflict_do_nothing())
    row = (await connection.execute(select(deployment))).one()
    if row.currency != settings.currency:
        raise Conflict(
            f"These books are kept in {row.currency}, and cannot change to {settings.currency}. "
            f"Set PIECEWORK_CURRENCY={row.currency}."
        )
    keys, lost = await _encrypt_all(connection, KeySources.of(settings))
    if lost:
        raise _refusal(KeySources.of(settings), lost)
    keys.save()
    sealed = (await connection.execute(select(deployment.c.secret))).scalar_one()
    return Deployment(row.id, keys.cipher.decrypt(sealed, row.id), keys.cipher, keys.is_rotating)


async def require_readable(connection: AsyncConnection, sources: KeySources) -> None:
    """Refuses as a starting server would, and changes nothing."""
    if lost := await unreadable(connection, sources):
        raise _refusal(sources, lost)


async def unreadable(
    connection: AsyncConnection, sources: KeySources
) -> list[encryption.LostSecret]:
    if not (row := (await connection.execute(select(deployment))).first()):
        return []
    cipher = _Keys(sources, row.id, row.sealed_key).cipher
    lost = await encryption.reencrypt_all(connection, cipher, dry_run=True)
    return [each for each in lost if row.has_sealed_secrets or not each.sealed.was_plain]


async def drop_unreadable(connection: AsyncConnection, sources: KeySources) -> None:
    keys, lost = await _encrypt_all(connection, sources)
    await encryption.drop(connection, keys.cipher, lost)
    keys.save()


async def _encrypt_all(
    connection: AsyncConnection, sources: KeySources
) -> tuple[_Keys, list[encryption.LostSecret]]:
    row = (await connection.execute(select(deployment))).one()
    keys = _Keys(sources, row.id, row.sealed_key)
    await keys.share(connection)
    if not row.has_sealed_secrets:
        await encryption.encrypt_plaintext(connection, keys.cipher)
        await connection.execute(update(deployment).values(has_sealed_secrets=True))
    return keys, await encryption.reencrypt_all(connection, keys.cipher)


def _refusal(sources: KeySources, lost: list[encryption.LostSecret]) -> Conflict:
    place = (
        "PIECEWORK_SECRET_KEY" if sources.variable else f"PIECEWORK_SECRET_KEY or {sources.file}"
    )
    return Conflict(
        f"This server's secret key does not open what is stored ({encryption.describe(lost)}). "
        f"Put the key that encrypted it in {place}, after a comma if you are changing keys. "
        "If none was ever set, it is in the secret.key of a server's home or of a backup. "
        "If it is lost for good, run: piecework reset-secrets"
    )


def _read_keys(file: Path) -> list[str]:
    try:
        keys = _split(text_of(file.read_bytes(), InvalidRequest))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Conflict(f"{file} cannot be read ({error.strerror}).") from None
    except InvalidRequest as fault:
        raise InvalidRequest(f"{file}: {fault.detail}") from None
    if min(map(len, keys)) < _KEY_CHARS:
        raise InvalidRequest(f"{file}: each key between commas needs {_KEY_CHARS} characters.")
    return keys


def _split(keys: str) -> list[str]:
    return [key.strip() for key in keys.split(",")]
