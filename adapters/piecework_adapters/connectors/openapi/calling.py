"""Calls one operation of a web API."""

from email.message import Message
from typing import Any

from msgspec.structs import replace

from piecework_adapters.connectors import http_responses
from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import Access, Attachment, Call, Files
from piecework_adapters.connectors.documents import document_in, download
from piecework_adapters.connectors.http_responses import medium_of
from piecework_adapters.connectors.openapi.requests import Request, body_of
from piecework_adapters.connectors.origins import origin_of
from piecework_adapters.connectors.redaction import CredentialRedactor
from piecework_adapters.net.outbound import Response
from piecework_schemas import limits
from piecework_schemas.messages import Failure, Result, Success
from piecework_schemas.runtimes import HttpRoute, OpenApiRuntime
from piecework_schemas.text import NotText

_UNREPEATABLE_METHODS = frozenset({"POST", "PATCH"})


async def describe(access: Access, source: Source) -> Any:
    """Fetches the document without the credential, as it is often hosted apart from its API."""
    return await document_in(await download(access, source.source_url or "", {}))


async def call(runtime: OpenApiRuntime, call: Call) -> Result:
    route = runtime.routes[call.assignment.capability]
    if route.url and origin_of(route.url) != origin_of(runtime.url or ""):
        # A credential is given for one origin, and the document's author chose this one.
        call = replace(call, access=replace(call.access, credential=None))
    result = await _result(await _send(runtime, route, call), route, call)
    if isinstance(result, Failure) and route.url:
        return replace(
            result, message=CredentialRedactor(None, route.url).redact_error(result.message)
        )
    return result


async def _send(runtime: OpenApiRuntime, route: HttpRoute, call: Call) -> Response:
    request, files = Request(route, runtime.auth, call), call.access.files
    url, headers = request.url(route.url or runtime.url or ""), request.headers()
    value = call.assignment.input.get("body", {} if route.requires_body else None)
    body = None if value is None else await body_of(value, route, files)
    return await call.access.outbound.request(
        route.method,
        url,
        headers=headers | ({"Content-Type": body.content_type} if body else {}),
        body=body.content if body else None,
        timeout_seconds=call.assignment.timeout_seconds,
        max_bytes=limits.ATTACHMENT_BYTES if files.may_store else limits.RESULT_BYTES,
    )


async def _result(response: Response, route: HttpRoute, call: Call) -> Result:
    if not 200 <= response.status < 300:
        return http_responses.failure_of(
            response,
            is_repeatable=route.method not in _UNREPEATABLE_METHODS,
            may_blame_input=bool(call.assignment.input),
        )
    try:
        body = await _content(response, route, call.access.files)
    except NotText as fault:
        return http_responses.unreadable(fault)
    except ValueError:
        return Failure("bad_answer", f"The agent answered HTTP {response.status}, but not in JSON.")
    if isinstance(body, Failure):
        return body
    return Success({"status": response.status, "body": body})


async def _content(response: Response, route: HttpRoute, files: Files) -> Any:
    """Raises ValueError where JSON was promised and something else came."""
    declared = response.headers.get("Content-Type", "text/plain")
    medium = medium_of(route.accept or declared)
    if not response.body:
        return "" if route.accept and medium == "text" else None
    if "json" in (medium, medium_of(declared)):
        read = http_responses.json_of if medium == "json" else http_responses.error_body
        if failure := http_responses.failure_in_body(value := read(response)):
            return failure
        if medium == "json":
            return value
    if http_responses.is_unexpected_html(response, route.accept or ""):
        return Failure("bad_answer", f"The agent answered with a web page, not {route.accept}.")
    if files.may_store:
        return await files.store(Attachment(_file_name(response), declared, response.body))
    return None if medium == "file" else http_responses.text_of(response)


def _file_name(response: Response) -> str:
    header = Message()
    header["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    return header.get_filename("file")
