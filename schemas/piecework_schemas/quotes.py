"""Quotes: what a task would cost, and who would do it, before any money is held."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest


class Verdict(Struct, frozen=True):
    """Why one agent won or lost a step."""

    agent: str
    rank: Annotated[int | None, Meta(description="From 1; None for an agent that was left out.")]
    reason: str


class QuotedStep(Struct, frozen=True, kw_only=True):
    """One step of a quote. Its amounts cover all of its `runs`."""

    name: str
    capability: str
    depends_on: tuple[str, ...]
    agent: str
    version: str
    fallbacks: list[str]
    runs: Annotated[
        int, Meta(description="For a step with `for_each`, the most items that it may run for.")
    ]
    expected: Money
    ceiling: Money
    expected_seconds: float
    considered: list[Verdict]


class Quote(Struct, frozen=True, kw_only=True):
    """An offer, bound to its input, versions and prices. It can be accepted once."""

    id: str
    expected: Annotated[
        Money, Meta(description="From the bills that these agents have really run up.")
    ]
    ceiling: Annotated[Money, Meta(description="The most that the task can cost.")]
    expected_seconds: float
    expires_at: datetime
    steps: list[QuotedStep]


class QuotedRequest(Struct, frozen=True):
    """A quote, what it is for, and what became of it."""

    quote: Quote
    request: TaskRequest
    task_id: Annotated[str | None, Meta(description="The task that accepting it made.")]
