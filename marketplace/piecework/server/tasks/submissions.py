"""A request for a task, with who makes it and how."""

from hashlib import sha256

from msgspec import Struct, json
from msgspec.structs import replace

from piecework.server.market.callers import Caller
from piecework.server.tasks.journal import Ticket
from piecework.server.tasks.state import Parent
from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest

_in_key_order = json.Encoder(order="sorted", enc_hook=str).encode


class Bounds(Struct, frozen=True):
    """What is left of a hiring attempt's budget and time."""

    max_price: Money
    deadline_seconds: float


class Submission(Struct, frozen=True):
    caller: Caller
    request: TaskRequest
    idempotency_key: str | None = None
    wait_seconds: float = 0
    parent: Parent | None = None
    #: How many marketplaces the request has passed through before this one.
    hops: int = 0
    #: These are no part of the request, so a replay may come with others.
    bounds: Bounds | None = None
    traceparent: str | None = None

    def ticket(self) -> Ticket:
        return Ticket(
            key_id=self.caller.key_id,
            idempotency_key=self.idempotency_key,
            request_digest=digest_of(self.request) if self.idempotency_key else None,
            quote_id=self.request.quote,
        )

    def bounded_request(self) -> TaskRequest:
        request, bounds = self.request, self.bounds
        if not bounds:
            return request
        max_price = bounds.max_price if request.max_price is None else request.max_price
        seconds = request.deadline_seconds or bounds.deadline_seconds
        return replace(
            request,
            max_price=min(max_price, bounds.max_price),
            deadline_seconds=min(seconds, bounds.deadline_seconds),
        )


def digest_of(request: TaskRequest) -> str:
    """The same for two bodies that differ only in their spacing or the order of their keys."""
    return sha256(_in_key_order(request)).hexdigest()
