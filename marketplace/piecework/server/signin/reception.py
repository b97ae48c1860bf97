"""Signing up, signing in, and getting back in. What begins a session returns its token."""

import asyncio
import logging
import re
from typing import TYPE_CHECKING, Any

from sqlalchemy import Row, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.background import Background
from piecework.server.market import accounts
from piecework.server.market.callers import Caller
from piecework.server.signin import mail, sessions, throttle
from piecework.server.signin.passwords import Passwords
from piecework.server.signin.sessions import Session
from piecework.server.store.tables import market as tables
from piecework.server.store.tables.signin import logins
from piecework_schemas import limits, wire
from piecework_schemas.accounts import ALL_SCOPES, AccountRequest
from piecework_schemas.errors import Forbidden, InvalidRequest, Unauthenticated
from piecework_schemas.signin import SignInLink

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

log = logging.getLogger(__name__)

_TIDY_SECONDS = 3_600
_EMAIL = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)+", re.ASCII)
_RESET_MAIL = """Someone asked to reset the password of the account "{name}".

To choose a new one, open this link within {minutes} minutes:

{url}

If that was not you, there is nothing to do.
"""


class Reception:
    _background: Background

    def __init__(self, market: "Marketplace") -> None:
        self._market = market
        self._passwords = Passwords()

    def start(self, background: Background) -> None:
        self._background = background
        background.every(_TIDY_SECONDS, self._tidy)

    async def is_sign_up_open(self) -> bool:
        async with self._market.database.connection() as connection:
            return not await connection.scalar(select(tables.deployment.c.sign_up_closed))

    async def set_sign_up(self, caller: Caller, *, is_open: bool) -> None:
        caller.require_operator("manage")
        async with self._market.database.connection() as connection:
            await connection.execute(update(tables.deployment).values(sign_up_closed=not is_open))

    async def sign_up(self, name: str, password: str, email: str, address: str) -> str:
        """The account has no credit, and waits to be admitted as a seller."""
        if not await self.is_sign_up_open():
            raise Forbidden("Sign-up is closed. Ask the operator for an account.")
        asked = wire.convert({"name": _as_stored(name), "admitted": False}, AccountRequest)
        login = {"email": _checked_email(email)}
        await self._spend_try(address)
        login["password_hash"] = await self._passwords.hashed(password)
        now = self._market.clock.now()
        async with self._market.database.transaction() as connection:
            account = await accounts.register(connection, asked, now)
            await _store(connection, account.id, login)
            return await sessions.begin(connection, account.id, now)

    async def sign_in(self, name: str, password: str, address: str) -> str:
        name = _as_stored(name)
        if not (login := await self._checked_login(name, password, address)):
            raise Unauthenticated("The account name or the password is wrong.")
        async with self._market.database.connection() as connection:
            return await sessions.begin(connection, login.id, self._market.clock.now())

    async def link_for(self, caller: Caller, name: str | None, origin: str) -> SignInLink:
        """A session may do everything, so only a key that may can ask for one."""
        for scope in ALL_SCOPES:
            caller.require(scope)
        if name not in (None, caller.account_name):
            caller.require_operator("manage")
        async with self._market.database.connection() as connection:
            account = await accounts.named(connection, name or caller.account_name)
            token, until = await sessions.issue_link(
                connection, account.id, self._market.clock.now()
            )
        origin = self._market.settings.origin(origin)
        return SignInLink(account.name, f"{origin}/sign-in/{token}", until)

    async def follow_link(self, token: str) -> str:
        now = self._market.clock.now()
        async with self._market.database.transaction() as connection:
            account_id = await sessions.use_link(connection, token, now)
            return await sessions.begin(connection, account_id, now, by_link=True)

    async def mail_reset_link(self, name: str, address: str) -> None:
        """Says nothing, and takes no longer, where the account has an address to send it to."""
        name = _as_stored(name)
        await self._spend_try(address)
        async with self._market.database.connection() as connection:
            now = self._market.clock.now()
            await throttle.spend(connection, f"mail {name}", limits.RESET_MAILS_PER_ACCOUNT, now)
        self._background.spawn(self._mail_link(name))

    async def reset_password(self, token: str, password: str) -> str:
        now = self._market.clock.now()
        async with self._market.database.connection() as connection:
            await sessions.name_behind_link(connection, token, now)
        hashed = await self._passwords.hashed(password)
        async with self._market.database.transaction() as connection:
            account_id = await sessions.use_link(connection, token, now)
            return await self._replace_password(connection, account_id, hashed)

    async def change_password(self, session: Session, old: str, new: str, address: str) -> str:
        await self._require_owner(session, old, address)
        hashed = await self._passwords.hashed(new)
        async with self._market.database.transaction() as connection:
            return await self._replace_password(connection, session.caller.account_id, hashed)

    async def change_email(self, session: Session, password: str, email: str, address: str) -> None:
        login = {"email": _checked_email(email)}
        await self._require_owner(session, password, address)
        async with self._market.database.connection() as connection:
            await _store(connection, session.caller.account_id, login)

    async def login_of(self, name: str) -> Row[*tuple[Any, ...]] | None:
        """The account's `id`, with its `password_hash` and `email` where it has them."""
        query = select(tables.accounts.c.id, logins.c.password_hash, logins.c.email)
        query = query.outerjoin_from(tables.accounts, logins).where(tables.accounts.c.name == name)
        async with self._market.database.connection() as connection:
            return (await connection.execute(query)).first()

    async def _require_owner(self, session: Session, password: str, address: str) -> None:
        name = session.caller.account_name
        if not (session.is_trusted or await self._checked_login(name, password, address)):
            raise Forbidden(
                "The present password is wrong. If you have none, begin with a new sign-in link."
            )

    async def _checked_login(
        self, name: str, password: str, address: str
    ) -> Row[*tuple[Any, ...]] | None:
        await self._spend_try(address)
        async with self._market.database.connection() as connection:
            now = self._market.clock.now()
            await throttle.spend(connection, f"name {name}", limits.SIGN_IN_TRIES_PER_ACCOUNT, now)
        login = await self.login_of(name)
        if not await self._passwords.matches(password, login.password_hash if login else None):
            return None
        async with self._market.database.connection() as connection:
            await throttle.forgive(connection, f"name {name}")
        return login

    async def _spend_try(self, address: str) -> None:
        async with self._market.database.connection() as connection:
            now = self._market.clock.now()
            await throttle.spend(connection, f"at {address}", limits.SIGN_IN_TRIES_PER_ADDRESS, now)

    async def _replace_password(
        self, connection: AsyncConnection, account_id: str, hashed: str
    ) -> str:
        await _store(connection, account_id, {"password_hash": hashed})
        await sessions.end_all(connection, account_id)
        return await sessions.begin(connection, account_id, self._market.clock.now())

    async def _mail_link(self, name: str) -> None:
        settings, login = self._market.settings, await self.login_of(name)
        if not (login and login.email and settings.smtp_url):
            return
        async with self._market.database.connection() as connection:
            token, _ = await sessions.issue_link(connection, login.id, self._market.clock.now())
        url = f"{settings.origin()}/reset/{token}"
        text = _RESET_MAIL.format(name=name, minutes=limits.SIGN_IN_LINK_MINUTES, url=url)
        letter = settings.mail_from or "", login.email, "Reset your Piecework password", text
        try:
            await asyncio.to_thread(mail.send, settings.smtp_url, *letter)
        except OSError as fault:
            log.warning("A password reset could not be mailed: %s", type(fault).__name__)

    async def _tidy(self) -> None:
        async with self._market.database.connection() as connection:
            await sessions.clear_expired(connection, self._market.clock.now())


async def _store(
    connection: AsyncConnection, account_id: str, login: dict[str, str | None]
) -> None:
    row = insert(logins).values(account_id=account_id, **login)
    await connection.execute(row.on_conflict_do_update(index_elements=["account_id"], set_=login))


def _as_stored(name: str) -> str:
    """Phones begin a word with a capital, and end it with a space."""
    return name.strip().lower()


def _checked_email(email: str) -> str | None:
    email = email.strip()
    if email and (len(email) > limits.EMAIL_CHARS or not _EMAIL.fullmatch(email)):
        raise InvalidRequest("email: This is not an address like name@example.com.")
    return email or None
