"""A listing's examples as its page shows them, and the files that their outputs name.

Such a file is public only if the marketplace's own run of the example made it.
"""

from contextlib import suppress
from datetime import datetime
from functools import partial

from litestar import Response
from litestar.response import Stream
from msgspec import Struct

from piecework.server.catalog.versions import Version
from piecework.server.http.responses import attachment_headers
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View
from piecework.server.web.routing import page
from piecework.server.web.values import Attachment, ShownValue, attachment_of, values_of
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.presentation import ShownExample

_EXAMPLES = 4
_FILES_PER_EXAMPLE = 4
_KEPT_BY_BROWSERS = {"cache-control": "private, max-age=86400"}


class ExampleView(Struct, frozen=True):
    input: list[ShownValue]
    output: list[ShownValue]
    #: None if its seller wrote the output.
    produced_at: datetime | None


async def examples_of(request: WebRequest, version: Version, id: str) -> list[ExampleView]:
    fields = request.market.dictionary.for_capability(version.offers[id].capability)
    shown = []
    for example in (await request.market.listings.examples(version, id))[:_EXAMPLES]:
        files = await _attachments(request, version, example)
        input = await values_of(request, example.input, fields, public_files={})
        output = await values_of(request, example.output, fields, public_files=files)
        shown.append(ExampleView(input, output, example.produced_at))
    return shown


@page("/agents/{account:str}/{name:str}/examples/{capability:str}/{id:str}", "anyone")
async def example_file(
    request: WebRequest, account: str, name: str, capability: str, id: str
) -> View:
    market, store = request.market, request.market.file_access.file_store
    version = await market.listings.readable(request.user, f"{account}/{name}")
    examples = await market.listings.examples(version, capability)
    if not any(id in _file_ids(request, version, each) for each in examples):
        raise NotFound(f"No example of this listing has the file {quoted(id)}.")
    file = await store.find_shown(version.listing.seller_id, id)
    if "preview" in request.query_params:
        png = await market.file_access.previews.of_public(id, partial(store.read_for_preview, file))
        headers = attachment_headers("preview.png", "image/png", len(png)) | _KEPT_BY_BROWSERS
        return Response(png, headers=headers).to_asgi_response(None, request)
    headers = attachment_headers(file.name, file.media_type, file.size) | _KEPT_BY_BROWSERS
    return Stream(await store.read(file), headers=headers).to_asgi_response(None, request)


async def _attachments(
    request: WebRequest, version: Version, example: ShownExample
) -> dict[str, Attachment]:
    folder, files = f"/agents/{version.listing.name}/examples/{example.capability}", {}
    for id in _file_ids(request, version, example):
        with suppress(NotFound):
            file = await request.market.file_access.file_store.find_shown(
                version.listing.seller_id, id
            )
            files[id] = attachment_of(file, f"{folder}/{id}")
    return files


def _file_ids(request: WebRequest, version: Version, example: ShownExample) -> tuple[str, ...]:
    capability = version.offers[example.capability].capability
    return request.market.file_access.made_for(example, capability)[:_FILES_PER_EXAMPLE]


ROUTES = (example_file,)
