"""The page that publishes a pasted or uploaded manifest."""

import asyncio
import re
from typing import NamedTuple

from piecework.server.catalog.publishing import own_listing
from piecework.server.http.request import parse_document
from piecework.server.web.forms import Form, upload_text
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, render_page
from piecework.server.web.routing import action, page
from piecework.server.web.selling.listings import listing_path, own_listing_name
from piecework_adapters.drafting.manifest_yaml import as_yaml
from piecework_schemas import limits
from piecework_schemas.documents.reader import syntax_of
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Manifest

_AROUND, _LINE_CHARS = 3, 200
_NUMBERED = re.compile(r"line (\d{1,9}): ", re.ASCII)
#: A form may hold both a file and pasted text.
_FORM_BYTES = 2 * limits.DOCUMENT_BYTES + limits.REQUEST_BYTES


class ExcerptLine(NamedTuple):
    number: int
    text: str
    is_at_fault: bool


def _excerpt(detail: str, manifest: str) -> list[ExcerptLine]:
    """The line of the manifest that an error names, with the lines around it."""
    if not (named := _NUMBERED.match(detail)):
        return []
    return [
        ExcerptLine(number, text[:_LINE_CHARS], number == int(named[1]))
        for number, text in enumerate(manifest.split("\n"), 1)
        if abs(number - int(named[1])) <= _AROUND
    ]


@page("/sell/publish")
async def publish_page(request: WebRequest) -> View:
    """With `from`, it begins with that listing's current manifest."""
    name, start, lines = request.query_params.get("from"), "", []
    if refusal := request.rejected_form:
        lines = _excerpt(refusal.error.detail, refusal.form.verbatim("manifest"))
    elif name:
        current = own_listing(
            request.market.catalog, request.caller, own_listing_name(request, name)
        )
        start = await asyncio.to_thread(as_yaml, current.priced_manifest)
    return await render_page(request, "selling/publish.html", name=name, start=start, lines=lines)


@action("/sell/publish", most_bytes=_FORM_BYTES)
async def publish(request: WebRequest) -> View:
    text, file_name = _manifest_text(request)
    data, syntax = text.encode(), syntax_of(file_name)
    async with parse_document(request, data, syntax, Manifest, InvalidManifest) as manifest:
        listing, is_new = await request.market.listings.publish(
            request.caller, manifest, is_whole=False
        )
    news = _outcome_message(listing, manifest, is_new=is_new)
    if listing.signing_secret:
        return await render_page(request, "selling/published.html", listing=listing, news=news)
    return redirect(request, listing_path(listing.name), news)


def _manifest_text(request: WebRequest) -> tuple[str, str | None]:
    """An uploaded file's text replaces the typed text, so that it can be fixed if rejected."""
    form = request.posted
    if not (upload := form.uploads.get("file")):
        return form.verbatim("manifest"), None
    text = upload_text(upload)
    request.posted = Form([("_page", form["_page"]), ("manifest", text)])
    return text, upload.name


def _outcome_message(listing: Listing, sent: Manifest, *, is_new: bool) -> str:
    if is_new:
        serving = listing.releases[0].version
        waits = "" if serving == listing.version else f" {serving} still serves: see Versions."
        return f"Version {listing.version} of {listing.name} is published.{waits}"
    return (
        f"Version {sent.version} was published before, so nothing has changed. "
        f"The current version is {listing.version}."
    )


ROUTES = (
    publish_page,
    publish,
)
