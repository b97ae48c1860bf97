"""Routes for the catalog: listings, capabilities, search, ratings, trials and activity."""

from typing import get_args

from litestar import Response, delete, get, patch, post
from litestar.params import FromPath

from piecework.server.catalog import capabilities
from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import by_name
from piecework.server.http.openapi import PAGED, query, tagged
from piecework.server.http.request import ApiRequest, request_document
from piecework.server.http.responses import JsonResponse
from piecework.server.oversight import activity
from piecework.server.search.query import read_query
from piecework_schemas import limits, wire
from piecework_schemas.catalog import CapabilityDetail, CapabilitySummary, SearchHit, SearchSort
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.listings import (
    Activity,
    Instance,
    Listing,
    ListingVersion,
    Period,
    Standings,
    Trial,
    TrialRequest,
)
from piecework_schemas.manifests import Manifest
from piecework_schemas.messages import Credentials, CredentialsRequest
from piecework_schemas.pages import Page
from piecework_schemas.presentation import CATEGORIES, ListingEdit, ShownExample
from piecework_schemas.prices import PriceChange
from piecework_schemas.tasks import RatingRequest, TaskRating
from piecework_schemas.traces import AttemptSummary

LISTING = "/v1/agents/{account:str}/{name:str}"
_CATEGORY = query("category", "Only listings in it.", enum=list(CATEGORIES))
_FILTERS = (query("capability", "Only those that offer it."), query("account", "Only its own."))
_EXAMPLES_OF = query("capability", "By default, the listing's first.")
ICON_HEADERS = {
    "cache-control": "private, max-age=86400, immutable",
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
}
_SCORE = {"type": "number", "minimum": 0, "maximum": 1}
_QUERY = (
    query("q", "Words to look for.", maxLength=limits.SEARCH_CHARS),
    query("capability", "Only this capability."),
    query("input", "Only those that take this field."),
    query("output", "Only those that give this field."),
    query("account", "Only this account's listings."),
    _CATEGORY,
    query("max_price", "The highest base fee."),
    query("min_quality", "The least quality score.", **_SCORE),
    query("min_speed", "The least speed score.", **_SCORE),
    query("sort", "`relevance` by default. The best come first.", enum=get_args(SearchSort)),
)
_PERIOD = query("period", "`week` by default.", enum=list(get_args(Period)))
_ONLY = query("only", "Narrows it to failures, or to one kind.", enum=list(activity.SELECTIONS))


@post("/v1/agents", takes=Manifest, also=[200])
async def publish_agent(request: ApiRequest) -> Response[Listing]:
    """Publishes a manifest in JSON, YAML or TOML. The very same version again answers 200."""
    market, caller = request.market, request.caller
    caller.require("sell")
    async with request_document(request, Manifest, InvalidManifest) as manifest:
        listing, is_new = await market.listings.publish(caller, manifest)
    return JsonResponse(listing, 201 if is_new else 200)


@get("/v1/agents", public=True, reads=[*_FILTERS, _CATEGORY, *PAGED])
async def list_agents(request: ApiRequest) -> Page[Listing]:
    """Lists the catalog, by name: what is public, one's own, or shared with one."""
    catalog = request.market.catalog
    capability, account = (request.query_params.get(each.name) for each in _FILTERS)
    category = read_query({"category": request.query_params.get("category", "")}).category
    versions = (
        version
        for version in (catalog.offering(capability) if capability else catalog.all())
        if version.is_listed_for(request.user)
        and (not account or version.listing.name.startswith(f"{account}/"))
        and (not category or category in version.listing.presentation.categories)
    )
    return by_name(
        versions,
        lambda each: each.listing.name,
        request.page_request(),
        lambda each: request.market.listings.view(request.user, each, is_brief=True),
    )


@get(LISTING, public=True)
async def get_agent(request: ApiRequest, account: FromPath[str], name: FromPath[str]) -> Listing:
    """A listing, as the version that serves it describes it."""
    version = await request.market.listings.readable(request.user, f"{account}/{name}")
    return shown(request, version)


@patch(LISTING, takes=ListingEdit)
async def edit_agent(request: ApiRequest, account: FromPath[str], name: FromPath[str]) -> Listing:
    """Changes the title, README, icon, categories or free calls of one's own listing."""
    request.caller.require("sell")
    asked = wire.decode(await request.read_bytes(limits.DOCUMENT_BYTES), ListingEdit)
    return await request.market.listings.edit(request.caller, f"{account}/{name}", asked)


@patch(f"{LISTING}/prices/{{capability:str}}", takes=PriceChange)
async def set_price(
    request: ApiRequest, account: FromPath[str], name: FromPath[str], capability: FromPath[str]
) -> Listing:
    """Changes a price of one's own listing with no new version. A rise waits out its notice."""
    listing, asked = f"{account}/{name}", await request.read(PriceChange)
    return await request.market.listings.set_price(request.caller, listing, capability, asked)


@delete(LISTING)
async def delete_agent(request: ApiRequest, account: FromPath[str], name: FromPath[str]) -> None:
    """Deletes one's own listing. Running tasks finish, and its subscribers are refunded."""
    await request.market.listing_deletion.delete(request.caller, f"{account}/{name}")


@get(f"{LISTING}/examples", public=True, reads=[_EXAMPLES_OF, *PAGED])
async def list_examples(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Page[ShownExample]:
    """Lists a capability's examples with their outputs, and says which were really produced."""
    listings = request.market.listings
    version = await listings.readable(request.user, f"{account}/{name}")
    found = enumerate(await listings.examples(version, request.query_params.get("capability")))
    return by_name(found, lambda each: f"{each[0]:03}", request.page_request(), lambda e: e[1])


@get("/v1/icons/{id:str}", public=True, keyed=False, include_in_schema=False)
async def get_icon(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    png = await request.market.listings.icon(id)
    return Response(png, media_type="image/png", headers=ICON_HEADERS)


@get(f"{LISTING}/versions", public=True, reads=PAGED)
async def list_versions(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Page[ListingVersion]:
    """Lists every version that a listing has had, oldest first."""
    listings = request.market.listings
    current = await listings.readable(request.user, f"{account}/{name}")
    return await listings.versions(request.user, current, request.page_request())


@get(f"{LISTING}/versions/{{version:str}}", public=True)
async def get_version(
    request: ApiRequest, account: FromPath[str], name: FromPath[str], version: FromPath[str]
) -> ListingVersion:
    """One version of a listing, with its state and its share of the tasks."""
    listings = request.market.listings
    current = await listings.readable(request.user, f"{account}/{name}")
    return await listings.version(request.user, current, version)


@get("/v1/capabilities", public=True, reads=PAGED)
async def list_capabilities(request: ApiRequest) -> Page[CapabilitySummary]:
    """Lists the capability ids that are on offer or reserved, each with its contract."""
    return capabilities.page(request.market.catalog, request.user, request.page_request())


@get("/v1/capabilities/{id:str}", public=True)
async def get_capability(request: ApiRequest, id: FromPath[str]) -> CapabilityDetail:
    """A capability's contract, and the rivals that offer it."""
    market = request.market
    await market.listings.catch_up()
    return market.listings.capability(request.user, id)


@post(f"{LISTING}/pause", status_code=200)
async def pause_agent(request: ApiRequest, account: FromPath[str], name: FromPath[str]) -> Listing:
    """Stops new tasks from reaching one's own listing."""
    listing = f"{account}/{name}"
    return await request.market.listings.set_paused(request.caller, listing, paused=True)


@post(f"{LISTING}/resume", status_code=200)
async def resume_agent(request: ApiRequest, account: FromPath[str], name: FromPath[str]) -> Listing:
    """Lets tasks reach one's own listing again."""
    listing = f"{account}/{name}"
    return await request.market.listings.set_paused(request.caller, listing, paused=False)


@post(f"{LISTING}/credentials", takes=CredentialsRequest)
async def issue_credentials(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Credentials:
    """Trades the API key for short-lived NATS credentials for one instance of a version."""
    market, caller = request.market, request.caller
    caller.require("sell")
    asked = await request.read(CredentialsRequest)
    address = await market.listings.instance_address(caller, f"{account}/{name}", asked)
    await market.nats_transport.flood_control.register(caller.key_id)
    return market.bus.credentials(address, is_local=request.is_local)


def shown(request: ApiRequest, version: Version) -> Listing:
    return request.market.listings.view(request.user, version)


@get("/v1/search", public=True, reads=[*_QUERY, *PAGED])
async def search_catalog(request: ApiRequest) -> Page[SearchHit]:
    """Finds listings' capabilities by words, meaning, fields, price and score."""
    account_id = request.user.account_id if request.user else None
    given = {each.name: request.query_params.get(each.name, "") for each in _QUERY}
    return await request.market.search.search(read_query(given), request.page_request(), account_id)


@post("/v1/tasks/{id:str}/rating", takes=RatingRequest)
async def rate_task(request: ApiRequest, id: FromPath[str]) -> TaskRating:
    """Gives a finished task 1 to 5 stars, once. They count for each listing that it paid."""
    stars = (await request.read(RatingRequest)).stars
    return await request.market.ratings.rate(request.caller, id, stars)


@get("/v1/tasks/{id:str}/rating")
async def get_task_rating(request: ApiRequest, id: FromPath[str]) -> TaskRating:
    """The rating that a task was given."""
    return await request.market.ratings.of_task(request.caller, id)


@get(f"{LISTING}/standings", reads=PAGED)
async def list_standings(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Page[Standings]:
    """Where one's own listing ranks for each capability, and what would move it."""
    listing = f"{account}/{name}"
    return await request.market.listings.standings(request.caller, listing, request.page_request())


@post(f"{LISTING}/trial", status_code=200, takes=TrialRequest, may_be_empty=True)
async def run_trial(request: ApiRequest, account: FromPath[str], name: FromPath[str]) -> Trial:
    """Runs a listing's examples through the verifier, free. For its owner and the operator."""
    asked = wire.decode(await request.read_bytes(limits.REQUEST_BYTES) or b"{}", TrialRequest)
    listing = f"{account}/{name}"
    return await request.market.trials.run(request.caller, listing, asked)


@get(f"{LISTING}/instances", reads=PAGED)
async def list_instances(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Page[Instance]:
    """Lists the running instances of one's own listing, with their health and their load."""
    listing = f"{account}/{name}"
    return await request.market.activity.instances(request.caller, listing, request.page_request())


@get(f"{LISTING}/activity", reads=[_PERIOD])
async def get_activity(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Activity:
    """The outcomes and the latency of one's own listing, hour by hour or day by day."""
    period = request.query_params.get("period") or "week"
    return await request.market.activity.over_time(request.caller, f"{account}/{name}", period)


@get(f"{LISTING}/attempts", reads=[_ONLY, *PAGED])
async def list_agent_attempts(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Page[AttemptSummary]:
    """Lists the attempts of one's own listing, newest first, with the reason for each failure."""
    listing, only = f"{account}/{name}", request.query_params.get("only") or "all"
    return await request.market.activity.attempts(
        request.caller, listing, only, request.page_request()
    )


ROUTES = (
    *tagged(
        "Catalog",
        publish_agent,
        list_agents,
        get_agent,
        edit_agent,
        set_price,
        delete_agent,
        list_examples,
        list_versions,
        get_version,
        list_capabilities,
        get_capability,
        pause_agent,
        resume_agent,
        issue_credentials,
    ),
    get_icon,
    *tagged("Search", search_catalog),
    *tagged("Ratings and trials", rate_task, get_task_rating, list_standings, run_trial),
    *tagged("Activity", list_instances, get_activity, list_agent_attempts),
)
