"""Errors as RFC 9457 problems. This is the only place that knows their HTTP statuses."""

import logging
from http import HTTPStatus
from typing import Annotated, Any

from litestar import Request, Response
from litestar.exceptions import HTTPException
from msgspec import Meta, Struct

from piecework.server.db.database import is_outage, unavailable
from piecework.server.monitoring.request_log import count_refusal
from piecework.server.oauth.resources import METADATA_PATH, SCOPE, resource_at
from piecework_schemas import errors, wire

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type[errors.PieceworkError], int] = {
    errors.InvalidRequest: 400,
    errors.Unauthenticated: 401,
    errors.InsufficientFunds: 402,
    errors.BudgetExceeded: 402,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.InvalidManifest: 422,
    errors.NoPlan: 422,
    errors.PriceAboveCap: 422,
    errors.RateLimited: 429,
    errors.TryLater: 503,
    errors.PieceworkError: 500,
}


class HttpProblem(Struct):
    """An error. `code` is stable, and `detail` names the cause and the way out."""

    type: Annotated[str, Meta(description="Where the manual explains the code.")]
    title: str
    status: int
    code: str
    detail: str


def problem_response(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    origin = request.scope["state"]["market"].settings.origin()
    if isinstance(error, HTTPException) and error.status_code < HTTPStatus.INTERNAL_SERVER_ERROR:
        known = known_error(request, _routing_error(request, error))
        return _problem(error.status_code, known, dict(error.headers or {}), origin)
    response = response_to(known_error(request, error), origin)
    if isinstance(error, errors.Unauthenticated):
        response.headers["WWW-Authenticate"] = _bearer_challenge(request)
    return response


def response_to(known: errors.PieceworkError, origin: str = "") -> Response[bytes]:
    headers = {}
    if isinstance(known, errors.TryLater):
        headers["Retry-After"] = str(known.retry_after_seconds)
    return _problem(status_of(known), known, headers, origin)


def known_error(request: Request[Any, Any, Any], error: Exception) -> errors.PieceworkError:
    """The error to show the caller. Each call counts one refusal in the metrics."""
    known = error if isinstance(error, errors.PieceworkError) else _unexpected(error)
    count_refusal(request.scope, known.code)
    known.detail = request.scope["state"]["market"].shared.site.with_contact(known.detail)
    return known


def status_of(error: errors.PieceworkError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def _bearer_challenge(request: Request[Any, Any, Any]) -> str:
    """It leads an app to the resource's metadata, and so to signing in (RFC 9728)."""
    origin = request.scope["state"]["market"].settings.origin(str(request.base_url))
    metadata = f"{origin}{METADATA_PATH}{resource_at(request.scope['path']) or ''}"
    error = 'error="invalid_token", ' if "authorization" in request.headers else ""
    return f'Bearer {error}resource_metadata="{metadata}", scope="{SCOPE}"'


def _routing_error(request: Request[Any, Any, Any], error: HTTPException) -> errors.PieceworkError:
    asked = f"{request.method} {errors.quoted(request.scope['path'])}"
    kind = errors.NotFound if error.status_code == HTTPStatus.NOT_FOUND else errors.InvalidRequest
    return kind(f"{asked}: {error.detail}. The routes are listed at /openapi.json.")


def _unexpected(error: Exception) -> errors.PieceworkError:
    if is_outage(error):
        return unavailable(error)
    log.error("A request failed", exc_info=error)
    return errors.PieceworkError("The marketplace failed. Its log has the cause.")


def _problem(
    status: int, error: errors.PieceworkError, headers: dict[str, str], origin: str
) -> Response[bytes]:
    """Without a public address, `type` is a reference relative to the request's."""
    problem = HttpProblem(
        f"{origin}/docs/errors#{error.code}",
        HTTPStatus(status).phrase,
        status,
        error.code,
        error.detail,
    )
    return Response(
        wire.encode(problem), status_code=status, media_type=MEDIA_TYPE, headers=headers
    )
