"""What one run of a handler tells the marketplace besides its output."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from msgspec import UNSET, Struct

from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, TooLarge
from piecework_schemas.messages import Assignment, Exchanged, Inquiry, Success, Usage


class Asking(BaseException):
    """Ends a run with a question. It is no `Exception`, so a handler does not catch it unawares."""


class Transcript(Struct):
    """A run that starts again from the top starts a new one."""

    assignment: Assignment
    #: Those that the handler counted. The marketplace counts the hires itself.
    tool_calls: int = 0
    hires: int = 0
    meters: dict[str, int] = {}
    notes: tuple[str, ...] = ()
    #: The handler's own copy of the conversation's state, once it has read or set it.
    state: Any = UNSET
    state_is_set: bool = False
    #: The places in the assignment's `replies` of those that have been handed out.
    heard: tuple[int, ...] = ()
    inquiry: Inquiry | None = None

    def read_state(self) -> Any:
        if self.state is UNSET:
            self.state = deepcopy(self.assignment.state)
        return self.state

    def remember(self, note: str) -> None:
        if not (isinstance(note, str) and 0 < len(note) <= limits.NOTE_CHARS):
            raise InvalidRequest(f"A note is a text of 1 to {limits.NOTE_CHARS:,} characters.")
        if len(self.notes) == limits.NOTES_PER_RESULT:
            raise TooLarge(f"A result may have {limits.NOTES_PER_RESULT} notes at most.")
        self.notes += (note,)

    def has_reply_to(self, question: str) -> bool:
        return _visible(question) in (_visible(each.question) for each in self.assignment.replies)

    def reply_to(
        self, question: str, fields: Sequence[str], continuation: str | None = None
    ) -> Exchanged:
        """The first reply to this question that the run has not had. Raises `Asking` for one."""
        inquiry = wire.convert({"question": question, "fields": fields}, Inquiry)
        for place, reply in enumerate(self.assignment.replies):
            if place not in self.heard and _visible(reply.question) == _visible(question):
                self.heard += (place,)
                return reply
        inquiry.usage, inquiry.continuation = self._usage(), continuation
        self.inquiry = inquiry
        raise Asking

    def success(self, data: dict[str, Any]) -> Success:
        state = self.state if self.state_is_set or self._state_changed() else UNSET
        return Success(data, self._usage(), state, self.notes)

    def _state_changed(self) -> bool:
        # As JSON, because in Python 1 equals True.
        before = self.assignment.state
        return self.state is not UNSET and wire.encode(self.state) != wire.encode(before)

    def _usage(self) -> Usage | None:
        return Usage(self.tool_calls, self.meters) if self.tool_calls or self.meters else None


def _visible(question: str) -> str:
    """The marketplace repeats a question with spaces in place of what cannot be printed."""
    return "".join(char if char.isprintable() else " " for char in question)
