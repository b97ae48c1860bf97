"""Routes for schedules and their runs."""

from litestar import delete, get, patch, post
from litestar.params import FromPath

from piecework.server.http.openapi import IDEMPOTENCY_KEY, PAGED, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas.pages import Page
from piecework_schemas.schedules import Schedule, ScheduleChange, ScheduleRequest, ScheduleRun


@post("/v1/schedules", takes=ScheduleRequest)
async def create_schedule(request: ApiRequest) -> Schedule:
    """Has a task or a batch ordered on a cron line, with this key and within a budget.

    The line may use lists, ranges, steps and names, `L` for a month's last day, and `MON#2` for
    its second Monday. A batch or a goal needs `max_price`, which caps each run.
    """
    asked = await request.read(ScheduleRequest)
    return await request.market.schedules.create(request.caller, asked)


@get("/v1/schedules", reads=PAGED)
async def list_schedules(request: ApiRequest) -> Page[Schedule]:
    """Lists the account's schedules, newest first."""
    return await request.market.schedules.page(request.caller, request.page_request())


@get("/v1/schedules/{id:str}")
async def get_schedule(request: ApiRequest, id: FromPath[str]) -> Schedule:
    """A schedule, with its next times and what is left of its budget."""
    return await request.market.schedules.get(request.caller, id)


@patch("/v1/schedules/{id:str}", takes=ScheduleChange)
async def edit_schedule(request: ApiRequest, id: FromPath[str]) -> Schedule:
    """Changes a schedule's name, cron line, budget or order. A paused one stays paused."""
    asked = await request.read(ScheduleChange)
    return await request.market.schedules.edit(request.caller, id, asked)


@delete("/v1/schedules/{id:str}")
async def delete_schedule(request: ApiRequest, id: FromPath[str]) -> None:
    """Deletes a schedule and its list of runs, and cancels its running batch. Its tasks stay."""
    await request.market.schedules.delete(request.caller, id)


@post("/v1/schedules/{id:str}/pause", status_code=200)
async def pause_schedule(request: ApiRequest, id: FromPath[str]) -> Schedule:
    """Stops further runs. One that has been ordered goes on."""
    return await request.market.schedules.pause(request.caller, id)


@post("/v1/schedules/{id:str}/resume", status_code=200)
async def resume_schedule(request: ApiRequest, id: FromPath[str]) -> Schedule:
    """Lets a schedule go on from its next time. The times that it missed are not made up."""
    return await request.market.schedules.resume(request.caller, id)


@post("/v1/schedules/{id:str}/runs", reads=[IDEMPOTENCY_KEY])
async def run_schedule(request: ApiRequest, id: FromPath[str]) -> ScheduleRun:
    """Runs a schedule once more, now. If the order is refused, the run's `error` says why."""
    return await request.market.schedules.run_now(request.caller, id, request.idempotency_key())


@get("/v1/schedules/{id:str}/runs", reads=PAGED)
async def list_schedule_runs(request: ApiRequest, id: FromPath[str]) -> Page[ScheduleRun]:
    """Lists a schedule's latest runs, newest first."""
    return await request.market.schedules.runs(request.caller, id, request.page_request())


ROUTES = tagged(
    "Schedules",
    create_schedule,
    list_schedules,
    get_schedule,
    edit_schedule,
    delete_schedule,
    pause_schedule,
    resume_schedule,
    run_schedule,
    list_schedule_runs,
)
