"""A member's changes to their own password, email address and second factor.

Each needs the current password or a reset link, and is told to the member's confirmed address.
"""

from piecework.server.accounts import passwords, second_factors, sessions
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.logins import Login, checked_email
from piecework.server.accounts.passwords import SignInClient
from piecework.server.accounts.sessions import Link, Session
from piecework.server.accounts.sign_in import Cookies, SignIn
from piecework.server.db import recovery_log
from piecework_schemas.errors import Forbidden


class LoginChanges:
    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in = sign_in
        self._database = sign_in.database
        self._logins = sign_in.logins
        self._second_factors = sign_in.second_factors
        self._mail = sign_in.mail

    async def login_of(self, caller: Caller) -> Login:
        async with self._database.connection() as connection:
            return await self._logins.of(connection, caller.member_id)

    async def recovery_codes_left(self, caller: Caller) -> int:
        async with self._database.connection() as connection:
            return await second_factors.recovery_codes_left(connection, caller.member_id)

    async def reset_password(self, token: str, password: str, code: str) -> Cookies:
        """The link stands in for the password only, so a second factor is still asked for."""
        link = await self._sign_in.find_link(token, "reset")
        hashed = await self._sign_in.hashing.hashed(password)
        if link.has_second_factor:
            async with self._database.connection() as connection:
                login = await self._logins.of(connection, link.member_id)
            await self._second_factors.use_code(login, code)
        return await self._replace_password(link.member_id, hashed, link)

    async def change_password(
        self, session: Session, old: str, new: str, client: SignInClient
    ) -> Cookies:
        await self._require_password(session, old, client)
        hashed = await self._sign_in.hashing.hashed(new)
        return await self._replace_password(session.caller.member_id, hashed)

    async def change_email(
        self, session: Session, password: str, email: str, client: SignInClient
    ) -> bool:
        """Says whether a link to confirm the address is on its way."""
        caller, checked = session.caller, checked_email(email)
        await self._require_password(session, password, client)
        async with self._database.transaction() as connection:
            login = await self._logins.locked(connection, caller.member_id)
            if login.email != checked:
                await self._logins.store(connection, login, email=checked, email_confirmed=False)
                await sessions.end_links(connection, login.id)
                await recovery_log.note(connection, "email_changed", [login.id])
                await self._mail.notify(connection, login, "email")
        return await self.mail_confirmation(caller)

    async def mail_confirmation(self, caller: Caller) -> bool:
        """Says whether there is an address to confirm, and a way to mail it."""
        login = await self.login_of(caller)
        if not (self._mail.is_set_up and login.email and not login.email_confirmed):
            return False
        await self._mail.send_links(login.name, "confirm")
        return True

    async def confirm_email(self, caller: Caller, token: str) -> None:
        """It needs the member's session too, so the owner of a mistyped address cannot."""
        link = await self._sign_in.find_link(token, "confirm")
        if link.member_id != caller.member_id:
            raise Forbidden("This link is for another account. Sign in to that one, then open it.")
        async with self._database.transaction() as connection:
            login = await self._logins.locked(connection, link.member_id)
            await sessions.use_link(connection, link)
            await self._logins.store(connection, login, email_confirmed=True)

    async def add_second_factor(
        self, session: Session, password: str, code: str, client: SignInClient
    ) -> tuple[Cookies, list[str]]:
        """Signs every other browser out, and returns the recovery codes."""
        await self._require_password(session, password, client)
        async with self._database.transaction() as connection:
            login = await self._logins.locked(connection, session.caller.member_id)
            codes = await self._second_factors.add(connection, session, code)
            # With a login, even an empty one, the factor ends when the operator key is replaced.
            await self._logins.store(connection, login)
            now = self._sign_in.clock.now()
            token = await sessions.pass_second_factor(connection, session.token, now)
            await sessions.end_all(connection, login.id, but=token)
            await self._mail.notify(connection, login, "second_factor_on")
        return Cookies(token), codes

    async def remove_second_factor(
        self, session: Session, password: str, code: str, client: SignInClient
    ) -> Cookies:
        """Where the operator requires one, the session must then set up another."""
        login = await self._require_both(session, password, code, client)
        async with self._database.transaction() as connection:
            await self._logins.locked(connection, login.id)
            await second_factors.remove(connection, login.id)
            now = self._sign_in.clock.now()
            token = await sessions.pass_second_factor(connection, session.token, now)
            await sessions.end_all(connection, login.id, but=token)
            await self._mail.notify(connection, login, "second_factor_off")
        return Cookies(token)

    async def renew_recovery_codes(
        self, session: Session, password: str, code: str, client: SignInClient
    ) -> list[str]:
        login = await self._require_both(session, password, code, client)
        async with self._database.transaction() as connection:
            codes = await second_factors.renew_recovery_codes(connection, login.id)
            await self._mail.notify(connection, login, "recovery_codes")
        return codes

    async def _require_both(
        self, session: Session, password: str, code: str, client: SignInClient
    ) -> Login:
        await self._require_password(session, password, client)
        await self._second_factors.use_code(login := await self.login_of(session.caller), code)
        return login

    async def _require_password(
        self, session: Session, password: str, client: SignInClient
    ) -> None:
        session.caller.require_personal()
        name = session.caller.member_name
        if not (session.is_trusted or await self._sign_in.with_password(name, password, client)):
            raise Forbidden(
                "The current password is wrong. If you have none, or have forgotten it, "
                "ask the operator for a sign-in link."
            )

    async def _replace_password(
        self, member_id: str, hashed: str, link: Link | None = None
    ) -> Cookies:
        async with self._database.transaction() as connection:
            login = await self._logins.locked(connection, member_id)
            if link:
                await sessions.use_link(connection, link)
            await self._logins.store(connection, login, password_hash=hashed)
            await recovery_log.note(connection, "password_changed", [member_id])
            await sessions.end_all(connection, member_id)
            for name in (login.name, (login.email or "").lower()):
                await passwords.forgive(connection, f"reset {name}")
            cookies = await self._sign_in.begin(
                connection, login, hashed, passed_second_factor=login.has_second_factor
            )
            await self._mail.notify(connection, login, "password")
        return cookies
