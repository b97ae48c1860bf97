"""Encrypting with the secret key. Further keys only decrypt, which is how it is rotated."""

import os
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class Seals:
    def __init__(self, secret_key: str | None) -> None:
        keys = secret_key.split(",") if secret_key else ()
        self._keys = list(dict.fromkeys(key.strip() for key in keys))
        self.has_key = bool(self._keys)
        self.has_further_keys = len(self._keys) > 1

    def seal(self, text: str, binding: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._ciphers[0].encrypt(nonce, text.encode(), binding)

    def unseal(self, sealed: bytes, binding: bytes) -> str | None:
        return _unseal(self._ciphers, sealed, binding)

    def unseal_by_further_key(self, sealed: bytes, binding: bytes) -> str | None:
        return _unseal(self._ciphers[1:], sealed, binding)

    @cached_property
    def _ciphers(self) -> list["AESGCM"]:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        derivation = partial(HKDF, SHA256(), 32, salt=None, info=b"piecework upstream credentials")
        return [AESGCM(derivation().derive(key.encode())) for key in self._keys]


def _unseal(ciphers: list["AESGCM"], sealed: bytes, binding: bytes) -> str | None:
    from cryptography.exceptions import InvalidTag

    for cipher in ciphers:
        with suppress(InvalidTag):
            return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], binding).decode()
    return None
