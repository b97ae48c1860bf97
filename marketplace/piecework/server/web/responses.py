"""What a page or an action answers with."""

import asyncio
from collections.abc import Mapping

from litestar.types import ASGIApp, Receive, Scope, Send

from piecework.server.http.problems import status_of
from piecework.server.web.request import WebRequest
from piecework.server.web.templating import templates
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


async def render_page(
    request: WebRequest, template: str, status: int = 200, **values: object
) -> View:
    """The page, within the frame that every page has."""
    caller, balance = request.user, None
    if caller:
        async with request.market.database.connection() as connection:
            balance = await ledger.balance(connection, caller.account_id, _currency(request))
    return await render_fragment(
        request, template, status, note=request.take_flash(), wallet_balance=balance, **values
    )


async def render_fragment(
    request: WebRequest, template: str, status: int = 200, **values: object
) -> View:
    """A template by itself, for a script to put in a page."""
    # A template is compiled when it is first used, which takes too long for the event loop.
    compiled = await asyncio.to_thread(templates().get_template, template)
    html = compiled.render(request=request, me=request.user, currency=_currency(request), **values)
    if request.refusal and status == 200:
        status = status_of(request.refusal.error)
    error = request.refusal.error if request.refusal else values.get("error")
    later = {"retry-after": str(error.retry_after_seconds)} if isinstance(error, TryLater) else {}
    return _answer(request, status, html.encode(errors="replace"), later)


def redirect(request: WebRequest, path: str, note: str | None = None) -> View:
    """After an action. Anything but a path of this site leads to the storefront."""
    if note:
        request.flash(note)
    return _answer(request, 303, b"", {"location": path if is_local(path) else "/"})


def redirect_back(request: WebRequest, note: str) -> View:
    """To the page that had the form."""
    return redirect(request, request.posted["_page"], note)


async def redirect_offsite(request: WebRequest, url: str, place: str) -> View:
    """To another site, by way of a page: the policy lets no form lead there."""
    return await render_page(request, "leaving.html", url=url, place=place)


def is_local(path: str) -> bool:
    is_plain = path.isascii() and path.isprintable() and "\\" not in path
    return is_plain and path.startswith("/") and not path.startswith("//")


def _currency(request: WebRequest) -> str:
    return request.market.settings.currency


def _answer(request: WebRequest, status: int, body: bytes, more: Mapping[str, str] = {}) -> View:
    named = {**_HEADERS, **more, "content-length": str(len(body))}
    pairs = [*named.items(), *(("set-cookie", cookie) for cookie in request.new_cookies)]
    headers = [(name.encode(), value.encode()) for name, value in pairs]

    async def write(_scope: Scope, _receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": False})

    return write
