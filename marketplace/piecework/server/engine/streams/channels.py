"""A channel: what a customer can be shown of one attempt while it runs."""

from collections import deque

from msgspec import Struct

from piecework.rules.streams import StreamedText
from piecework_schemas import limits


class Origin(Struct, frozen=True, array_like=True):
    """The attempt that a channel belongs to."""

    task_id: str
    #: The step's index in the task, and its name.
    step: int
    step_name: str
    #: How many attempts the step had before this one.
    number: int
    attempt_id: str
    agent: str
    field: str | None


class ProgressLine(Struct, frozen=True, array_like=True):
    #: Counts from 1 within the attempt.
    number: int
    #: How much text had been streamed before it.
    offset: int
    message: str


class Channel:
    """Readers pull from it at their own pace, so a slow one needs no queue."""

    __slots__ = ("is_own", "is_shown", "lines", "origin", "text")

    def __init__(self, origin: Origin, text: StreamedText, *, is_own: bool) -> None:
        self.origin = origin
        self.text = text
        self.lines: deque[ProgressLine] = deque(maxlen=limits.PROGRESS_LINES)
        #: Whether the attempt runs in this process. Otherwise this is a copy.
        self.is_own = is_own
        #: Whether any of the text has gone to a reader, or to a reader's process.
        self.is_shown = False

    @property
    def line_count(self) -> int:
        return self.lines[-1].number if self.lines else 0

    def lines_after(self, number: int) -> list[ProgressLine]:
        return [line for line in self.lines if line.number > number]

    def read(self, offset: int, end: int) -> str:
        """The text from `offset`, up to `end` or as much as one event holds."""
        text = self.text.read(offset, min(end - offset, limits.DELTA_CHARS))
        self.is_shown |= bool(text)
        return text
