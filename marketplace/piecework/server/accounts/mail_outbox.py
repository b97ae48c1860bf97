"""The transactional outbox of notices by mail.

A mail is stored with the change that it reports, and one process at a time claims it. It repeats
only if that process dies just after sending it, and then it has the same Message-ID. Mail
with a one-time link is never stored, and is sent by `login_mail.py`.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Row, delete, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import mail
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.webhooks import mails
from piecework.server.jobs import BackgroundJobs, pause_after
from piecework.server.settings import Settings
from piecework_schemas import wire
from piecework_schemas.members import Role
from piecework_schemas.names import new_id
from piecework_schemas.site import Site

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_FIRST_RETRY_SECONDS = 30
_RETRY_PERIOD = timedelta(days=1)
#: Longer than an SMTP exchange whose every step is slow.
_CLAIM = timedelta(minutes=5)


@dataclass(frozen=True)
class MailOutbox:
    settings: Settings
    database: Database
    clock: Clock
    site: Callable[[], Site]

    def start(self, background: BackgroundJobs) -> None:
        if self.settings.smtp_url:
            background.every(_POLL_SECONDS, self.send_due, name="MailOutbox.send_due")

    async def add(
        self, connection: AsyncConnection, account_id: str, subject: str, text: str, *also: Role
    ) -> None:
        """It goes to the confirmed addresses of the owners, and of members with these roles."""
        if self.settings.smtp_url:
            recipient = await mail.confirmed_address(connection, account_id, *also)
            await self.add_for(connection, account_id, recipient, subject, text)

    async def add_for(
        self,
        connection: AsyncConnection,
        account_id: str,
        recipient: str | None,
        subject: str,
        text: str,
    ) -> None:
        if not (self.settings.smtp_url and recipient):
            return
        row = insert(mails).values(
            id=new_id("mail", now := self.clock.now()),
            account_id=account_id,
            recipient=recipient,
            subject=subject,
            body=wire.encode(mail.signed(text, self.site())),
            tries=0,
            created_at=now,
            due_at=now,
        )
        await connection.execute(row)

    async def send_due(self) -> None:
        while claimed := await self._claim():
            text = wire.load(claimed.body, str)
            is_sent = await mail.send(
                self.settings, claimed.recipient, claimed.subject, text, message_id=claimed.id
            )
            await self._record(claimed, is_sent=is_sent)

    async def _claim(self) -> Row[*tuple[Any, ...]] | None:
        now = self.clock.now()
        due = select(mails.c.id).where(mails.c.due_at <= now).order_by(mails.c.due_at).limit(1)
        this = mails.c.id == due.with_for_update(skip_locked=True).scalar_subquery()
        claim = update(mails).where(this).values(tries=mails.c.tries + 1, due_at=now + _CLAIM)
        async with self.database.connection() as connection:
            return (await connection.execute(claim.returning(mails))).first()

    async def _record(self, claimed: Row[*tuple[Any, ...]], *, is_sent: bool) -> None:
        this = mails.c.id == claimed.id
        due_at = self.clock.now() + pause_after(claimed.tries, _FIRST_RETRY_SECONDS)
        is_given_up = not is_sent and due_at > claimed.created_at + _RETRY_PERIOD
        if is_given_up:
            log.warning("Mail %s is given up after %d tries.", claimed.id, claimed.tries)
        async with self.database.connection() as connection:
            if is_sent or is_given_up:
                await connection.execute(delete(mails).where(this))
            else:
                await connection.execute(update(mails).where(this).values(due_at=due_at))
