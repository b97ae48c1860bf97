"""Publishing a manifest, pasted or uploaded."""

import asyncio

from piecework.server.api.document_bodies import document_from
from piecework.server.market import listing_access
from piecework.server.market.publishing import own_listing
from piecework.server.web.forms import Form
from piecework.server.web.routing import action, page
from piecework.server.web.selling import manifest_lines
from piecework.server.web.selling.addresses import own, page_of
from piecework.server.web.selling.uploads import text_of
from piecework.server.web.views import View, go_to, show
from piecework.server.web.visits import Visit
from piecework_adapters.drafting.manifest_files import as_yaml
from piecework_schemas import limits
from piecework_schemas.documents import syntax_of
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Manifest

#: A form may hold both a file and pasted text.
_FORM_BYTES = 2 * limits.DOCUMENT_BYTES + limits.REQUEST_BYTES


@page("/sell/publish")
async def publish_page(visit: Visit) -> View:
    """With `from`, it begins with that listing's current manifest."""
    name, start, lines = visit.query_params.get("from"), "", []
    if refusal := visit.refusal:
        lines = manifest_lines.excerpt(refusal.error.detail, refusal.form.verbatim("manifest"))
    elif name:
        current = own_listing(visit.market.catalog, visit.caller, own(visit, name))
        start = await asyncio.to_thread(as_yaml, current.manifest)
    return await show(visit, "selling/publish.html", name=name, start=start, lines=lines)


@action("/sell/publish", most_bytes=_FORM_BYTES)
async def publish(visit: Visit) -> View:
    text, file_name = _manifest_text(visit)
    data, syntax = text.encode(), syntax_of(file_name)
    async with document_from(visit, data, syntax, Manifest, InvalidManifest) as manifest:
        listing, is_new = await listing_access.publish(visit.market, visit.caller, manifest)
    news = _news(listing, manifest, is_new=is_new)
    if listing.signing_secret:
        return await show(visit, "selling/published.html", listing=listing, news=news)
    return go_to(visit, page_of(listing.name), news)


def _manifest_text(visit: Visit) -> tuple[str, str | None]:
    """A file's text takes the place of what was typed, so that a refused one can be mended."""
    form = visit.posted
    if not (upload := form.uploads.get("file")):
        return form.verbatim("manifest"), None
    text = text_of(upload)
    visit.posted = Form([("_page", form["_page"]), ("manifest", text)])
    return text, upload.name


def _news(listing: Listing, sent: Manifest, *, is_new: bool) -> str:
    if is_new:
        return f"Version {listing.version} of {listing.name} is published."
    return (
        f"Version {sent.version} was published before, so nothing has changed. "
        f"The current version is {listing.version}."
    )


ROUTES = (publish_page, publish)
