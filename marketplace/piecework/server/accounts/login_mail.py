"""Mail about signing in: one-time links, invitations, and notices of a change to a login."""

from collections.abc import Callable
from typing import Literal

from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import mail, sessions
from piecework.server.accounts.logins import Login, Logins
from piecework.server.accounts.mail_outbox import MailOutbox
from piecework.server.accounts.passwords import count_try
from piecework.server.accounts.sessions import Purpose
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.jobs import BackgroundJobs
from piecework.server.settings import Settings
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited
from piecework_schemas.site import Site

Event = Literal[
    "password",
    "email",
    "second_factor_on",
    "second_factor_off",
    "second_factor_reset",
    "recovery_codes",
    "recovery_code_used",
    "wrong_codes",
]

#: Each link's path, its subject, and why it was sent.
_LINKS: dict[Purpose, tuple[str, str, str]] = {
    "sign_in": (
        "sign-in",
        "Sign in to {site}",
        'Someone asked to sign in as "{name}".\n\nTo do so, open this link',
    ),
    "reset": (
        "reset",
        "Reset your {site} password",
        'Someone asked to reset the password of "{name}".\n\nTo choose a new one, open this link',
    ),
    "confirm": (
        "confirm",
        "Confirm your email address",
        'This address was given for "{name}" on {site}.\n\n'
        "To confirm it, open this link in a browser that is signed in as {name},",
    ),
}
_LINK_MAIL = """{reason} within {minutes} minutes:

{url}

If that was not you, there is nothing to do.
"""
_EVENTS: dict[Event, str] = {
    "password": "Your password was changed",
    "email": "Your email address was changed",
    "second_factor_on": "Two-factor authentication was turned on",
    "second_factor_off": "Two-factor authentication was turned off",
    "second_factor_reset": "The operator reset your two-factor authentication",
    "recovery_codes": "New recovery codes were made",
    "recovery_code_used": "A recovery code was used",
    "wrong_codes": "Too many wrong two-factor codes were entered",
}
_NOTICE = """{event}, on {now:%-d %B %Y at %H:%M} UTC. This concerns "{name}" on {site}.

If you expected this, there is nothing to do.

If not, someone else may know your password. Choose a new one at {origin}/reset, check your API
keys, and tell the operator.
"""


class LoginMail:
    """Everything is sent in the background, so that no answer's timing reveals an address."""

    _background: BackgroundJobs

    def __init__(
        self,
        settings: Settings,
        database: Database,
        logins: Logins,
        clock: Clock,
        site: Callable[[], Site],
        outbox: MailOutbox,
    ) -> None:
        self.outbox = outbox
        self._settings = settings
        self._database = database
        self._logins = logins
        self._clock = clock
        self._site = site

    def start(self, background: BackgroundJobs) -> None:
        self._background = background

    @property
    def is_set_up(self) -> bool:
        return bool(self._settings.smtp_url)

    async def send_links(self, name_or_email: str, purpose: Purpose) -> None:
        """A confirmed address gets links that sign in, and any other only one that confirms it."""
        async with self._database.connection() as connection:
            most, now = limits.RESET_MAILS_PER_ACCOUNT, self._clock.now()
            await count_try(connection, f"{purpose} {name_or_email}", most, now)
        if self.is_set_up:
            self._background.spawn(self._send_links(name_or_email, purpose))

    def send_confirmation(self, login: Login) -> None:
        """For a new login, which has had no mail yet that would count against its limit."""
        if self.is_set_up:
            self._background.spawn(self._send_link(login.id, "confirm"))

    async def notify(self, connection: AsyncConnection, login: Login, event: Event) -> None:
        """Call it in the change's transaction, with the login as it was before the change."""
        values = {"name": login.name, "now": self._clock.now(), "origin": self._settings.origin()}
        text = _NOTICE.format(event=_EVENTS[event], site=self._site().name, **values)
        address = login.email if login.email_confirmed else None
        await self.outbox.add_for(connection, login.account_id, address, _EVENTS[event], text)

    async def count_unconfirmed(self, connection: AsyncConnection, address: str) -> None:
        """Anyone can open accounts and name any address, so the limit is the recipient's."""
        name, _, domain = address.lower().partition("@")
        mailbox, now = f"{name.partition('+')[0].replace('.', '')}@{domain}", self._clock.now()
        await count_try(connection, f"mail {mailbox}", limits.UNCONFIRMED_MAILS_PER_ADDRESS, now)

    def send(self, address: str | None, subject: str, text: str) -> None:
        if address and self.is_set_up:
            self._background.spawn(self._send(address, subject, text))

    async def _send(self, address: str, subject: str, text: str) -> None:
        await mail.send(self._settings, address, subject, mail.signed(text, self._site()))

    async def _send_links(self, name_or_email: str, purpose: Purpose) -> None:
        async with self._database.connection() as connection:
            found = await self._logins.matching(connection, name_or_email)
        for login in found:
            await self._send_link(login.id, purpose)

    async def _send_link(self, member_id: str, purpose: Purpose) -> None:
        async with self._database.transaction() as connection:
            # With the lock, a change of address is either seen here or ends the link afterwards.
            login = await self._logins.locked(connection, member_id)
            if not login.email or login.email_confirmed == (purpose == "confirm"):
                return
            if purpose == "confirm":
                try:
                    await self.count_unconfirmed(connection, login.email)
                except RateLimited:
                    return
            token, _ = await sessions.issue_link(connection, login.id, purpose, self._clock.now())
        path, subject, reason = (
            each.format(name=login.name, site=self._site().name) for each in _LINKS[purpose]
        )
        url = f"{self._settings.origin()}/{path}/{token}"
        text = _LINK_MAIL.format(reason=reason, minutes=limits.SIGN_IN_LINK_MINUTES, url=url)
        await self._send(login.email, subject, text)
