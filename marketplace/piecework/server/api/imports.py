"""Foreign agents as listings, and their upstream credentials."""

import asyncio

from litestar import Response, delete, get, post, put
from litestar.params import FromPath

from piecework.server.api.listings import LISTING
from piecework.server.db.pagination import by_name
from piecework.server.http.openapi import PAGED, tagged
from piecework.server.http.request import ApiRequest
from piecework.server.http.responses import JsonResponse
from piecework_schemas import limits, wire
from piecework_schemas.imports import (
    Imported,
    ImportedListing,
    ImportRequest,
    Secret,
    StoredCredential,
)
from piecework_schemas.listings import Listing
from piecework_schemas.opportunities import Acceptance, Opportunity
from piecework_schemas.pages import Page

_IMPORT = "/v1/imports/{account:str}/{name:str}"
_CREDENTIAL = f"{LISTING}/upstream-credential"


@post("/v1/imports", takes=ImportRequest, also=[200])
async def import_agent(request: ApiRequest) -> Response[Imported]:
    """Imports a foreign agent: 201 once it is live, or 200 for a dry run."""
    request.caller.require("sell")
    body = await request.read_bytes(limits.IMPORT_REQUEST_BYTES)
    asked = await asyncio.to_thread(wire.decode, body, ImportRequest)
    imported = await request.market.importer.run(request.caller, asked)
    if not (listing := imported.listing):
        return JsonResponse(imported, 200)
    return JsonResponse(imported, 201, f"/v1/imports/{listing.name}")


@get("/v1/imports", reads=PAGED)
async def list_imports(request: ApiRequest) -> Page[ImportedListing]:
    """Lists one's imported listings, by name."""
    return await request.market.imported_listings.page(request.caller, request.page_request())


@get(_IMPORT)
async def get_import(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> ImportedListing:
    """Whether a listing's latest import is live, and why not if it has stalled."""
    return await request.market.imported_listings.get(request.caller, f"{account}/{name}")


@delete(_IMPORT)
async def withdraw_import(request: ApiRequest, account: FromPath[str], name: FromPath[str]) -> None:
    """Gives up an import that has stalled."""
    await request.market.imported_listings.withdraw(request.caller, f"{account}/{name}")


@get(f"{LISTING}/opportunities", reads=PAGED)
async def list_opportunities(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Page[Opportunity]:
    """What one's own listing could compete for, feed or adopt."""
    found = await request.market.opportunities.of(request.caller, f"{account}/{name}")
    return by_name(found, lambda each: each.id, request.page_request(), lambda each: each)


@post(f"{LISTING}/opportunities", status_code=200, takes=Acceptance)
async def accept_opportunities(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Listing:
    """Publishes the listing's next version with these opportunities taken."""
    caller, acceptance = request.caller, await request.read(Acceptance)
    return await request.market.opportunities.accept(caller, f"{account}/{name}", acceptance)


@put(_CREDENTIAL, takes=Secret)
async def set_upstream_credential(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> StoredCredential:
    """Sets or replaces the key that one's own listing sends to its foreign agent."""
    caller, secret = request.caller, await request.read(Secret)
    return await request.market.upstream_credentials.set(caller, f"{account}/{name}", secret)


@get(_CREDENTIAL)
async def get_upstream_credential(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> StoredCredential:
    """Where a listing's credential is sent, and when it was set. Never the credential itself."""
    return await request.market.upstream_credentials.get(request.caller, f"{account}/{name}")


@delete(_CREDENTIAL)
async def remove_upstream_credential(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> None:
    """Forgets a listing's credential."""
    await request.market.upstream_credentials.remove(request.caller, f"{account}/{name}")


ROUTES = tagged(
    "Imports",
    import_agent,
    list_imports,
    get_import,
    withdraw_import,
    list_opportunities,
    accept_opportunities,
    set_upstream_credential,
    get_upstream_credential,
    remove_upstream_credential,
)
