"""Two-factor authentication: time-based one-time passwords (TOTP, RFC 6238) and recovery codes."""

import hmac
import secrets
from base64 import b32encode
from dataclasses import dataclass
from datetime import datetime, timedelta

from pyotp import TOTP
from sqlalchemy import any_, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import passwords
from piecework.server.accounts.authentication import digest
from piecework.server.accounts.login_mail import LoginMail
from piecework.server.accounts.logins import Login
from piecework.server.accounts.sessions import Session
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import Database
from piecework.server.db.encryption import Cipher
from piecework.server.db.tables.signin import second_factors
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, InvalidRequest, RateLimited

_SECRET_BYTES = 20
#: The steps around the present one that count too, for a phone whose clock is a little off.
_DRIFT_STEPS = (1, 0, -1)
_RECOVERY_CODES = 10
#: Each has 80 random bits, so it needs neither a slow hash nor a limit on guesses.
_RECOVERY_CHARS = 16
_RECOVERY_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class SecondFactors:
    database: Database
    cipher: Cipher
    clock: Clock
    mail: LoginMail
    secret: bytes

    def offered_to(self, session: Session) -> TOTP:
        """What this session would set up. It is derived, so nothing is stored until it works."""
        key = hmac.digest(self.secret, f"totp {session.token}".encode(), "sha256")
        return TOTP(b32encode(key[:_SECRET_BYTES]).decode())

    async def add(self, connection: AsyncConnection, session: Session, code: str) -> list[str]:
        """Stores what was offered, if the code shows that an app has it. Returns recovery codes."""
        totp, member_id = self.offered_to(session), session.caller.member_id
        if not (step := _step_of(totp, _normalized(code), self.clock.now())):
            raise InvalidRequest(
                "code: This is not the code that the app shows now. Check that your phone's "
                "clock is right."
            )
        secret = self.cipher.encrypt(totp.secret.encode(), member_id)
        row = insert(second_factors).values(
            member_id=member_id, secret=secret, last_step=step, recovery_digests=[]
        )
        if not (await connection.execute(row.on_conflict_do_nothing())).rowcount:
            raise Conflict("Two-factor authentication is already on.")
        await recovery_log.note(connection, "second_factor_changed", [member_id])
        return await renew_recovery_codes(connection, member_id)

    async def use_code(self, login: Login, typed: str) -> None:
        """Raises unless it is an unused code of the app's, or an unused recovery code."""
        code = _normalized(typed)
        async with self.database.connection() as connection:
            if len(code) == _RECOVERY_CHARS:
                await _use_recovery_code(connection, login.id, code)
                await self.mail.notify(connection, login, "recovery_code_used")
            else:
                await self._count_guess(connection, login)
                await self._use_totp(connection, login.id, code)
            for subject in ("codes", "codes today", "told of codes"):
                await passwords.forgive(connection, f"{subject} {login.id}")

    async def _count_guess(self, connection: AsyncConnection, login: Login) -> None:
        """It is counted before it is checked, so that a burst cannot outrun the count."""
        now = self.clock.now()
        try:
            await passwords.count_try(connection, f"codes {login.id}", limits.CODE_TRIES, now)
            most = limits.CODE_TRIES_PER_DAY
            await passwords.count_try(connection, f"codes today {login.id}", most, now, _DAY)
        except RateLimited as refusal:
            if await passwords.is_first_try(connection, f"told of codes {login.id}", now, _DAY):
                await self.mail.notify(connection, login, "wrong_codes")
            detail = f"{refusal.detail} A recovery code works at any time."
            raise RateLimited(detail, refusal.retry_after_seconds) from None

    async def _use_totp(self, connection: AsyncConnection, member_id: str, code: str) -> None:
        factor = second_factors.c
        sealed = await connection.scalar(select(factor.secret).filter_by(member_id=member_id))
        totp = TOTP(self.cipher.decrypt(sealed, member_id).decode()) if sealed else None
        if not (step := totp and _step_of(totp, code, self.clock.now())):
            raise InvalidRequest("code: This code is wrong. Enter the one that your app shows now.")
        later = update(second_factors).where(factor.member_id == member_id, factor.last_step < step)
        if not (await connection.execute(later.values(last_step=step))).rowcount:
            raise InvalidRequest("code: This code has been used. Wait for your app's next one.")


async def renew_recovery_codes(connection: AsyncConnection, member_id: str) -> list[str]:
    codes = [_new_recovery_code() for _ in range(_RECOVERY_CODES)]
    digests = [digest(_normalized(code)) for code in codes]
    own = update(second_factors).filter_by(member_id=member_id)
    await connection.execute(own.values(recovery_digests=digests))
    await recovery_log.note(connection, "recovery_codes_changed", [member_id])
    return codes


async def recovery_codes_left(connection: AsyncConnection, member_id: str) -> int:
    left = select(func.cardinality(second_factors.c.recovery_digests))
    return await connection.scalar(left.where(second_factors.c.member_id == member_id)) or 0


async def remove(connection: AsyncConnection, member_id: str) -> None:
    await connection.execute(delete(second_factors).filter_by(member_id=member_id))
    await recovery_log.note(connection, "second_factor_changed", [member_id])


async def _use_recovery_code(connection: AsyncConnection, member_id: str, code: str) -> None:
    digests, used = second_factors.c.recovery_digests, digest(code)
    own = update(second_factors).filter_by(member_id=member_id).where(any_(digests) == used)
    rest = func.array_remove(digests, used)
    if not (await connection.execute(own.values(recovery_digests=rest))).rowcount:
        raise InvalidRequest("code: This recovery code is wrong, or has been used.")
    await recovery_log.note(connection, "recovery_codes_changed", [member_id])


def _step_of(totp: TOTP, code: str, now: datetime) -> int | None:
    """The time step, near the present, whose code this is."""
    for step in (totp.timecode(now) + drift for drift in _DRIFT_STEPS):
        if hmac.compare_digest(totp.generate_otp(step).encode(), code.encode(errors="replace")):
            return step
    return None


def _new_recovery_code() -> str:
    groups = (
        "".join(secrets.choice(_RECOVERY_ALPHABET) for _ in range(4))
        for _ in range(_RECOVERY_CHARS // 4)
    )
    return "-".join(groups)


def _normalized(typed: str) -> str:
    """Apps show a code with a space in it, and recovery codes are written with hyphens."""
    return "".join(typed.lower().replace("-", " ").split())
