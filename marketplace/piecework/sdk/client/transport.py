"""Sans-IO HTTP exchanges: retries with back-off, and error responses. Both clients share them.

An exchange is a generator. It yields each `Request` to send, or a number of seconds to pause for,
and is resumed with the response or with the error that took its place.
"""

import logging
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from random import uniform
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from piecework.sdk.errors import Unreachable
from piecework_schemas import wire
from piecework_schemas.errors import (
    InvalidRequest,
    NoAgentAvailable,
    NotFound,
    PieceworkError,
    RateLimited,
    TryLater,
    Unauthenticated,
    error_class,
    quoted,
)
from piecework_schemas.money import Money, stated
from piecework_schemas.tasks import Problem

log = logging.getLogger(__name__)

T = TypeVar("T")

#: About a minute in all, which outlasts a restart of the marketplace.
_PAUSES_SECONDS = (0.05, 0.2, 0.5, 1.0, 2.0, *[4.0] * 14)
#: A marketplace that was never reached is more likely absent than restarting.
_FIRST_CONTACT_RETRIES = 2
_QUIET_RETRIES = 4
_CONNECT_SECONDS = 5
ANSWER_SECONDS = 30
#: For requests that are slow by nature: an LLM's plan, an upload, a trial.
SLOW_ANSWER_SECONDS = 600
_GATEWAY_STATUSES = (502, 503, 504)


@dataclass(frozen=True)
class Request:
    """One request to the API."""

    method: str
    path: str
    body: bytes | None = None
    query: dict[str, Any] = field(default_factory=dict)
    idempotency_key: str | None = None
    wait_seconds: int = 0
    headers: Mapping[str, object] = field(default_factory=dict)
    answer_seconds: int = ANSWER_SECONDS
    #: Whether the body of a successful response is left for the caller to read and close.
    is_streamed: bool = False
    #: Whether it is safe to repeat, although it is not a GET and has no idempotency key.
    is_idempotent: bool = False

    @property
    def is_repeatable(self) -> bool:
        return self.method == "GET" or self.is_idempotent or self.idempotency_key is not None

    def build(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        headers = {
            "Content-Type": self.body and "application/json",
            "Idempotency-Key": self.idempotency_key,
            "Prefer": self.wait_seconds and f"wait={self.wait_seconds}",
            **self.headers,
        }
        return http.build_request(
            self.method,
            self.path,
            content=self.body,
            params={
                name: _query_value(value) for name, value in self.query.items() if value is not None
            },
            headers={name: str(value) for name, value in headers.items() if value},
            timeout=httpx.Timeout(
                self.answer_seconds + self.wait_seconds, connect=_CONNECT_SECONDS
            ),
        )


ResponseOrError: TypeAlias = httpx.Response | httpx.RequestError
Exchange: TypeAlias = Generator[Request | float, Any, T]


def path(*segments: str) -> str:
    """Build an API path, quoting each argument so that it stays one segment."""
    for segment in segments:
        if not segment.strip(".") or "/" in segment or not segment.isprintable():
            raise NotFound(f"Nothing is named {quoted(segment)}.")
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def encode_body(body: object) -> bytes:
    try:
        return wire.encode(body)
    except UnicodeEncodeError as fault:
        raise InvalidRequest(
            f"The request cannot be sent: {quoted(fault.object)} has bytes that are not UTF-8."
        ) from None
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as fault:
        raise InvalidRequest(f"The request cannot be sent: {fault}.") from None


def parse_amount(name: str, given: object) -> Money:
    try:
        return stated(name, given)
    except ValueError as fault:
        raise InvalidRequest(f"{fault}.") from None


def fetch(request: Request, kind: type[T], *, reached: bool = False) -> Exchange[T]:
    """Send a request and decode its response as `kind`."""
    response = yield from send(request, reached=reached)
    try:
        return wire.load(response.content or b"null", kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise _unexpected_response(response) from None


def send(request: Request, *, reached: bool = False) -> Exchange[httpx.Response]:
    """Send a request, and retry it where that is safe and may help.

    `reached` says that the marketplace answered a moment ago, and so is worth waiting for.
    """
    for retries, pause_seconds in enumerate((*_PAUSES_SECONDS, None)):
        answer: ResponseOrError = yield request
        if isinstance(answer, httpx.Response) and answer.is_success:
            return answer
        unsent = isinstance(answer, httpx.ConnectError | httpx.ConnectTimeout)
        reached = reached or not unsent
        error = _error(request, answer, reached)
        safe = request.is_repeatable or unsent or isinstance(error, RateLimited)
        may_succeed = _is_transient(error) and (reached or retries < _FIRST_CONTACT_RETRIES)
        if pause_seconds is None or not (safe and may_succeed):
            break
        if retries == _QUIET_RETRIES and not isinstance(error, RateLimited):
            log.warning("Still trying, for about a minute: %s", error.detail)
        yield _pause_after(error, pause_seconds)
    raise error


def _query_value(value: object) -> str:
    """Format a query value. A name from the command line may hold bytes that are not UTF-8."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text.encode(errors="replace").decode()


def _pause_after(error: PieceworkError, min_seconds: float) -> float:
    """Honour Retry-After, with jitter so that refused clients do not all return at once."""
    if not isinstance(error, TryLater):
        return min_seconds
    return max(min_seconds, error.retry_after_seconds) * uniform(1, 1.5)


def _is_transient(error: PieceworkError) -> bool:
    if isinstance(error, TryLater) and not isinstance(error, NoAgentAvailable):
        return error.retry_after_seconds <= _PAUSES_SECONDS[-1]
    return isinstance(error, Unreachable)


def _error(request: Request, answer: ResponseOrError, reached: bool) -> PieceworkError:
    if isinstance(answer, httpx.Response):
        return _api_error(answer)
    cause = str(answer).rstrip(".") or type(answer).__name__
    if not reached:
        advice = "Start one with `piecework up`, or set PIECEWORK_URL."
    elif request.idempotency_key:
        advice = f"To learn the outcome, repeat with the idempotency key {request.idempotency_key}"
    else:
        advice = "The request may have arrived."
    return Unreachable(f"No marketplace answers at {_origin(answer.request)} ({cause}). {advice}")


def _api_error(response: httpx.Response) -> PieceworkError:
    try:
        problem = _problem_in(response)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _unexpected_response(response)
    error = error_class(problem.code)(problem.detail)
    if isinstance(error, Unauthenticated) and "Authorization" not in response.request.headers:
        return Unauthenticated(
            "No API key was given, directly or in PIECEWORK_API_KEY, and `piecework login` has "
            "saved none for this address."
        )
    error.help_url = f"{_origin(response.request)}/docs/errors#{error.code}"
    retry_after = response.headers.get("Retry-After", "")
    if isinstance(error, TryLater) and retry_after.isdecimal():
        error.retry_after_seconds = int(retry_after)
    return error


class _OpenAiProblem(msgspec.Struct):
    code: str
    message: str


class _OpenAiError(msgspec.Struct):
    error: _OpenAiProblem


def _problem_in(response: httpx.Response) -> Problem:
    if "/openai/v1/models/" not in response.request.url.path:
        return wire.load(response.content, Problem)
    problem = wire.load(response.content, _OpenAiError).error
    return Problem(problem.code, problem.message)


def _unexpected_response(response: httpx.Response) -> PieceworkError:
    kind = Unreachable if response.status_code in _GATEWAY_STATUSES else PieceworkError
    return kind(
        f"{_origin(response.request)} answered with HTTP {response.status_code}, "
        "and not as a marketplace does. Check PIECEWORK_URL."
    )


def _origin(request: httpx.Request) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode()}"
