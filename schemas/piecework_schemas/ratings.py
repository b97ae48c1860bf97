"""A customer's mark for a task."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct


class RatingRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """From 1, the worst, to 5."""

    stars: Annotated[int, Meta(ge=1, le=5)]


class TaskRating(Struct, frozen=True):
    """A task's one rating."""

    task_id: str
    stars: int
    agents: Annotated[list[str], Meta(description="The listings whose records it reached.")]
    rated_at: datetime
