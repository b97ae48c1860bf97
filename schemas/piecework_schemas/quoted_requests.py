"""A quote as it is read back."""

from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest


class QuotedRequest(Struct, frozen=True):
    """A quote, what it is for, and what became of it."""

    quote: Quote
    request: TaskRequest
    task_id: Annotated[str | None, Meta(description="The task that accepting it made.")]
