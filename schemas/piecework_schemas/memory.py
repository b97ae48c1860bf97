"""What is remembered about a customer, and how an agent asks for it."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas import limits

#: What an agent asked to have remembered; its final result; a goal and the steps that met it.
NoteKind = Literal["decision", "result", "goal"]


class RecallRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """An agent's question to its listing's memory of the customer whom it is serving."""

    query: Annotated[str, Meta(min_length=1, max_length=limits.NOTE_CHARS)]
    limit: Annotated[int, Meta(ge=1, le=limits.RECALLED_NOTES)] = 5


class Note(Struct, frozen=True, kw_only=True):
    """One thing in long-term memory."""

    id: str
    kind: NoteKind
    text: str
    agent: Annotated[
        str | None, Meta(description="The listing that may recall it, or null for the planner.")
    ]
    task_id: str
    conversation: str | None
    created_at: datetime


class Conversation(Struct, frozen=True, kw_only=True):
    """One listing's part in a conversation."""

    name: str
    agent: str
    capabilities: Annotated[
        tuple[str, ...], Meta(description="Those for which the conversation keeps to this listing.")
    ]
    state_bytes: Annotated[
        int, Meta(description="The state itself is the agent's own, and is not shown.")
    ]
    used_at: datetime
