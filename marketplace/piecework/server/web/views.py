"""What a page or an action answers with."""

import asyncio
from collections.abc import Mapping

from litestar.types import ASGIApp, Receive, Scope, Send

from piecework.server.api.problems import status_of
from piecework.server.web.templating import templates
from piecework.server.web.visits import Visit
from piecework_metering import ledger
from piecework_schemas.errors import TryLater

#: Anything that answers a request: one of those below, or a Litestar response made ready for ASGI.
View = ASGIApp

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": _POLICY,
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


async def show(visit: Visit, template: str, status: int = 200, **values: object) -> View:
    """The page, within the frame that every page has."""
    caller, balance = visit.user, None
    if caller:
        async with visit.market.database.connection() as connection:
            balance = await ledger.balance(connection, caller.account_id, _currency(visit))
    return await fragment(visit, template, status, note=visit.take_note(), purse=balance, **values)


async def fragment(visit: Visit, template: str, status: int = 200, **values: object) -> View:
    """A template by itself, for a script to put in a page."""
    # A template is compiled when it is first used, which takes too long for the event loop.
    compiled = await asyncio.to_thread(templates().get_template, template)
    html = compiled.render(visit=visit, me=visit.user, currency=_currency(visit), **values)
    if visit.refusal and status == 200:
        status = status_of(visit.refusal.error)
    error = visit.refusal.error if visit.refusal else values.get("error")
    later = {"retry-after": str(error.retry_after_seconds)} if isinstance(error, TryLater) else {}
    return _answer(visit, status, html.encode(errors="replace"), later)


def go_to(visit: Visit, path: str, note: str | None = None) -> View:
    """After an action. Anything but a path of this site leads to the storefront."""
    if note:
        visit.leave_note(note)
    return _answer(visit, 303, b"", {"location": path if is_local(path) else "/"})


def go_back(visit: Visit, note: str) -> View:
    """To the page that had the form."""
    return go_to(visit, visit.posted["_page"], note)


async def leave_for(visit: Visit, url: str, place: str) -> View:
    """To another site, by way of a page: the policy lets no form lead there."""
    return await show(visit, "leaving.html", url=url, place=place)


def is_local(path: str) -> bool:
    is_plain = path.isascii() and path.isprintable() and "\\" not in path
    return is_plain and path.startswith("/") and not path.startswith("//")


def _currency(visit: Visit) -> str:
    return visit.market.settings.currency


def _answer(visit: Visit, status: int, body: bytes, more: Mapping[str, str] = {}) -> View:
    named = {**_HEADERS, **more, "content-length": str(len(body))}
    pairs = [*named.items(), *(("set-cookie", cookie) for cookie in visit.new_cookies)]
    headers = [(name.encode(), value.encode()) for name, value in pairs]

    async def write(_scope: Scope, _receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": False})

    return write
