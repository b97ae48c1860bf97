"""Argon2id, off the event loop."""

import asyncio
import unicodedata

from argon2 import PasswordHasher, exceptions

from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest

#: Each takes 64 MiB and a core for some 50 ms.
_HASHES_AT_ONCE = 2


class Passwords:
    def __init__(self) -> None:
        self._hasher = PasswordHasher()
        self._turns = asyncio.Semaphore(_HASHES_AT_ONCE)

    async def hashed(self, password: str) -> str:
        if not limits.PASSWORD_LEAST_CHARS <= len(password) <= limits.PASSWORD_CHARS:
            raise InvalidRequest(
                f"password: Choose one of {limits.PASSWORD_LEAST_CHARS} to "
                f"{limits.PASSWORD_CHARS} characters."
            )
        async with self._turns:
            return await asyncio.to_thread(self._hasher.hash, _as_typed_anywhere(password))

    async def matches(self, password: str, stored: str | None) -> bool:
        async with self._turns:
            typed = _as_typed_anywhere(password[: limits.PASSWORD_CHARS + 1])
            return await asyncio.to_thread(self._matches, typed, stored)

    def _matches(self, password: str, stored: str | None) -> bool:
        """It takes as long where there is no password to match."""
        if stored is None:
            self._hasher.hash(password)
            return False
        try:
            return self._hasher.verify(stored, password)
        except exceptions.VerifyMismatchError:
            return False


def _as_typed_anywhere(password: str) -> str:
    return unicodedata.normalize("NFKC", password)
