"""Sign-up, sign-in, password resets and email confirmation for the web app."""

import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Row, delete, or_, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts, consents, keys, mail, passwords, sessions
from piecework.server.accounts.authentication import OPERATOR, Authenticator
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.passwords import PasswordAttempts, PasswordHashing, SignInClient
from piecework.server.accounts.sessions import Link, Purpose, Session
from piecework.server.cache import Change
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import Database
from piecework.server.db.tables import market
from piecework.server.db.tables.signin import logins
from piecework.server.jobs import BackgroundJobs
from piecework.server.settings import Settings
from piecework_schemas import limits, wire
from piecework_schemas.accounts import (
    ALL_SCOPES,
    AccountRequest,
    KeyRequest,
    NewAccount,
    SignInLink,
)
from piecework_schemas.errors import Forbidden, InvalidRequest, Unauthenticated

log = logging.getLogger(__name__)

Login = Row[*tuple[Any, ...]]

_CLEAN_UP_SECONDS = 3_600
_EMAIL = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)+", re.ASCII)
_RESET_MAIL = """Someone asked to reset the password of the account "{name}".

To choose a new one, open this link within {minutes} minutes:

{url}

If that was not you, there is nothing to do.
"""
_CONFIRMATION_MAIL = """This address was given for the account "{name}".

To confirm it, open this link within {minutes} minutes, while you are signed in to that account:

{url}

If that was not you, there is nothing to do.
"""
_MAILS: dict[Purpose, tuple[str, str]] = {
    "reset": ("Reset your Piecework password", _RESET_MAIL),
    "confirm": ("Confirm your email address", _CONFIRMATION_MAIL),
}


class Cookies(NamedTuple):
    """The cookies for a browser that has just signed in."""

    session: str
    #: Only for one that has shown or chosen the password.
    device: str | None = None


class SignIn:
    _background: BackgroundJobs

    def __init__(
        self,
        settings: Settings,
        database: Database,
        authenticator: Authenticator,
        clock: Clock,
        secret: bytes,
        before_waiting: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._database = database
        self._authenticator = authenticator
        self._clock = clock
        self._secret = secret
        self._before_waiting = before_waiting
        self._passwords = PasswordHashing()

    @property
    def _operator_key_id(self) -> str:
        return self._authenticator.operator_key_id

    def start(self, background: BackgroundJobs) -> None:
        self._background = background
        background.every(_CLEAN_UP_SECONDS, self._clear_expired, name="Reception._tidy")

    async def retire_old_operator_keys(self, change: Change) -> None:
        """Ends the keys and the login that a replaced operator key gave the operator's account."""
        connection, current = change.connection, self._operator_key_id
        if count := await keys.revoke_made_by_replaced(change, current, self._clock.now()):
            log.warning("The operator key was replaced, so %d keys that it made are revoked", count)
        own = logins.c.account_id == OPERATOR.account_id
        if (
            await connection.execute(delete(logins).where(own, logins.c.key_id != current))
        ).rowcount:
            await sessions.end_all(connection, OPERATOR.account_id)
            log.warning("The operator key was replaced, so the operator's password is removed")
        await connection.execute(update(logins).where(own).values(key_id=current))

    async def is_sign_up_open(self) -> bool:
        async with self._database.connection() as connection:
            return not await connection.scalar(select(market.deployment.c.sign_up_closed))

    async def set_sign_up(self, caller: Caller, *, is_open: bool) -> None:
        caller.require_operator("manage")
        async with self._database.connection() as connection:
            await connection.execute(update(market.deployment).values(sign_up_closed=not is_open))

    async def sign_up(
        self, name: str, password: str, email: str, address: str, terms_version: int | None
    ) -> Cookies:
        """The account has no credit, and waits to be admitted as a seller."""
        asked = await self._asked_for(name)
        checked_email = _checked_email(email)
        await self._count_try_from(address)
        hashed = await self._passwords.hashed(password)
        async with self._database.transaction() as connection:
            account = await accounts.register(connection, asked, now := self._clock.now())
            await consents.record(connection, account.id, terms_version, "web_sign_up", now)
            await self._store(connection, account.id, password_hash=hashed, email=checked_email)
            cookies = await self._begin(connection, account.id, account.name, hashed)
        self._background.spawn(self._mail_link(account.name, "confirm"))
        return cookies

    async def sign_up_for_key(
        self, name: str, address: str, terms_version: int | None
    ) -> NewAccount:
        """Likewise, but with a key in place of a password."""
        asked, now = await self._asked_for(name), self._clock.now()
        await self._count_try_from(address)
        async with self._database.transaction() as connection:
            account = await accounts.register(connection, asked, now)
            await consents.record(connection, account.id, terms_version, "api_sign_up", now)
            key = await keys.issue(connection, account.id, KeyRequest("first key"), now)
        return NewAccount(**asdict(account), api_key=key.api_key)

    async def _asked_for(self, name: str) -> AccountRequest:
        if not await self.is_sign_up_open():
            raise Forbidden("Sign-up is closed. Ask the operator for an account.")
        return wire.convert({"name": _normalized_name(name), "admitted": False}, AccountRequest)

    async def sign_in(self, name: str, password: str, client: SignInClient) -> Cookies:
        name = _normalized_name(name)
        if login := await self._checked_login(name, password, client):
            async with self._database.transaction() as connection:
                # The password may have been replaced while this try waited or was being checked.
                stored = select(logins.c.password_hash).filter_by(account_id=login.id)
                if await connection.scalar(stored.with_for_update()) == login.password_hash:
                    return await self._begin(connection, login.id, name, login.password_hash)
        raise Unauthenticated("The account name or the password is wrong.")

    async def link_for(self, caller: Caller, name: str | None, origin: str) -> SignInLink:
        """A session has every scope and no budget, so only a key like that can ask for one.

        A key's link to its own account cannot set a password, which would outlive the key. The
        operator key's can, because the operator's password ends with that key.
        """
        for scope in ALL_SCOPES:
            caller.require(scope)
        if is_for_another := name not in (None, caller.account_name):
            caller.require_operator("manage")
        may_reset = is_for_another or caller.key_id == OPERATOR.key_id
        purpose: Purpose = "reset" if may_reset else "sign_in"
        async with self._database.connection() as connection:
            account = await accounts.named(connection, name or caller.account_name)
            token, until = await sessions.issue_link(
                connection, account.id, purpose, self._clock.now(), caller.source_key_id
            )
        if is_for_another:
            log.info("The operator made a link that can reset the password of %s", account.name)
        origin = self._settings.origin(origin)
        return SignInLink(account.name, f"{origin}/sign-in/{token}", until)

    async def find_session(self, token: str) -> Session | None:
        async with self._database.connection() as connection:
            now = self._clock.now()
            return await sessions.find(connection, token, now, self._operator_key_id)

    async def sign_out(self, token: str) -> None:
        async with self._database.connection() as connection:
            await sessions.end(connection, token)

    async def find_link(self, token: str, *purposes: Purpose) -> Link:
        async with self._database.connection() as connection:
            now = self._clock.now()
            return await sessions.find_link(connection, token, purposes, now, self._operator_key_id)

    async def follow_link(self, link: Link) -> Cookies:
        key_id, now = link.key_id or self._login_key_id(link.account_id), self._clock.now()
        async with self._database.transaction() as connection:
            await sessions.use_link(connection, link)
            token = await sessions.begin(
                connection, link.account_id, key_id, now, by_reset_link=link.purpose == "reset"
            )
        return Cookies(token)

    async def mail_reset_link(self, name: str, address: str) -> None:
        """Neither its result nor its timing reveals whether the account has an address."""
        await self._count_try_from(address)
        await self._mail_soon(_normalized_name(name), "reset")

    async def reset_password(self, token: str, password: str) -> Cookies:
        link = await self.find_link(token, "reset")
        hashed = await self._passwords.hashed(password)
        async with self._database.transaction() as connection:
            return await self._replace_password(
                connection, link.account_id, link.name, hashed, link
            )

    async def change_password(
        self, session: Session, old: str, new: str, client: SignInClient
    ) -> Cookies:
        await self._require_owner(session, old, client)
        caller, hashed = session.caller, await self._passwords.hashed(new)
        async with self._database.transaction() as connection:
            return await self._replace_password(
                connection, caller.account_id, caller.account_name, hashed
            )

    async def change_email(
        self, session: Session, password: str, email: str, client: SignInClient
    ) -> bool:
        """Says whether a link to confirm the address is on its way."""
        caller, checked = session.caller, _checked_email(email)
        await self._require_owner(session, password, client)
        login = await self.login_of(caller.account_name)
        if not login or login.email != checked:
            async with self._database.transaction() as connection:
                await self._store(
                    connection, caller.account_id, email=checked, email_confirmed=False
                )
                await sessions.end_links(connection, caller.account_id)
                await recovery_log.note(connection, "email_changed", [caller.account_id])
        return await self.mail_confirmation(caller)

    async def mail_confirmation(self, caller: Caller) -> bool:
        """Says whether there is an address to confirm, and a way to mail it."""
        login = await self.login_of(caller.account_name)
        if not (self._settings.smtp_url and login and _is_mailed(login, "confirm")):
            return False
        await self._mail_soon(caller.account_name, "confirm")
        return True

    async def confirm_email(self, caller: Caller, token: str) -> None:
        """It needs the account's session too, so the owner of a mistyped address cannot."""
        link = await self.find_link(token, "confirm")
        if link.account_id != caller.account_id:
            raise Forbidden("This link is for another account. Sign in to that one, then open it.")
        async with self._database.transaction() as connection:
            await self._store(connection, link.account_id, email_confirmed=True)
            await sessions.use_link(connection, link)

    async def login_of(self, name: str) -> Login | None:
        """The account's `id`, with its `password_hash`, `email` and `email_confirmed`."""
        async with self._database.connection() as connection:
            return await self._login_in(connection, name)

    async def _login_in(self, connection: AsyncConnection, name: str) -> Login | None:
        is_current = or_(logins.c.key_id.is_(None), logins.c.key_id == self._operator_key_id)
        joined = market.accounts.outerjoin(
            logins, (logins.c.account_id == market.accounts.c.id) & is_current
        )
        query = select(market.accounts.c.id, *logins.c["password_hash", "email", "email_confirmed"])
        query = query.select_from(joined).where(market.accounts.c.name == name)
        return (await connection.execute(query)).first()

    async def _require_owner(self, session: Session, password: str, client: SignInClient) -> None:
        session.caller.require("manage")
        name = session.caller.account_name
        if not (session.is_trusted or await self._checked_login(name, password, client)):
            raise Forbidden(
                "The current password is wrong. If you have none, or have forgotten it, "
                "ask the operator for a sign-in link."
            )

    async def _checked_login(self, name: str, password: str, client: SignInClient) -> Login | None:
        login = await self.login_of(name)
        attempts = self._attempts(name, hashed := login.password_hash if login else None)
        await attempts.admit(client, self._clock.now())
        if await self._passwords.matches(password, hashed):
            await attempts.forgive()
            return login
        if attempts.was_slowed:
            raise passwords.wrong_while_slowed()
        return None

    def _attempts(self, name: str, hashed: str | None) -> PasswordAttempts:
        return PasswordAttempts(self._database, self._secret, name, hashed, self._before_waiting)

    async def _count_try_from(self, address: str) -> None:
        async with self._database.connection() as connection:
            await passwords.count_try_from(connection, address, self._clock.now())

    async def _replace_password(
        self,
        connection: AsyncConnection,
        account_id: str,
        name: str,
        hashed: str,
        link: Link | None = None,
    ) -> Cookies:
        await self._store(connection, account_id, password_hash=hashed)
        await recovery_log.note(connection, "password_changed", [account_id])
        if link:
            await sessions.use_link(connection, link)
        await sessions.end_all(connection, account_id)
        await passwords.forgive(connection, f"reset {name}")
        return await self._begin(connection, account_id, name, hashed)

    async def _begin(
        self, connection: AsyncConnection, account_id: str, name: str, hashed: str
    ) -> Cookies:
        """Begins a session for a browser that knows the password."""
        key_id, now = self._login_key_id(account_id), self._clock.now()
        token = await sessions.begin(connection, account_id, key_id, now)
        return Cookies(token, self._attempts(name, hashed).device_cookie())

    def _login_key_id(self, account_id: str) -> str | None:
        return self._operator_key_id if account_id == OPERATOR.account_id else None

    async def _store(self, connection: AsyncConnection, account_id: str, **login: object) -> None:
        """Call it first in a transaction: the row's lock serializes an account's changes."""
        login["key_id"] = self._login_key_id(account_id)
        row = insert(logins).values(account_id=account_id, **login)
        await connection.execute(
            row.on_conflict_do_update(index_elements=["account_id"], set_=login)
        )

    async def _mail_soon(self, name: str, purpose: Purpose) -> None:
        async with self._database.connection() as connection:
            most, now = limits.RESET_MAILS_PER_ACCOUNT, self._clock.now()
            await passwords.count_try(connection, f"{purpose} {name}", most, now)
        self._background.spawn(self._mail_link(name, purpose))

    async def _mail_link(self, name: str, purpose: Purpose) -> None:
        settings, now = self._settings, self._clock.now()
        if not settings.smtp_url:
            return
        async with self._database.transaction() as connection:
            # With the lock, a change of address is either seen here or ends the link afterwards.
            own = select(logins).join(market.accounts).where(market.accounts.c.name == name)
            await connection.execute(own.with_for_update(of=logins))
            login = await self._login_in(connection, name)
            if not (login and _is_mailed(login, purpose)):
                return
            token, _ = await sessions.issue_link(connection, login.id, purpose, now)
        subject, template = _MAILS[purpose]
        url = f"{settings.origin()}/{purpose}/{token}"
        text = template.format(name=name, minutes=limits.SIGN_IN_LINK_MINUTES, url=url)
        await mail.send(settings, login.email, subject, text)

    async def _clear_expired(self) -> None:
        async with self._database.connection() as connection:
            await sessions.clear_expired(connection, self._clock.now())


def _is_mailed(login: Login, purpose: Purpose) -> bool:
    """A confirmed address gets reset links, and any other only the link that confirms it."""
    return bool(login.email) and login.email_confirmed == (purpose == "reset")


def _normalized_name(name: str) -> str:
    """Phone keyboards capitalize a word, and add a space after it."""
    return name.strip().lower()


def _checked_email(email: str) -> str | None:
    email = email.strip()
    if email and (len(email) > limits.EMAIL_CHARS or not _EMAIL.fullmatch(email)):
        raise InvalidRequest("email: This is not an address like name@example.com.")
    return email or None
