"""Routes for batches."""

from typing import cast, get_args

from litestar import Response, delete, get, post
from litestar.params import FromPath

from piecework.server.http.openapi import IDEMPOTENCY_KEY, PAGED, PREFER, query, tagged
from piecework.server.http.request import ApiRequest
from piecework.server.http.responses import results_response
from piecework_schemas.batches import (
    Batch,
    BatchRequest,
    BatchResumption,
    BatchRow,
    ResultFormat,
    RowStatus,
)
from piecework_schemas.pages import Page

_STATUS = query("status", f"Only the rows with this status: {', '.join(get_args(RowStatus))}.")
_FORMAT = query("format", f"One of {', '.join(get_args(ResultFormat))}. The first by default.")


@post("/v1/batches", takes=BatchRequest, reads=[IDEMPOTENCY_KEY])
async def create_batch(request: ApiRequest) -> Batch:
    """Checks and estimates a file's rows, and with `max_price` starts a task for each."""
    asked = await request.read_with_input(BatchRequest)
    return await request.market.batches.create(request.caller, asked, request.idempotency_key())


@get("/v1/batches", reads=PAGED)
async def list_batches(request: ApiRequest) -> Page[Batch]:
    """Lists the account's batches, newest first."""
    return await request.market.batches.page(request.caller, request.page_request())


@get("/v1/batches/{id:str}", reads=[PREFER])
async def get_batch(request: ApiRequest, id: FromPath[str]) -> Batch:
    """A batch's estimate and progress."""
    return await request.market.batches.get(request.caller, id, request.wait_seconds())


@post("/v1/batches/{id:str}/resume", status_code=200, takes=BatchResumption)
async def resume_batch(request: ApiRequest, id: FromPath[str]) -> Batch:
    """Starts or resumes a batch, changes its cap, or retries its failed rows."""
    asked = await request.read(BatchResumption)
    return await request.market.batches.resume(request.caller, id, asked)


@post("/v1/batches/{id:str}/cancel", status_code=200)
async def cancel_batch(request: ApiRequest, id: FromPath[str]) -> Batch:
    """Starts no more rows. Those that are running finish, and it can be resumed."""
    return await request.market.batches.cancel(request.caller, id)


@get("/v1/batches/{id:str}/rows", reads=[*PAGED, _STATUS])
async def list_batch_rows(request: ApiRequest, id: FromPath[str]) -> Page[BatchRow]:
    """Lists the rows with their results, in the file's order."""
    results, status = request.market.batch_results, request.query_params.get("status")
    return await results.page(request.caller, id, request.page_request(), status)


@get("/v1/batches/{id:str}/results", reads=[_FORMAT])
async def download_batch_results(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """Every row with its result, as a file.

    CSV and xlsx have the file's own columns and then the outputs. In CSV, a text that a
    spreadsheet would convert begins with an apostrophe.
    """
    return cast("Response[bytes]", await results_response(request, id))


@delete("/v1/batches/{id:str}")
async def delete_batch(request: ApiRequest, id: FromPath[str]) -> None:
    """Erases a batch and its rows' tasks for good. Their receipts stay."""
    await request.market.batches.erase(request.caller, id)


ROUTES = tagged(
    "Batches",
    create_batch,
    list_batches,
    get_batch,
    resume_batch,
    cancel_batch,
    list_batch_rows,
    download_batch_results,
    delete_batch,
)
