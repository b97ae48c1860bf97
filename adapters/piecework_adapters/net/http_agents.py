"""Calls an agent that is an HTTP endpoint."""

from datetime import datetime
from http import HTTPStatus

from piecework_adapters.net.outbound import Outbound, Response
from piecework_adapters.net.signing import signed_headers
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import Assignment, Failure, Result

_JSON = {"Content-Type": "application/json", "Accept": "application/json"}


async def call_agent(
    outbound: Outbound,
    url: str,
    secret: str,
    assignment: Assignment,
    now: datetime,
    pieces: list[bytes] | None = None,
) -> bytes:
    """Post a signed assignment, and return what to decode as a `Result`. Raises OutboundError.

    `pieces` are the assignment's JSON, where the caller has encoded it already.
    """
    pieces = pieces or [wire.encode(assignment)]
    signature = signed_headers(secret, assignment.attempt_id, b"".join(pieces), now)
    trace = {"traceparent": assignment.traceparent} if assignment.traceparent else {}
    response = await outbound.request(
        "POST",
        url,
        headers=_JSON | trace | signature,
        body=pieces if len(pieces) > 1 else pieces[0],
        timeout_seconds=assignment.timeout_seconds,
        max_bytes=limits.RESULT_BYTES,
    )
    if 200 <= response.status < 300 or _is_failure(response.body):
        return response.body
    return wire.encode(_failure(response))


def _is_failure(body: bytes) -> bool:
    # Decoded as `Failure` alone, any object would pass, since the tag is then optional.
    try:
        return isinstance(wire.decode(body, Result), Failure)  # type: ignore[arg-type]
    except InvalidRequest:
        return False


def _failure(response: Response) -> Failure:
    status = response.status
    return Failure(
        code=f"http_{status}",
        message=f"The agent answered HTTP {status}.",
        retryable=status == HTTPStatus.TOO_MANY_REQUESTS or 500 <= status < 600,
    )
