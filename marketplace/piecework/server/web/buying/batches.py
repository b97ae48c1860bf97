"""The pages of batches: uploading a file, its estimate, its progress and its results."""

from typing import Any

from piecework.server.batches.operations import Content
from piecework.server.catalog import capabilities
from piecework.server.db.pagination import PageRequest
from piecework.server.http.responses import results_response
from piecework.server.web.buying.controls import from_json
from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas import limits
from piecework_schemas.batches import ACTIVE, BatchRequest, BatchResumption, column_fields
from piecework_schemas.errors import InvalidRequest

_PER_PAGE = 25
_OPTIONS = ("sheet", "encoding", "decimal", "prefer", "agent", "max_row_price")


@page("/batches")
async def batches_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    offered = capabilities.page(market.catalog, caller, PageRequest(None, limits.PAGE_ITEMS))
    return await render_page(
        request,
        "buying/batches.html",
        batches=await market.batches.page(caller, request.page_of(_PER_PAGE)),
        capabilities=[each.id for each in offered.items],
    )


@action("/batches", most_bytes=limits.FORM_BYTES)
async def create_batch(request: WebRequest) -> View:
    if not (upload := request.posted.uploads.get("file")):
        raise InvalidRequest("file: choose a file of rows.")
    asked = request.posted.read(BatchRequest, "capability", *_OPTIONS, **_terms(request.posted))
    batch = await request.market.batches.create(
        request.caller, asked, request.form_idempotency_key, Content(upload.name, upload.content)
    )
    return redirect(request, f"/batches/{batch.id}")


def _terms(form: Form) -> dict[str, Any]:
    return {
        "rows": (),
        "want": form["want"].replace(",", " ").split() or None,
        "columns": column_fields(filter(str.strip, form["columns"].splitlines())),
        "skip_bad_rows": "skip_bad_rows" in form,
        **{name: from_json(name, form[name]) for name in ("workflow", "input") if form[name]},
    }


@page("/batches/{id:str}")
async def batch_page(request: WebRequest, id: str) -> View:
    market, caller, only = request.market, request.caller, request.query_params.get("status", "")
    batch = await market.batches.get(caller, id)
    return await render_page(
        request,
        "buying/batch.html",
        batch=batch,
        is_active=batch.status in ACTIVE,
        rows=await market.batch_results.page(caller, id, request.page_of(_PER_PAGE), only),
        only=only,
    )


@page("/batches/{id:str}/results")
async def download_results(request: WebRequest, id: str) -> View:
    return (await results_response(request, id)).to_asgi_response(None, request)


@action("/batches/{id:str}/resume")
async def resume_batch(request: WebRequest, id: str) -> View:
    form = request.posted
    asked = form.read(BatchResumption, "max_price", retry_failed="retry_failed" in form)
    await request.market.batches.resume(request.caller, id, asked)
    return redirect(request, f"/batches/{id}")


@action("/batches/{id:str}/cancel")
async def cancel_batch(request: WebRequest, id: str) -> View:
    await request.market.batches.cancel(request.caller, id)
    return redirect_back(request, "No more rows will start.")


@action("/batches/{id:str}/erase")
async def erase_batch(request: WebRequest, id: str) -> View:
    await request.market.batches.erase(request.caller, id)
    return redirect(request, "/batches", "The batch is erased.")


ROUTES = (
    batches_page,
    create_batch,
    batch_page,
    download_results,
    resume_batch,
    cancel_batch,
    erase_batch,
)
