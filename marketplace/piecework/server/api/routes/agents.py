"""The catalog, and what a seller does with their own listings."""

from litestar import Response, get, post
from litestar.params import FromPath

from piecework.server.api.calls import Call, answer
from piecework.server.api.reference import PAGED, query
from piecework.server.bus.subjects import Address
from piecework.server.market import publishing
from piecework.server.market.versions import Version
from piecework.server.store.paging import by_name
from piecework_routing.router import Capacity
from piecework_schemas.errors import InvalidManifest, InvalidRequest, NotFound
from piecework_schemas.listings import Listing, ListingVersion
from piecework_schemas.manifests import Manifest, NatsRuntime
from piecework_schemas.messages import Credentials, CredentialsRequest
from piecework_schemas.names import is_id, new_id
from piecework_schemas.pages import Page

_LISTING = "/v1/agents/{account:str}/{name:str}"
_FILTERS = (query("capability", "Only those that offer it."), query("account", "Only its own."))


@post("/v1/agents", takes=Manifest, also=[200])
async def publish_agent(request: Call) -> Response[Listing]:
    """Publishes a manifest in JSON, YAML or TOML. The very same version again answers 200."""
    market, caller = request.market, request.caller
    caller.require("sell")
    manifest = await request.read_document(Manifest, InvalidManifest)
    async with market.mirror.change() as change:
        is_new = await market.publisher.publish(change, caller, manifest, market.clock.now())
    version = market.catalog.named(f"{caller.account_name}/{manifest.name}")
    listing = _listing(request, version)
    if not isinstance(version.manifest.runtime, NatsRuntime):
        listing.signing_secret = version.listing.signing_secret
    return answer(listing, 201 if is_new else 200)


@get("/v1/agents", public=True, reads=[*_FILTERS, *PAGED])
async def list_agents(request: Call) -> Page[Listing]:
    """Lists the catalog, by name."""
    capability, account = (request.query_params.get(each.name) for each in _FILTERS)
    versions = (
        version
        for version in request.market.catalog.all()
        if (not capability or capability in version.offers)
        and (not account or version.listing.name.startswith(f"{account}/"))
    )
    return by_name(
        versions, lambda each: each.listing.name, request.window(), lambda v: _listing(request, v)
    )


@get(_LISTING, public=True)
async def get_agent(request: Call, account: FromPath[str], name: FromPath[str]) -> Listing:
    """A listing's current version."""
    return _listing(request, await _current(request, f"{account}/{name}"))


@get(f"{_LISTING}/versions", public=True, reads=PAGED)
async def list_versions(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Page[ListingVersion]:
    """Lists every version that a listing has had, oldest first."""
    market, listing = request.market, (await _current(request, f"{account}/{name}")).listing
    async with market.database.connection() as connection:
        history = await market.catalog.history(connection, listing.id)
        ids = by_name(history.values(), str, request.window(), str)
        versions = await market.catalog.load(connection, ids.items)
    return Page([_version(versions[id]) for id in ids.items], ids.next)


@post(f"{_LISTING}/pause", status_code=200)
async def pause_agent(request: Call, account: FromPath[str], name: FromPath[str]) -> Listing:
    """Stops new tasks from reaching one's own listing."""
    return await _set_paused(request, f"{account}/{name}", paused=True)


@post(f"{_LISTING}/resume", status_code=200)
async def resume_agent(request: Call, account: FromPath[str], name: FromPath[str]) -> Listing:
    """Lets tasks reach one's own listing again."""
    return await _set_paused(request, f"{account}/{name}", paused=False)


@post(f"{_LISTING}/credentials", takes=CredentialsRequest)
async def issue_credentials(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Credentials:
    """Trades the API key for short-lived NATS credentials for one instance of a version."""
    market, caller = request.market, request.caller
    asked = await request.read(CredentialsRequest)
    await market.mirror.refresh()
    listing = publishing.own_listing(market.catalog, caller, f"{account}/{name}").listing
    async with market.database.connection() as connection:
        history = await market.catalog.history(connection, listing.id)
    if asked.version not in history:
        raise NotFound(f"{listing.name} has no version {asked.version}. Publish it first.")
    if asked.instance and not is_id(asked.instance):
        raise InvalidRequest("instance: give the id that earlier credentials had, or none.")
    now = market.clock.now()
    instance_id = asked.instance or new_id("instance", now)
    return market.bus.credentials(Address(history[asked.version], caller.key_id, instance_id), now)


async def _current(request: Call, name: str) -> Version:
    if not request.market.catalog.find(name):
        await request.market.mirror.refresh()
    return request.market.catalog.named(name)


async def _set_paused(request: Call, name: str, *, paused: bool) -> Listing:
    market = request.market
    async with market.mirror.change() as change:
        listing = publishing.own_listing(market.catalog, request.caller, name).listing
        await publishing.set_paused(change, listing.id, paused)
    return _listing(request, market.catalog.named(name))


def _listing(request: Call, version: Version) -> Listing:
    listing, manifest = version.listing, version.manifest
    is_owner = request.user is not None and request.user.account_id == listing.seller_id
    return Listing(
        id=listing.id,
        name=listing.name,
        version=manifest.version,
        description=manifest.description,
        status="paused" if listing.paused else "active",
        available=request.market.availability.of_version(version) is not Capacity.ABSENT,
        capabilities=manifest.capabilities,
        published_at=version.published_at,
        runtime=manifest.runtime if is_owner else None,
    )


def _version(version: Version) -> ListingVersion:
    manifest = version.manifest
    return ListingVersion(manifest.version, manifest.capabilities, version.published_at)


ROUTES = (
    publish_agent,
    list_agents,
    get_agent,
    list_versions,
    pause_agent,
    resume_agent,
    issue_credentials,
)
