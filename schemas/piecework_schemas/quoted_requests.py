"""A quote as it is read back."""

from msgspec import Struct

from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest


class QuotedRequest(Struct, frozen=True):
    """A quote, what it is for, and what became of it."""

    quote: Quote
    request: TaskRequest
    #: The task that accepting it made.
    task_id: str | None
