"""A listing's measured record: ratings, standings and trials."""

from litestar import get, post
from litestar.params import FromPath

from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED, tagged
from piecework.server.api.routes.agents import LISTING
from piecework.server.market import listing_access, ratings
from piecework_schemas import limits, wire
from piecework_schemas.listings import Standings
from piecework_schemas.pages import Page
from piecework_schemas.ratings import RatingRequest, TaskRating
from piecework_schemas.trials import Trial, TrialRequest


@post("/v1/tasks/{id:str}/rating", takes=RatingRequest)
async def rate_task(request: Call, id: FromPath[str]) -> TaskRating:
    """Gives a finished task 1 to 5 stars, once. They count for each listing that it paid."""
    stars = (await request.read(RatingRequest)).stars
    return await listing_access.rate_task(request.market, request.caller, id, stars)


@get("/v1/tasks/{id:str}/rating")
async def get_task_rating(request: Call, id: FromPath[str]) -> TaskRating:
    """The rating that a task was given."""
    async with request.market.database.connection() as connection:
        return await ratings.of_task(connection, request.market.catalog, request.caller, id)


@get(f"{LISTING}/standings", reads=PAGED)
async def list_standings(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Page[Standings]:
    """Where one's own listing ranks for each capability, and what would move it."""
    listing = f"{account}/{name}"
    return await listing_access.standings(request.market, request.caller, listing, request.window())


@post(f"{LISTING}/trial", status_code=200, takes=TrialRequest, may_be_empty=True)
async def run_trial(request: Call, account: FromPath[str], name: FromPath[str]) -> Trial:
    """Runs a listing's examples through the verifier, free. For its owner and the operator."""
    asked = wire.decode(await request.read_bytes(limits.REQUEST_BYTES) or b"{}", TrialRequest)
    listing = f"{account}/{name}"
    return await listing_access.run_trial(request.market, request.caller, listing, asked)


ROUTES = tagged("Ratings and trials", rate_task, get_task_rating, list_standings, run_trial)
