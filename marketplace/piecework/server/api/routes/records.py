"""A listing's measured record: ratings, standings and trials."""

from litestar import get, post
from litestar.params import FromPath

from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED
from piecework.server.api.routes.agents import LISTING
from piecework.server.market import publishing, ratings
from piecework.server.market.trials import TrialRun
from piecework.server.store.paging import by_name
from piecework_routing.standings import standing
from piecework_schemas import limits, wire
from piecework_schemas.listings import Standings
from piecework_schemas.pages import Page
from piecework_schemas.ratings import RatingRequest, TaskRating
from piecework_schemas.trials import Trial, TrialRequest


@post("/v1/tasks/{id:str}/rating", takes=RatingRequest)
async def rate_task(request: Call, id: FromPath[str]) -> TaskRating:
    """Gives a finished task 1 to 5 stars, once. They count for each listing that it paid."""
    market, stars = request.market, (await request.read(RatingRequest)).stars
    now = market.clock.now()
    async with market.database.connection() as connection:
        marks = await ratings.rate(connection, request.caller, id, stars, now)
    for mark in marks:
        market.reputation.observe(mark)
    await market.mirror.refresh()
    rated = filter(None, (market.catalog.of_listing(mark.listing_id) for mark in marks))
    return TaskRating(id, stars, sorted({version.listing.name for version in rated}), now)


@get(f"{LISTING}/standings", reads=PAGED)
async def list_standings(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Page[Standings]:
    """Where one's own listing ranks for each capability, and what would move it."""
    market, now = request.market, request.market.clock.now().timestamp()
    request.caller.require("read", "sell")
    await market.mirror.refresh()
    version = publishing.own_listing(market.catalog, request.caller, f"{account}/{name}")

    def standings(id: str) -> Standings:
        if misfit := version.misfits.get(id):
            return Standings(id, [], misfit)
        rivals = market.catalog.index.offers(id)
        return Standings(id, standing(version.offers[id], rivals, market.router, now))

    return by_name(version.offers, str, request.window(), standings)


@post(f"{LISTING}/trial", status_code=200, takes=TrialRequest)
async def run_trial(request: Call, account: FromPath[str], name: FromPath[str]) -> Trial:
    """Runs a listing's examples through the verifier, free. For its owner and the operator."""
    market, caller, listing = request.market, request.caller, f"{account}/{name}"
    caller.require("manage" if caller.operator else "sell")
    asked = wire.decode(await request.read_bytes(limits.REQUEST_BYTES) or b"{}", TrialRequest)
    await market.mirror.refresh()
    if not caller.operator:
        publishing.own_listing(market.catalog, caller, listing)
    trial = TrialRun(
        version=market.catalog.named(listing),
        dictionary=market.dictionary,
        availability=market.availability,
        courier=market.courier,
        clock=market.clock,
    )
    return await trial.run(caller, asked)


ROUTES = (rate_task, list_standings, run_trial)
