"""What happened, attempt by attempt, why each agent was chosen, and erasing a task's data."""

from litestar import Response, get, post
from litestar.params import FromPath

from piecework.server.api.answers import streamed
from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED, tagged
from piecework.server.tasks import failed_undos, traces
from piecework_schemas.pages import Page
from piecework_schemas.tasks import Task
from piecework_schemas.traces import AttemptSummary, FailedUndo, Routing, Trace


@get("/v1/traces/{id:str}")
async def get_trace(request: Call, id: FromPath[str]) -> Response[Trace]:
    """The input, output, time and outcome of each attempt that the account ordered or made."""
    return await streamed(traces.trace_json(request.market.database, request.caller, id))


@get("/v1/attempts", reads=PAGED)
async def list_attempts(request: Call) -> Page[AttemptSummary]:
    """Lists the attempts that the account's agents made, newest first."""
    async with request.market.database.connection() as connection:
        return await traces.sold(connection, request.caller, request.window())


@get("/v1/tasks/{id:str}/routing")
async def list_task_routing(request: Call, id: FromPath[str]) -> Page[Routing]:
    """For each step, who was considered and why each won or lost."""
    async with request.market.database.connection() as connection:
        return await traces.routing(connection, request.caller, id)


@post("/v1/tasks/{id:str}/erase", status_code=200)
async def erase_task(request: Call, id: FromPath[str]) -> Task:
    """Erases a finished task's data for good, and waives contesting it. Its receipt stays."""
    return await request.market.retention.erase(request.caller, id)


@get("/v1/failed-undos", reads=PAGED)
async def list_failed_undos(request: Call) -> Page[FailedUndo]:
    """Lists the steps whose effects could not be reversed. For the operator."""
    async with request.market.database.connection() as connection:
        return await failed_undos.page(connection, request.caller, request.window())


@post("/v1/failed-undos/{id:str}/resolve", status_code=204)
async def resolve_failed_undo(request: Call, id: FromPath[str]) -> None:
    """Takes a failed undo off the list once it has been seen to. For the operator."""
    async with request.market.database.connection() as connection:
        await failed_undos.resolve(connection, request.caller, id, request.market.clock.now())


ROUTES = tagged(
    "Traces",
    get_trace,
    list_attempts,
    list_task_routing,
    erase_task,
    list_failed_undos,
    resolve_failed_undo,
)
