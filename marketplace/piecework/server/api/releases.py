"""Routes for releases: rolling back, promoting, retiring, and the canary's share."""

from litestar import post
from litestar.params import FromPath

from piecework.server.api.listings import LISTING, shown
from piecework.server.http.openapi import tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas import limits, wire
from piecework_schemas.listings import Listing
from piecework_schemas.releases import CanaryRequest, RetireRequest, VersionChoice


@post(f"{LISTING}/rollback", status_code=200, takes=VersionChoice, may_be_empty=True)
async def roll_back_agent(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Listing:
    """Gives one's own listing's tasks back to an earlier version: by default, the previous one."""
    releases, number = request.market.releases, await _chosen(request)
    return shown(request, await releases.roll_back(request.caller, f"{account}/{name}", number))


@post(f"{LISTING}/promote", status_code=200, takes=VersionChoice, may_be_empty=True)
async def promote_agent(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Listing:
    """Gives all of one's own listing's tasks to a version: by default, the newest."""
    releases, number = request.market.releases, await _chosen(request)
    return shown(request, await releases.promote(request.caller, f"{account}/{name}", number))


@post(f"{LISTING}/retire", status_code=200, takes=RetireRequest)
async def retire_version(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Listing:
    """Stops new tasks from reaching a version that is not serving, even by a pin."""
    releases, number = request.market.releases, (await request.read(RetireRequest)).version
    return shown(request, await releases.retire(request.caller, f"{account}/{name}", number))


@post(f"{LISTING}/canary", status_code=200, takes=CanaryRequest)
async def set_canary(request: ApiRequest, account: FromPath[str], name: FromPath[str]) -> Listing:
    """Sets the share of tasks that each new version takes until it is promoted."""
    releases, percent = request.market.releases, (await request.read(CanaryRequest)).percent
    return shown(request, await releases.set_canary(request.caller, f"{account}/{name}", percent))


async def _chosen(request: ApiRequest) -> str | None:
    body = await request.read_bytes(limits.REQUEST_BYTES)
    return wire.decode(body or b"{}", VersionChoice).version


ROUTES = tagged("Releases", roll_back_agent, promote_agent, retire_version, set_canary)
