"""Routes for health probes, metrics, the OpenAPI document and the audit."""

import logging
from typing import Literal

from litestar import Response, get
from msgspec import Struct

from piecework.server.http.openapi import document_of, query, tagged, titled
from piecework.server.http.request import ApiRequest
from piecework_schemas.accounts import Audit

log = logging.getLogger(__name__)

_PROMETHEUS_TEXT = "text/plain; version=0.0.4"
_FROM_SEAL = query("from_seal", "Starts from the last sealed month.", type="boolean")


class Health(Struct):
    status: Literal["ok"]


@get("/health", public=True, keyed=False)
async def get_health(request: ApiRequest) -> Health:
    """Answers 200 once the database, NATS and the file store are usable."""
    await request.market.require_ready()
    return Health("ok")


@get("/readyz", public=True, keyed=False)
async def get_readiness(request: ApiRequest) -> Health:
    """The same as `/health`. It answers 503 while the server starts or stops."""
    await request.market.require_ready()
    return Health("ok")


@get("/livez", public=True, keyed=False)
async def get_liveness() -> Health:
    """Answers 200 while the process runs, whatever the state of the database and NATS."""
    return Health("ok")


@get("/metrics", include_in_schema=False)
async def get_metrics(request: ApiRequest) -> Response[bytes]:
    request.caller.require_operator("read")
    return Response(await request.market.monitor.scrape(), media_type=_PROMETHEUS_TEXT)


@get("/openapi.json", public=True, keyed=False, include_in_schema=False)
async def get_reference(request: ApiRequest) -> Response[bytes]:
    document = titled(await document_of(request.app), request.market.shared.site.name)
    return Response(document, media_type="application/json")


@get("/v1/audit", reads=[_FROM_SEAL])
async def get_audit(request: ApiRequest) -> Audit:
    """Recomputes the books from their entries. For the operator."""
    from_seal = request.flag(_FROM_SEAL.name)
    audit = await request.market.reports.audit(request.caller, from_seal=from_seal)
    if not audit.ok:
        log.warning("The books do not balance. To see where, run: piecework audit")
    return audit


ROUTES = tagged(
    "Health and audit",
    get_health,
    get_readiness,
    get_liveness,
    get_metrics,
    get_reference,
    get_audit,
)
