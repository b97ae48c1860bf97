"""Refunds of tasks and of all of a listing's sales, and customers' contests."""

from typing import get_args

from litestar import get, post
from litestar.params import FromPath
from msgspec import Struct

from piecework.server.api.listings import LISTING
from piecework.server.http.openapi import IDEMPOTENCY_KEY, PAGED, query, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas import wire
from piecework_schemas.pages import Page
from piecework_schemas.refunds import (
    BulkRefund,
    BulkRefundRequest,
    Contest,
    ContestRequest,
    ContestStatus,
    Refund,
    RefundRequest,
    Rejection,
)

_FILTERS = (
    query("status", "Only those with this status.", enum=list(get_args(ContestStatus))),
    query("task", "Only that of the task with this id."),
)


class _Filter(Struct):
    status: ContestStatus | None = None
    task: str | None = None


@post("/v1/tasks/{id:str}/refunds", takes=RefundRequest, reads=[IDEMPOTENCY_KEY])
async def refund_task(request: ApiRequest, id: FromPath[str]) -> Refund:
    """Gives back what a finished task cost, or a part of it. For the operator."""
    asked = await request.read(RefundRequest)
    return await request.market.refunds.refund(request.caller, id, asked, request.idempotency_key())


@post("/v1/tasks/{id:str}/contest", takes=ContestRequest)
async def contest_task(request: ApiRequest, id: FromPath[str]) -> Contest:
    """Asks the operator to refund one's own task."""
    asked = await request.read(ContestRequest)
    return await request.market.contests.open(request.caller, id, asked.reason)


@get("/v1/contests", reads=[*_FILTERS, *PAGED])
async def list_contests(request: ApiRequest) -> Page[Contest]:
    """Lists one's own contests, newest first. The operator sees everyone's."""
    asked = wire.convert(dict(request.query_params), _Filter)
    return await request.market.contests.page(
        request.caller, request.page_request(), status=asked.status, task_id=asked.task
    )


@post("/v1/contests/{id:str}/uphold", status_code=200, takes=RefundRequest)
async def uphold_contest(request: ApiRequest, id: FromPath[str]) -> Contest:
    """Ends a contest with a refund, whole or in part. For the operator."""
    asked = await request.read(RefundRequest)
    return await request.market.contests.decide(request.caller, id, asked)


@post("/v1/contests/{id:str}/reject", status_code=200, takes=Rejection)
async def reject_contest(request: ApiRequest, id: FromPath[str]) -> Contest:
    """Ends a contest with no refund. For the operator."""
    return await request.market.contests.decide(request.caller, id, await request.read(Rejection))


@post(f"{LISTING}/refunds", status_code=200, takes=BulkRefundRequest, reads=[IDEMPOTENCY_KEY])
async def refund_agent(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> BulkRefund:
    """Refunds all that a listing has charged since a time, or adds it up. For the operator."""
    asked = await request.read(BulkRefundRequest)
    return await request.market.bulk_refunds.refund(
        request.caller, f"{account}/{name}", asked, request.idempotency_key()
    )


@get("/v1/bulk-refunds", reads=[query("agent", "Only those of this listing."), *PAGED])
async def list_bulk_refunds(request: ApiRequest) -> Page[BulkRefund]:
    """Lists the bulk refunds of one's own listings, newest first. The operator sees everyone's."""
    agent = request.query_params.get("agent")
    return await request.market.bulk_refunds.page(request.caller, request.page_request(), agent)


@get("/v1/bulk-refunds/{id:str}")
async def get_bulk_refund(request: ApiRequest, id: FromPath[str]) -> BulkRefund:
    """How far a bulk refund has come."""
    return await request.market.bulk_refunds.one(request.caller, id)


ROUTES = tagged(
    "Refunds",
    refund_task,
    refund_agent,
    list_bulk_refunds,
    get_bulk_refund,
    contest_task,
    list_contests,
    uphold_contest,
    reject_contest,
)
