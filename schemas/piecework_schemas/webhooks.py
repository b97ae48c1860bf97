"""Endpoints that are told of events, what they are told, and how each delivery went."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from piecework_schemas.money import Money
from piecework_schemas.names import Url

EventType = Literal[
    "task.completed",
    "task.partial",
    "task.failed",
    "task.cancelled",
    "task.input_required",
    "batch.completed",
    "batch.paused",
    "batch.cancelled",
    "step.needs_human",
    "undo.failed",
    "balance.low",
    "budget.low",
    "budget.exceeded",
    "schedule.paused",
    "topup.paid",
    "topup.failed",
    "topup.disputed",
    "auto_topup.stopped",
    "auto_topup.limit_reached",
    "payout.paid",
    "payout.failed",
    "payout.reversed",
    "subscription.renewed",
    "subscription.renewal_failed",
    "subscription.ended",
    "price.rising",
    "task.refunded",
    "contest.opened",
    "contest.decided",
    "statement.closed",
    "listing.quarantined",
    "quarantine.updated",
    "field.proposed",
    "field.promoted",
    "listing.live",
    "listing.stalled",
    "listing.down",
    "version.live",
    "version.withdrawn",
    "listing.examples_failed",
    "listing.examples_passed",
]
DeliveryStatus = Literal["pending", "delivered", "failed"]


class WebhookRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """An endpoint to add. Without `events` it is told of every one that concerns its account."""

    url: Url
    events: Annotated[tuple[EventType, ...], Meta(min_length=1, max_length=100)] | None = None


class Webhook(Struct, frozen=True):
    """An endpoint, without its secret."""

    id: str
    url: str
    events: tuple[str, ...] | None
    created_at: datetime


class NewWebhook(Webhook, frozen=True):
    """An endpoint with the secret that signs its notices, which is shown this once."""

    secret: str


class Notice(Struct, frozen=True):
    """The body that an endpoint is sent."""

    type: str
    #: When the event happened. It is the same on every try.
    timestamp: datetime
    data: Any


class StepNotice(Struct, frozen=True):
    """The `data` of `undo.failed`."""

    task_id: str
    trace_id: str
    step_id: str
    capability: str
    agent: str


class HandoverNotice(StepNotice, frozen=True):
    """The `data` of `step.needs_human`."""

    message: str
    #: In the dictionary's names. Null where it is too large to send; the trace has it.
    input: dict[str, Any] | None


class BudgetNotice(Struct, frozen=True):
    """The `data` of `budget.low` and `budget.exceeded`."""

    #: Both are null for a budget by label.
    key_id: str | None
    key_name: str | None
    period: str
    amount: Money
    spent: Money
    #: For a budget by label, that one label.
    metadata: dict[str, str] = {}


class ExamplesNotice(Struct, frozen=True):
    """The `data` of `listing.examples_failed` and `listing.examples_passed`."""

    agent: str
    version: str
    capability: str
    cause: str | None


class OutageNotice(Struct, frozen=True):
    """The `data` of `listing.down`."""

    agent: str
    since: datetime
    cause: str


class Delivery(Struct, frozen=True):
    """One notice to one endpoint."""

    id: Annotated[str, Meta(description="The `webhook-id` header of every try.")]
    event: str
    status: DeliveryStatus
    tries: int
    http_status: Annotated[
        int | None, Meta(description="What the endpoint last answered, where it did.")
    ]
    error: Annotated[str | None, Meta(description="Why the last try failed, where it did.")]
    created_at: datetime
    next_try_at: datetime | None
