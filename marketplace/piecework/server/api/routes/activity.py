"""How one's own listing is doing: its instances, and its attempts."""

from typing import get_args

from litestar import get
from litestar.params import FromPath

from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED, query, tagged
from piecework.server.api.routes.agents import LISTING
from piecework.server.market import activity
from piecework_schemas.activity import Activity, Instance, Period
from piecework_schemas.pages import Page
from piecework_schemas.traces import AttemptSummary

_PERIOD = query("period", "`week` by default.", enum=list(get_args(Period)))
_ONLY = query("only", "Narrows it to failures, or to one kind.", enum=list(activity.SELECTIONS))


@get(f"{LISTING}/instances", reads=PAGED)
async def list_instances(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Page[Instance]:
    """Lists the running instances of one's own listing, with their health and their load."""
    listing = f"{account}/{name}"
    return await activity.instances(request.market, request.caller, listing, request.window())


@get(f"{LISTING}/activity", reads=[_PERIOD])
async def get_activity(request: Call, account: FromPath[str], name: FromPath[str]) -> Activity:
    """The outcomes and the latency of one's own listing, hour by hour or day by day."""
    period = request.query_params.get("period") or "week"
    return await activity.over_time(request.market, request.caller, f"{account}/{name}", period)


@get(f"{LISTING}/attempts", reads=[_ONLY, *PAGED])
async def list_agent_attempts(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Page[AttemptSummary]:
    """Lists the attempts of one's own listing, newest first, with the reason for each failure."""
    listing, only = f"{account}/{name}", request.query_params.get("only") or "all"
    return await activity.attempts(request.market, request.caller, listing, only, request.window())


ROUTES = tagged("Activity", list_instances, get_activity, list_agent_attempts)
