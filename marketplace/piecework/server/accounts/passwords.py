"""Password hashing (Argon2id), and rate limits against password guessing and mail floods.

The limits are counted in the database, so all processes share them. Wrong passwords block only
their browser, since the owner may share the guesser's address. Guesses at one account from many
browsers make each wait for a slot, and a browser that has signed in with the current password never
waits.
"""

import asyncio
import hmac
import secrets
import unicodedata
from collections.abc import Callable
from datetime import datetime, timedelta
from hashlib import sha256
from math import ceil

from argon2 import PasswordHasher, exceptions
from msgspec import Struct
from sqlalchemy import case, delete, func, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import Database
from piecework.server.db.tables.signin import throttles
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, RateLimited

#: Each takes 64 MiB and a core for some 50 ms.
_HASHES_AT_ONCE = 2
_WINDOW = timedelta(minutes=15)
#: Each wrong password past an account's limit moves its slots this much further apart.
_SPACING_STEP = timedelta(milliseconds=20)
_WIDEST_SPACING = timedelta(seconds=2)
_LONGEST_WAIT = timedelta(seconds=10)


class PasswordHashing:
    """Hashes and verifies passwords off the event loop."""

    def __init__(self) -> None:
        self._hasher = PasswordHasher()
        self._slots = asyncio.Semaphore(_HASHES_AT_ONCE)

    async def hashed(self, password: str) -> str:
        if not limits.PASSWORD_LEAST_CHARS <= len(password) <= limits.PASSWORD_CHARS:
            raise InvalidRequest(
                f"password: Choose one of {limits.PASSWORD_LEAST_CHARS} to "
                f"{limits.PASSWORD_CHARS} characters."
            )
        async with self._slots:
            return await asyncio.to_thread(self._hasher.hash, _normalized(password))

    async def matches(self, password: str, stored: str | None) -> bool:
        async with self._slots:
            typed = _normalized(password[: limits.PASSWORD_CHARS + 1])
            return await asyncio.to_thread(self._matches, typed, stored)

    def _matches(self, password: str, stored: str | None) -> bool:
        """With no stored hash it takes just as long, so that timing reveals nothing."""
        if stored is None:
            self._hasher.hash(password)
            return False
        try:
            return self._hasher.verify(stored, password)
        except exceptions.VerifyMismatchError:
            return False


def _normalized(password: str) -> str:
    return unicodedata.normalize("NFKC", password)


class SignInClient(Struct, frozen=True):
    address: str
    #: The token of its session cookie, which it has even before it signs in.
    browser: str
    #: Its device cookie, if it has one.
    device: str


class PasswordAttempts:
    """The tries at one password of one account. A new password starts every count afresh."""

    def __init__(
        self,
        database: Database,
        secret: bytes,
        name: str,
        hashed: str | None,
        before_waiting: Callable[[], None],
    ) -> None:
        self._database = database
        self._secret = secret
        #: Gives up the request's admission slot, so that slowed tries hold up nobody else.
        self._before_waiting = before_waiting
        self._target = f"{hashed} {name}"
        self._counted: list[str] = []
        #: Whether the account has had so many wrong passwords that this try had to wait.
        self.was_slowed = False

    def device_cookie(self, nonce: str | None = None) -> str:
        """A signed cookie, which later proves that a browser has known this password."""
        nonce = nonce or secrets.token_hex(16)
        signed = f"device {nonce} {self._target}".encode(errors="replace")
        return f"{nonce}.{hmac.digest(self._secret, signed, 'sha256').hex()}"

    async def admit(self, client: SignInClient, now: datetime) -> None:
        """Counts a try as wrong before it is made, so that a burst cannot outrun the count."""
        async with self._database.connection() as connection:
            if self.is_known(client.device):
                await self._count_browser_try(connection, client.device, now)
                return
            await self._count_browser_try(connection, client.browser, now)
            try:
                await count_try_from(connection, client.address, now)
                seconds = await self._seconds_to_wait(connection, client.address, now)
            except RateLimited:
                # The password was not checked, so a burst leaves the address its other tries.
                await _take_back(connection, [*self._counted, _address_subject(client.address)])
                raise
        if seconds > 0:
            self._before_waiting()
            await asyncio.sleep(seconds)

    async def forgive(self) -> None:
        """Uncounts the try, because the password was right."""
        async with self._database.connection() as connection:
            await _take_back(connection, self._counted)

    def is_known(self, device: str) -> bool:
        expected = self.device_cookie(device.partition(".")[0])
        return hmac.compare_digest(device.encode(errors="replace"), expected.encode())

    async def _seconds_to_wait(
        self, connection: AsyncConnection, address: str, now: datetime
    ) -> float:
        """An address's first try needs no slot, so a flood from elsewhere cannot keep it out."""
        subjects = (f"from {address} {self._target}", f"all {self._target}")
        self._counted += subjects
        own_tries, all_tries = [(await _count(connection, each, now))[0] for each in subjects]
        if (excess := all_tries - limits.SIGN_IN_TRIES_PER_ACCOUNT) <= 0:
            return 0
        self.was_slowed = True
        spacing = min(excess * _SPACING_STEP, _WIDEST_SPACING)
        if own_tries == 1:
            return spacing.total_seconds()
        return await _book_slot(connection, f"slot {self._target}", spacing, now)

    async def _count_browser_try(
        self, connection: AsyncConnection, browser: str, now: datetime
    ) -> None:
        self._counted.append(subject := f"by {browser} {self._target}")
        await count_try(connection, subject, limits.SIGN_IN_TRIES_PER_BROWSER, now)


async def count_try(
    connection: AsyncConnection, subject: str, most: int, now: datetime, window: timedelta = _WINDOW
) -> None:
    """Counts a try against `subject`, and raises `RateLimited` past `most` in one window."""
    tries, resets_at = await _count(connection, subject, now, window)
    if tries > most:
        seconds = ceil((resets_at - now).total_seconds())
        raise RateLimited(f"Too many tries. Try again in {ceil(seconds / 60)} min.", seconds)


async def is_first_try(
    connection: AsyncConnection, subject: str, now: datetime, window: timedelta
) -> bool:
    return (await _count(connection, subject, now, window))[0] == 1


async def count_try_from(connection: AsyncConnection, address: str, now: datetime) -> None:
    """Counts a try against an IP address's limit for all accounts together."""
    await count_try(connection, _address_subject(address), limits.SIGN_IN_TRIES_PER_ADDRESS, now)


async def forgive(connection: AsyncConnection, subject: str) -> None:
    await connection.execute(
        delete(throttles).where(throttles.c.subject == _hashed_subject(subject))
    )


def wrong_while_slowed() -> RateLimited:
    return RateLimited(
        "The name, the email address or the password is wrong. There have been too many tries, "
        "so each one takes a little longer.",
        ceil(_WIDEST_SPACING.total_seconds()),
    )


async def _count(
    connection: AsyncConnection, subject: str, now: datetime, window: timedelta = _WINDOW
) -> tuple[int, datetime]:
    """Adds a try. Returns the tries of the current window, and when that ends."""
    is_over = throttles.c.resets_at <= now
    row = insert(throttles).values(
        subject=_hashed_subject(subject), tries=1, resets_at=now + window
    )
    row = row.on_conflict_do_update(
        index_elements=["subject"],
        set_={
            "tries": case((is_over, 1), else_=throttles.c.tries + 1),
            "resets_at": case((is_over, now + window), else_=throttles.c.resets_at),
        },
    )
    count = (await connection.execute(row.returning(throttles))).one()
    return count.tries, count.resets_at


async def _take_back(connection: AsyncConnection, subjects: list[str]) -> None:
    for subject in subjects:
        own = update(throttles).filter_by(subject=_hashed_subject(subject))
        await connection.execute(own.values(tries=func.greatest(throttles.c.tries - 1, 0)))


async def _book_slot(
    connection: AsyncConnection, subject: str, spacing: timedelta, now: datetime
) -> float:
    """The seconds until the next free slot. The row's `resets_at` is the last that was booked."""
    row = insert(throttles).values(
        subject=_hashed_subject(subject), tries=1, resets_at=now + spacing
    )
    row = row.on_conflict_do_update(
        index_elements=["subject"],
        set_={"resets_at": func.greatest(throttles.c.resets_at, now) + spacing},
        where=throttles.c.resets_at < now + _LONGEST_WAIT,
    )
    slot: datetime | None = await connection.scalar(row.returning(throttles.c.resets_at))
    if not slot:
        raise RateLimited(
            "Too many tries at this account's password are waiting. Try again in a moment, or use "
            "a browser that has signed in before, or a sign-in link.",
            ceil(_LONGEST_WAIT.total_seconds()),
        )
    return (slot - now).total_seconds()


def _address_subject(address: str) -> str:
    return f"at {address}"


def _hashed_subject(subject: str) -> str:
    """Subjects are hashed, because people sometimes type their password as their name."""
    return sha256(subject.encode(errors="replace")).hexdigest()
