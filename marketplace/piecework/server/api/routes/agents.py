"""The catalog, and what a seller does with their own listings."""

from litestar import Response, get, post
from litestar.params import FromPath

from piecework.server.api.answers import Answer
from piecework.server.api.calls import Call
from piecework.server.api.document_bodies import document_in
from piecework.server.api.reference import PAGED, query, tagged
from piecework.server.bus.subjects import Address
from piecework.server.market import capabilities, listing_access, publishing
from piecework.server.market.listing_views import versions_page
from piecework.server.market.versions import Version
from piecework.server.store.paging import by_name
from piecework_schemas.capabilities import CapabilityDetail, CapabilitySummary
from piecework_schemas.errors import InvalidManifest, InvalidRequest, NotFound
from piecework_schemas.listings import Listing, ListingVersion
from piecework_schemas.manifests import Manifest
from piecework_schemas.messages import Credentials, CredentialsRequest
from piecework_schemas.names import is_id, new_id
from piecework_schemas.pages import Page

LISTING = "/v1/agents/{account:str}/{name:str}"
_FILTERS = (query("capability", "Only those that offer it."), query("account", "Only its own."))


@post("/v1/agents", takes=Manifest, also=[200])
async def publish_agent(request: Call) -> Response[Listing]:
    """Publishes a manifest in JSON, YAML or TOML. The very same version again answers 200."""
    market, caller = request.market, request.caller
    caller.require("sell")
    async with document_in(request, Manifest, InvalidManifest) as manifest:
        listing, is_new = await listing_access.publish(market, caller, manifest)
    return Answer(listing, 201 if is_new else 200)


@get("/v1/agents", public=True, reads=[*_FILTERS, *PAGED])
async def list_agents(request: Call) -> Page[Listing]:
    """Lists the catalog, by name: what is public, one's own, or shared with one."""
    catalog = request.market.catalog
    capability, account = (request.query_params.get(each.name) for each in _FILTERS)
    versions = (
        version
        for version in (catalog.offering(capability) if capability else catalog.all())
        if version.is_listed_for(request.user)
        and (not account or version.listing.name.startswith(f"{account}/"))
    )
    return by_name(
        versions, lambda each: each.listing.name, request.window(), lambda v: shown(request, v)
    )


@get(LISTING, public=True)
async def get_agent(request: Call, account: FromPath[str], name: FromPath[str]) -> Listing:
    """A listing's current version."""
    version = await listing_access.readable(request.market, request.user, f"{account}/{name}")
    return shown(request, version)


@get(f"{LISTING}/versions", public=True, reads=PAGED)
async def list_versions(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Page[ListingVersion]:
    """Lists every version that a listing has had, oldest first."""
    current = await listing_access.readable(request.market, request.user, f"{account}/{name}")
    window = request.window()
    async with request.market.database.connection() as connection:
        return await versions_page(connection, current, request.user, window)


@get("/v1/capabilities", public=True, reads=PAGED)
async def list_capabilities(request: Call) -> Page[CapabilitySummary]:
    """Lists the capability ids that are on offer or reserved, each with its contract."""
    return capabilities.page(request.market.catalog, request.user, request.window())


@get("/v1/capabilities/{id:str}", public=True)
async def get_capability(request: Call, id: FromPath[str]) -> CapabilityDetail:
    """A capability's contract, and the rivals that offer it."""
    market = request.market
    await market.mirror.refresh()
    return capabilities.detail(market.catalog, market.availability, request.user, id)


@post(f"{LISTING}/pause", status_code=200)
async def pause_agent(request: Call, account: FromPath[str], name: FromPath[str]) -> Listing:
    """Stops new tasks from reaching one's own listing."""
    listing = f"{account}/{name}"
    return await listing_access.set_paused(request.market, request.caller, listing, paused=True)


@post(f"{LISTING}/resume", status_code=200)
async def resume_agent(request: Call, account: FromPath[str], name: FromPath[str]) -> Listing:
    """Lets tasks reach one's own listing again."""
    listing = f"{account}/{name}"
    return await listing_access.set_paused(request.market, request.caller, listing, paused=False)


@post(f"{LISTING}/credentials", takes=CredentialsRequest)
async def issue_credentials(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Credentials:
    """Trades the API key for short-lived NATS credentials for one instance of a version."""
    market, caller = request.market, request.caller
    caller.require("sell")
    asked = await request.read(CredentialsRequest)
    await market.mirror.refresh()
    listing = publishing.own_listing(market.catalog, caller, f"{account}/{name}").listing
    async with market.database.connection() as connection:
        history = await market.catalog.history(connection, listing.id)
    if asked.version not in history:
        raise NotFound(f"{listing.name} has no version {asked.version}. Publish it first.")
    if asked.instance and not is_id(asked.instance):
        raise InvalidRequest("instance: give the id that earlier credentials had, or none.")
    instance_id = asked.instance or new_id("instance", market.clock.now())
    await market.exchange.senders.register(caller.key_id)
    return market.bus.credentials(Address(history[asked.version], caller.key_id, instance_id))


def shown(request: Call, version: Version) -> Listing:
    return listing_access.view(request.market, request.user, version)


ROUTES = tagged(
    "Catalog",
    publish_agent,
    list_agents,
    get_agent,
    list_versions,
    list_capabilities,
    get_capability,
    pause_agent,
    resume_agent,
    issue_credentials,
)
