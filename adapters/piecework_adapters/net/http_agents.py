"""Calls an agent that is an HTTP endpoint."""

from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from http import HTTPStatus

from msgspec import Struct

from piecework_adapters.net.lines import lines_of
from piecework_adapters.net.outbound import Broken, Outbound, Response, Stream
from piecework_adapters.net.signing import signed_headers
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import Assignment, Failure, Log, Result, Update

_NDJSON = "application/x-ndjson"
_UPDATES = ("progress", "delta", "log")
_JSON = {"Content-Type": "application/json", "Accept": f"application/json, {_NDJSON}"}


class ErrorStatus(Exception):
    """An answer that is no result: the failure that its status stands for, and its real body."""

    def __init__(self, response: Response) -> None:
        self.failure = _failure(response)
        self.body = response.body


async def call_agent(
    outbound: Outbound,
    url: str,
    secret: str,
    assignment: Assignment,
    now: datetime,
    pieces: list[bytes] | None = None,
    report: Callable[[Update], None] = lambda _: None,
) -> bytes | None:
    """Post a signed assignment, and return what to decode as a `Result`.

    Raises OutboundError or ErrorStatus. It has no time-out, because its caller times the agent.
    None says that the agent will post its result later. `pieces` are the assignment's JSON, where
    the caller has encoded it already. `report` is given the lines that a streamed answer has before
    its result.
    """
    pieces = pieces or [wire.encode(assignment)]
    signature = signed_headers(secret, assignment.attempt_id, b"".join(pieces), now)
    trace = {"traceparent": assignment.traceparent} if assignment.traceparent else {}
    stream = await outbound.open(
        "POST",
        url,
        headers=_JSON | trace | signature,
        body=pieces if len(pieces) > 1 else pieces[0],
        timeout_seconds=None,
        max_bytes=limits.RESULT_BYTES,
    )
    with closing(stream):
        is_ndjson = _NDJSON in stream.headers.get("Content-Type", "").lower()
        if is_ndjson and 200 <= stream.status < 300 and stream.status != HTTPStatus.ACCEPTED:
            return await _result_line(stream, report)
        response = await stream.whole()
    if response.status == HTTPStatus.ACCEPTED and not _result_in(response.body):
        return None
    if 200 <= response.status < 300 or isinstance(_result_in(response.body), Failure):
        return response.body
    raise ErrorStatus(response)


class _Line(Struct):
    status: str = ""


async def _result_line(stream: Stream, report: Callable[[Update], None]) -> bytes:
    """The first line that is no update, or that is a malformed one, is taken for the result."""
    stream.max_bytes = limits.STREAM_BYTES
    async for lines in lines_of(stream):
        for line in lines:
            try:
                if wire.decode(line, _Line).status not in _UPDATES:
                    return line
                report(wire.decode(line, Update))  # type: ignore[arg-type]
            except InvalidRequest as fault:
                report(Log(f"The marketplace could not read a line: {fault.detail}"))
                return line
    raise Broken("The agent's stream ended without a result.")


def _result_in(body: bytes) -> Result | None:
    try:
        result: Result = wire.decode(body, Result)  # type: ignore[arg-type]
    except InvalidRequest:
        return None
    return result


def _failure(response: Response) -> Failure:
    status = response.status
    return Failure(
        code=f"http_{status}",
        message=f"The agent answered HTTP {status}.",
        retryable=status == HTTPStatus.TOO_MANY_REQUESTS or 500 <= status < 600,
    )
