"""Sign-up and sign-in for the web app: by password or by link, and then by second factor."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import asdict
from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts, consents, keys, passwords, sessions
from piecework.server.accounts.authentication import OPERATOR, Authenticator
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.login_mail import LoginMail
from piecework.server.accounts.logins import Login, Logins, checked_email, normalized_name
from piecework.server.accounts.members import require_may_recover
from piecework.server.accounts.passwords import PasswordAttempts, PasswordHashing, SignInClient
from piecework.server.accounts.second_factors import SecondFactors
from piecework.server.accounts.sessions import Link, Purpose, Session
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables import market
from piecework.server.jobs import BackgroundJobs
from piecework.server.settings import Settings
from piecework_schemas import wire
from piecework_schemas.accounts import (
    ALL_SCOPES,
    AccountRequest,
    KeyRequest,
    NewAccount,
    SignInLink,
)
from piecework_schemas.errors import Conflict, Forbidden, Unauthenticated
from piecework_schemas.shared_settings import SecondFactorRule

log = logging.getLogger(__name__)

_CLEAN_UP_SECONDS = 3_600
_IF_UNCONFIRMED = " If you have not confirmed your address yet, sign in with your name."


class Cookies(NamedTuple):
    """The cookies for a browser that has just signed in."""

    session: str
    #: Only for one that has shown or chosen the password.
    device: str | None = None


@dataclass(frozen=True)
class SignIn:
    settings: Settings
    database: Database
    authenticator: Authenticator
    clock: Clock
    logins: Logins
    second_factors: SecondFactors
    mail: LoginMail
    secret: bytes
    second_factor_rule: Callable[[], SecondFactorRule]
    before_waiting: Callable[[], None]
    hashing: PasswordHashing = field(default_factory=PasswordHashing)

    def start(self, background: BackgroundJobs) -> None:
        self.mail.start(background)
        background.every(_CLEAN_UP_SECONDS, self._clear_expired, name="Reception._tidy")

    async def is_sign_up_open(self) -> bool:
        async with self.database.connection() as connection:
            return not await connection.scalar(select(market.deployment.c.sign_up_closed))

    async def set_sign_up(self, caller: Caller, *, is_open: bool) -> None:
        caller.require_operator("manage")
        async with self.database.connection() as connection:
            await connection.execute(update(market.deployment).values(sign_up_closed=not is_open))

    async def sign_up(
        self, name: str, password: str, email: str, address: str, terms_version: int | None
    ) -> Cookies:
        """The account has no credit, and waits to be admitted as a seller."""
        asked, checked = await self._asked_for(name), checked_email(email)
        await self.count_try_from(address)
        hashed = await self.hashing.hashed(password)
        async with self.database.transaction() as connection:
            account = await accounts.register(connection, asked, now := self.clock.now())
            await consents.record(connection, account.id, terms_version, "web_sign_up", now)
            login = await self.logins.of(connection, account.id)
            await self.logins.store(connection, login, password_hash=hashed, email=checked)
            cookies = await self.begin(connection, login, hashed)
        if checked:
            self.mail.send_confirmation(login)
        return cookies

    async def sign_up_for_key(
        self, name: str, address: str, terms_version: int | None
    ) -> NewAccount:
        """Likewise, but with a key in place of a password."""
        asked, now = await self._asked_for(name), self.clock.now()
        await self.count_try_from(address)
        async with self.database.transaction() as connection:
            account = await accounts.register(connection, asked, now)
            await consents.record(connection, account.id, terms_version, "api_sign_up", now)
            key = await keys.issue(connection, account.id, KeyRequest("first key"), now)
        return NewAccount(**asdict(account), api_key=key.api_key)

    async def _asked_for(self, name: str) -> AccountRequest:
        if not await self.is_sign_up_open():
            raise Forbidden("Sign-up is closed. Ask the operator for an account.")
        return wire.convert({"name": normalized_name(name), "admitted": False}, AccountRequest)

    async def sign_in(self, name_or_email: str, password: str, client: SignInClient) -> Cookies:
        found = await self.with_password(normalized_name(name_or_email), password, client)
        if len(found) > 1:
            names = ", ".join(login.name for login in found)
            raise Conflict(f"You are in several accounts. Sign in with one of these names: {names}")
        for login in found:
            async with self.database.transaction() as connection:
                # The password may have been replaced while this try waited or was being checked.
                current = await self.logins.locked(connection, login.id)
                if current.password_hash == login.password_hash:
                    return await self.begin(connection, login, login.password_hash)
        hint = _IF_UNCONFIRMED if "@" in name_or_email and self.mail.is_set_up else ""
        raise Unauthenticated(f"The name, the email address or the password is wrong.{hint}")

    async def enter_code(self, session: Session, code: str) -> Cookies:
        """Completes a sign-in that waits for its second factor."""
        async with self.database.connection() as connection:
            login = await self.logins.of(connection, session.caller.member_id)
        await self.second_factors.use_code(login, code)
        async with self.database.connection() as connection:
            now = self.clock.now()
            return Cookies(await sessions.pass_second_factor(connection, session.token, now))

    async def link_for(self, caller: Caller, name: str | None, origin: str) -> SignInLink:
        """An owner's session has every scope and no budget, so only a key like that may ask.

        A key's link to its own member cannot set a password, which would outlive the key. The
        operator key's can, because the operator's password ends with that key.
        """
        for scope in ALL_SCOPES:
            caller.require(scope)
        if is_for_another := name not in (None, caller.member_name):
            caller.require_operator("manage")
        may_reset = is_for_another or caller.key_id == OPERATOR.key_id
        purpose: Purpose = "reset" if may_reset else "sign_in"
        async with self.database.connection() as connection:
            login = await self.logins.named(connection, name or caller.member_name)
            if is_for_another:
                require_may_recover(caller, login)
                log.info("The operator made a link that can reset the password of %s", login.name)
            token, until = await sessions.issue_link(
                connection, login.id, purpose, self.clock.now(), caller.source_key_id
            )
        return SignInLink(login.name, f"{self.settings.origin(origin)}/sign-in/{token}", until)

    async def mail_links(self, name_or_email: str, purpose: Purpose, address: str) -> None:
        """Neither its result nor its timing reveals whether there is such a login."""
        await self.count_try_from(address)
        await self.mail.send_links(normalized_name(name_or_email), purpose)

    async def find_session(self, token: str) -> Session | None:
        key_id, rule = self.authenticator.operator_key_id, self.second_factor_rule()
        async with self.database.connection() as connection:
            return await sessions.find(connection, token, self.clock.now(), key_id, rule)

    async def sign_out(self, token: str) -> None:
        async with self.database.connection() as connection:
            await sessions.end(connection, token)

    async def find_link(self, token: str, *purposes: Purpose) -> Link:
        now, key_id = self.clock.now(), self.authenticator.operator_key_id
        async with self.database.connection() as connection:
            return await sessions.find_link(connection, token, purposes, now, key_id)

    async def follow_link(self, link: Link) -> Cookies:
        key_id, now = link.key_id or self.logins.key_id_of(link.account_id), self.clock.now()
        async with self.database.transaction() as connection:
            await self.logins.locked(connection, link.member_id)
            await sessions.use_link(connection, link)
            token = await sessions.begin(
                connection, link.member_id, key_id, now, by_reset_link=link.purpose == "reset"
            )
        return Cookies(token)

    async def with_password(
        self, name_or_email: str, password: str, client: SignInClient
    ) -> list[Login]:
        """The logins of this name or address that have this password. Wrong tries are limited.

        Anyone can enter any address. So where mail could confirm it, an unconfirmed one counts
        only in a browser that has known the password. Whether someone else has confirmed it makes
        no difference, because that would tell a stranger who has an account.
        """
        async with self.database.connection() as connection:
            found = await self.logins.matching(connection, name_or_email)
            unconfirmed = await self.logins.unconfirmed(connection, name_or_email)
        check = partial(
            self._right_among, name_or_email=name_or_email, password=password, client=client
        )
        if not self.mail.is_set_up:
            return await check(found or unconfirmed)
        known = [
            it
            for it in unconfirmed
            if self._attempts(it.name, it.password_hash).is_known(client.device)
        ]
        return (known and await check(known)) or await check(found)

    async def _right_among(
        self, found: list[Login], name_or_email: str, password: str, client: SignInClient
    ) -> list[Login]:
        # An unknown name is counted and hashed like any other, so that nothing gives it away.
        candidates: list[Login | None] = [*found] or [None]
        right, was_slowed = [], False
        for login in candidates:
            name, hashed = (login.name, login.password_hash) if login else (name_or_email, None)
            attempts = self._attempts(name, hashed)
            await attempts.admit(client, self.clock.now())
            was_slowed |= attempts.was_slowed
            if await self.hashing.matches(password, hashed) and login:
                await attempts.forgive()
                right.append(login)
        if was_slowed and not right:
            raise passwords.wrong_while_slowed()
        return right

    async def begin(
        self,
        connection: AsyncConnection,
        login: Login,
        hashed: str,
        *,
        passed_second_factor: bool = False,
    ) -> Cookies:
        """Begins a session for a browser that knows the password."""
        key_id, now = self.logins.key_id_of(login.account_id), self.clock.now()
        token = await sessions.begin(
            connection, login.id, key_id, now, passed_second_factor=passed_second_factor
        )
        return Cookies(token, self._attempts(login.name, hashed).device_cookie())

    async def count_try_from(self, address: str) -> None:
        async with self.database.connection() as connection:
            await passwords.count_try_from(connection, address, self.clock.now())

    def _attempts(self, name: str, hashed: str | None) -> PasswordAttempts:
        return PasswordAttempts(self.database, self.secret, name, hashed, self.before_waiting)

    async def _clear_expired(self) -> None:
        async with self.database.connection() as connection:
            await sessions.clear_expired(connection, self.clock.now())
