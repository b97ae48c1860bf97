"""Mail to an account's address, where the operator has set up SMTP."""

import asyncio
import logging
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit
from uuid import uuid4

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.signin import logins, members
from piecework.server.settings import Settings
from piecework_schemas.members import Role
from piecework_schemas.site import Site

log = logging.getLogger(__name__)

_SMTP_TIMEOUT_SECONDS = 15
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


async def confirmed_address(
    connection: AsyncConnection, account_id: str, *also: Role
) -> str | None:
    """The confirmed addresses of the account's owners and of these roles, as one `To` header."""
    query = select(logins.c.email).join(members).where(logins.c.email_confirmed).distinct()
    query = query.where(members.c.account_id == account_id, members.c.role.in_(("owner", *also)))
    return ", ".join(sorted(await connection.scalars(query))) or None


def signed(text: str, site: Site) -> str:
    signature = "\n".join(filter(None, ("-- ", site.name, site.contact)))
    return f"{text.rstrip()}\n\n{signature}\n"


async def send(
    settings: Settings, recipient: str, subject: str, text: str, message_id: str | None = None
) -> bool:
    """One try, which says whether it worked. A failure is logged, without the address or text."""
    if not settings.smtp_url:
        return False
    message = settings.mail_from or "", recipient, subject, text, message_id or uuid4().hex
    try:
        await asyncio.to_thread(_send_by_smtp, settings.smtp_url, *message)
    except OSError as fault:
        log.warning("%r could not be mailed: %s", subject, type(fault).__name__)
        return False
    return True


def _send_by_smtp(
    smtp_url: str, sender: str, recipient: str, subject: str, text: str, message_id: str
) -> None:
    message = EmailMessage()
    message["From"], message["To"] = sender, recipient
    # The library decodes what follows "=?" (RFC 2047), which could hide a line break.
    message["Subject"] = " ".join(subject.replace("=?", "= ?").split())
    message["Date"] = formatdate()
    message["Message-ID"] = f"<{message_id}@{sender.rpartition('@')[2].strip('> ')}>"
    message.set_content(text)
    with connect(smtp_url) as server:
        server.send_message(message)


@contextmanager
def connect(smtp_url: str) -> Iterator[smtplib.SMTP]:
    """Logs in, blocking. Off loopback it needs TLS: a reset link is as good as a password."""
    url = urlsplit(smtp_url)
    host, tls = url.hostname or "", ssl.create_default_context()
    if url.scheme == "smtps":
        server: smtplib.SMTP = smtplib.SMTP_SSL(
            host, url.port or 465, timeout=_SMTP_TIMEOUT_SECONDS, context=tls
        )
    else:
        server = smtplib.SMTP(host, url.port or 587, timeout=_SMTP_TIMEOUT_SECONDS)
    with server:
        if url.scheme == "smtp" and host not in _LOOPBACK:
            server.starttls(context=tls)
        if url.username:
            server.login(unquote(url.username), unquote(url.password or ""))
        yield server
