"""Encrypting with the secret key. Further keys only decrypt, which is how it is rotated."""

import os
from collections.abc import Iterable
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from piecework_schemas.errors import TryLater

_NONCE_BYTES = 12
#: Part of the stored format, although more than credentials is encrypted.
_PURPOSE = b"piecework upstream credentials"


class Unreadable(TryLater):
    """A server checks every secret as it starts, so another one has changed the key since."""

    def __init__(self) -> None:
        super().__init__(
            "This server cannot decrypt a stored secret. Its operator must restart it with the "
            "PIECEWORK_SECRET_KEY of the other servers."
        )


class Seals:
    """AES-256-GCM. A value opens only with the `binding` that it was sealed with: its row's key."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._ciphers = [
            AESGCM(HKDF(SHA256(), 32, salt=None, info=_PURPOSE).derive(key.encode()))
            for key in dict.fromkeys(keys)
        ]

    def seal(self, content: bytes, binding: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._ciphers[0].encrypt(nonce, content, binding.encode())

    def unseal(self, sealed: bytes, binding: str) -> bytes:
        return self._open(sealed, binding)[0]

    def reseal(self, sealed: bytes, binding: str) -> bytes | None:
        """The value under the first key, or None if it is under that one already."""
        content, key_number = self._open(sealed, binding)
        return self.seal(content, binding) if key_number else None

    def _open(self, sealed: bytes, binding: str) -> tuple[bytes, int]:
        nonce, ciphertext = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        for key_number, cipher in enumerate(self._ciphers):
            with suppress(InvalidTag, ValueError):
                return cipher.decrypt(nonce, ciphertext, binding.encode()), key_number
        raise Unreadable
