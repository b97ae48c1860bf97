"""Calls one operation of a web API."""

from typing import Any

from msgspec.structs import replace

from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import Access, Call
from piecework_adapters.connectors.documents import document_in, download
from piecework_adapters.connectors.openapi.answers import result_of
from piecework_adapters.connectors.openapi.bodies import body_of
from piecework_adapters.connectors.openapi.requests import Request
from piecework_adapters.connectors.origins import origin_of
from piecework_adapters.connectors.redaction import CredentialRedactor
from piecework_adapters.net.outbound import Response
from piecework_schemas import limits
from piecework_schemas.messages import Failure, Result
from piecework_schemas.runtimes import HttpRoute, OpenApiRuntime


async def describe(access: Access, source: Source) -> Any:
    """Fetches the document without the credential, as it is often hosted apart from its API."""
    return await document_in(await download(access, source.source_url or "", {}))


async def call(runtime: OpenApiRuntime, call: Call) -> Result:
    route = runtime.routes[call.assignment.capability]
    if route.url and origin_of(route.url) != origin_of(runtime.url or ""):
        # A credential is given for one origin, and the document's author chose this one.
        call = replace(call, access=replace(call.access, credential=None))
    response = await _send(runtime, route, call)
    result = await result_of(response, route, call, origin_of(route.url or runtime.url or ""))
    if isinstance(result, Failure) and route.url:
        return replace(
            result, message=CredentialRedactor(None, route.url).redact_error(result.message)
        )
    return result


async def _send(runtime: OpenApiRuntime, route: HttpRoute, call: Call) -> Response:
    request, files = Request(route, runtime.auth, call), call.access.files
    url, headers = request.url(route.url or runtime.url or ""), request.headers()
    body = await body_of(call.assignment.input, route, files)
    return await call.access.outbound.request(
        route.method,
        url,
        headers=headers | ({"Content-Type": body.content_type} if body else {}),
        body=body.content if body else None,
        timeout_seconds=call.assignment.timeout_seconds,
        max_bytes=limits.ATTACHMENT_BYTES if files.may_store else limits.RESULT_BYTES,
    )
