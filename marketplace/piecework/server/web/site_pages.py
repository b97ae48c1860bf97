"""The terms, the privacy policy, accepting them, and the operator's form for the site."""

from typing import Literal

from piecework.server.http.request import whole_number
from piecework.server.web import markdown
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas import limits, wire
from piecework_schemas.presentation import encode_icon
from piecework_schemas.site import SiteChange

_TITLES = {"terms": "Terms of service", "privacy": "Privacy policy"}


@page("/terms", "anyone")
async def terms_page(request: WebRequest) -> View:
    return await _document_page(request, "terms")


@page("/privacy", "anyone")
async def privacy_page(request: WebRequest) -> View:
    return await _document_page(request, "privacy")


@action("/terms/accept")
async def accept_terms(request: WebRequest) -> View:
    version = request.posted.whole_number("terms_version")
    await request.market.site.accept(request.caller, version, "web")
    return redirect_back(request, "Thank you. Your consent is recorded.")


@page("/operate/site", "operator")
async def site_page(request: WebRequest) -> View:
    return await render_page(request, "site/edit.html")


@action("/operate/site/identity", "operator", most_bytes=limits.SITE_BYTES)
async def change_identity(request: WebRequest) -> View:
    logo: dict[str, object] = {"logo": None} if request.posted["remove_logo"] else {}
    if upload := request.posted.uploads.get("logo"):
        logo = {"logo": encode_icon(upload.content, "logo")}
    return await _save(request, "name", "contact", **logo)


@action("/operate/site/issuer", "operator")
async def change_issuer(request: WebRequest) -> View:
    return await _save(request, "legal_name", "address", "tax_id")


@action("/operate/site/terms", "operator", most_bytes=limits.SITE_BYTES)
async def change_terms(request: WebRequest) -> View:
    version = request.posted.whole_number("terms_version")
    return await _save(request, "terms", "privacy", terms_version=version)


async def _save(request: WebRequest, *names: str, **more: object) -> View:
    given = {name: request.posted[name] or None for name in names} | more
    await request.market.site.change(request.caller, wire.convert(given, SiteChange))
    return redirect_back(request, "Your site is saved.")


async def _document_page(request: WebRequest, kind: Literal["terms", "privacy"]) -> View:
    newest = (await request.market.site.read()).terms_version
    version = whole_number("version", request.query_params.get("version"), newest)
    terms = await request.market.site.terms(version) if version else None
    text = getattr(terms, kind, None)
    return await render_page(
        request,
        "site/document.html",
        title=_TITLES[kind],
        terms=terms,
        html=text and await markdown.render(request, text, top_level=2, with_local_links=True),
    )


ROUTES = (
    terms_page,
    privacy_page,
    accept_terms,
    site_page,
    change_identity,
    change_issuer,
    change_terms,
)
