"""The web app's responses: rendered pages and redirects, with their security headers."""

import asyncio
from collections.abc import Mapping

from litestar.types import ASGIApp, Receive, Scope, Send

from piecework.server.http.problems import status_of
from piecework.server.web.request import WebRequest
from piecework.server.web.templating import templates
from piecework_schemas.errors import TryLater

#: A page's response: one of those below, or a Litestar response converted to an ASGI app.
View = ASGIApp

_OWN_FORMS = "form-action 'self'; "
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    f"connect-src 'self'; {_OWN_FORMS}frame-ancestors 'none'; base-uri 'none'"
)
_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": _CONTENT_SECURITY_POLICY,
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


async def render_page(
    request: WebRequest, template: str, status: int = 200, **values: object
) -> View:
    """Render a page with the flash message and the balance that the layout shows."""
    balance = await request.market.accounts.own_balance(request.user) if request.user else None
    return await render_fragment(
        request,
        template,
        status,
        note=request.cookie_jar.take_flash(),
        wallet_balance=balance,
        may_sign_up=not request.user and await request.market.sign_in.is_sign_up_open(),
        is_consent_due=request.user and await request.market.site.is_consent_due(request.user),
        **values,
    )


async def render_fragment(
    request: WebRequest, template: str, status: int = 200, **values: object
) -> View:
    """Render a template with no database access, and leave the flash message for later.

    The value `may_post_offsite` lifts `form-action`. Browsers apply that to every redirect after
    a form, so no list of sites could allow for those that an app's own site adds.
    """
    # A template is compiled when it is first used, which takes too long for the event loop.
    compiled = await asyncio.to_thread(templates().get_template, template)
    html = compiled.render(
        request=request,
        me=request.user,
        site=request.market.shared.site,
        currency=request.market.settings.currency,
        **values,
    )
    if request.rejected_form and status == 200:
        status = status_of(request.rejected_form.error)
    error = request.rejected_form.error if request.rejected_form else values.get("error")
    headers = {"retry-after": str(error.retry_after_seconds)} if isinstance(error, TryLater) else {}
    if values.get("may_post_offsite"):
        headers["content-security-policy"] = _CONTENT_SECURITY_POLICY.replace(_OWN_FORMS, "")
    return _response(request, status, html.encode(errors="replace"), headers)


def redirect(request: WebRequest, path: str, message: str | None = None) -> View:
    """Redirect with a flash message. A path that is not local leads to the storefront instead."""
    if message:
        request.cookie_jar.flash(message)
    return _response(request, 303, b"", {"location": path if is_local(path) else "/"})


def redirect_back(request: WebRequest, message: str) -> View:
    """Redirect to the page that had the form."""
    return redirect(request, request.posted["_page"], message)


def redirect_to_app(request: WebRequest, url: str) -> View:
    """Redirect to a URL that an OAuth client has registered."""
    return _response(request, 303, b"", {"location": url})


async def redirect_offsite(request: WebRequest, url: str, place: str) -> View:
    """Go to another site through a page, since the CSP forbids a form to redirect there."""
    return await render_page(request, "leaving.html", url=url, place=place)


def is_local(path: str) -> bool:
    is_plain = path.isascii() and path.isprintable() and "\\" not in path
    return is_plain and path.startswith("/") and not path.startswith("//")


def _response(
    request: WebRequest, status: int, body: bytes, extra_headers: Mapping[str, str] = {}
) -> View:
    named = {**_HEADERS, **extra_headers, "content-length": str(len(body))}
    pairs = [
        *named.items(),
        *(("set-cookie", cookie) for cookie in request.cookie_jar.set_cookie_headers),
    ]
    headers = [(name.encode(), value.encode()) for name, value in pairs]

    async def write(_scope: Scope, _receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": False})

    return write
