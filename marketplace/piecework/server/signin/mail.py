"""Mail through the operator's SMTP server."""

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from urllib.parse import unquote, urlsplit

_SECONDS = 15
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def send(smtp_url: str, sender: str, recipient: str, subject: str, text: str) -> None:
    """It blocks. Beyond loopback it insists on TLS, as a reset link is as good as a password."""
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = sender, recipient, subject
    message["Date"] = formatdate()
    message["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2].strip("> "))
    message.set_content(text)
    url = urlsplit(smtp_url)
    host, tls = url.hostname or "", ssl.create_default_context()
    if url.scheme == "smtps":
        server: smtplib.SMTP = smtplib.SMTP_SSL(
            host, url.port or 465, timeout=_SECONDS, context=tls
        )
    else:
        server = smtplib.SMTP(host, url.port or 587, timeout=_SECONDS)
    with server:
        if url.scheme == "smtp" and host not in _LOOPBACK:
            server.starttls(context=tls)
        if url.username:
            server.login(unquote(url.username), unquote(url.password or ""))
        server.send_message(message)
