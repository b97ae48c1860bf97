"""A reader's place in a task's events, which is also the id of the last event that it was given.

It counts the stored events, and for each step that is streaming, the characters and progress lines.
Any process can therefore resume from an id, even after the attempt has ended.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.engine.streams.channels import Channel
from piecework.server.tasks.state import OPEN, StepState, Streamed, TaskState
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.tasks import Event, Step

#: The end of an attempt's id is random. It tells two attempts apart that a crash gave one number.
_MARK_CHARS = 6
#: In place of that, for a place in the stored result.
_RESULT_MARK = "result"
_PLACE = r"-(\d{1,4})\.(\d{1,4})\.(\w{6})\.(\d{1,9})\.(\d{1,9})"
_ID = re.compile(rf"(\d{{1,9}})(?:{_PLACE}){{0,{limits.TASK_STEPS}}}", re.ASCII)


class _Place(Struct):
    """How much the reader has had of one step's latest attempt."""

    number: int
    mark: str
    chars: int = 0
    lines: int = 0


class Cursor:
    def __init__(self, last_event_id: str | None = None) -> None:
        if not (match := _ID.fullmatch(last_event_id or "0")):
            raise InvalidRequest("Last-Event-ID must be a whole number, or the id of an event.")
        #: How many of the stored events have been given.
        self.stored = int(match[1])
        self._places = {
            int(step): _Place(int(number), mark, int(chars), int(lines))
            for step, number, mark, chars, lines in re.findall(_PLACE, match[0])
        }
        self._closed_steps: set[str | None] = set()
        self._ended_attempts: set[str] = set()

    def learn(self, state: TaskState) -> None:
        """Note which steps and attempts have ended, so that late pieces of theirs are ignored."""
        self._closed_steps = {event.step for event in state.events[: self.stored] if closes(event)}
        self._ended_attempts = {
            each.id[-_MARK_CHARS:] for step in state.steps for each in step.shown.attempts
        }

    def advance(self, event: Event, step: int | None) -> Event:
        """Give the next stored event."""
        self.stored += 1
        if step is not None and closes(event):
            self._closed_steps.add(event.step)
            self._places.pop(step, None)
        return replace(event, id=self._id()) if self._places else event

    def read(self, channel: Channel, now: datetime) -> Iterator[Event]:
        """What is new in a channel, with its progress lines in their places within the text."""
        origin = channel.origin
        place, mark = self._places.get(origin.step), origin.attempt_id[-_MARK_CHARS:]
        if origin.step_name in self._closed_steps or (place and place.number > origin.number):
            return
        if not place or place.mark != mark:
            yield from self._reset(origin.step, origin.step_name, now)
            place = self._places[origin.step] = _Place(origin.number, mark)
        if place.lines < channel.line_count:
            for line in channel.lines_after(place.lines):
                yield from self._deltas(channel, place, line.offset, now)
                place.lines = line.number
                yield self._event("progress", now, origin.step_name, origin.agent, line.message)
        yield from self._deltas(channel, place, channel.text.length, now)

    def drop_failed(self, index: int, step: StepState, event: Event) -> Iterator[Event]:
        """Before an attempt's or a step's end: take back text that will not be the result's."""
        place, streamed = self._places.get(index), step.streamed
        has_ended = place and (closes(event) or place.mark in self._ended_attempts)
        is_kept = (
            place and streamed and (place.mark == _RESULT_MARK or streamed.continues(place.mark))
        )
        if has_ended and not is_kept:
            yield from self._reset(index, step.shown.name, event.at)

    def given_of(self, index: int, streamed: Streamed) -> int:
        """How many characters of a verified result's text the reader has had."""
        if not (place := self._places.get(index)) or not place.chars:
            return 0
        start = 0 if place.mark == _RESULT_MARK else streamed.start or 0
        return max(0, place.chars - start)

    def complete(
        self, index: int, shown: Step, streamed: Streamed, text: str, now: datetime
    ) -> Iterator[Event]:
        """The rest of that text."""
        given = self.given_of(index, streamed)
        place = self._places[index] = _Place(len(shown.attempts), _RESULT_MARK)
        for start in range(given, len(text), limits.DELTA_CHARS):
            piece = text[start : start + limits.DELTA_CHARS]
            place.chars = start + len(piece)
            yield self._event("delta", now, shown.name, shown.agent, None, streamed.field, piece)

    def _deltas(self, channel: Channel, place: _Place, end: int, now: datetime) -> Iterator[Event]:
        origin = channel.origin
        if place.mark not in self._ended_attempts:
            while place.chars < end and (text := channel.read(place.chars, end)):
                place.chars += len(text)
                name, agent = origin.step_name, origin.agent
                yield self._event("delta", now, name, agent, None, origin.field, text)

    def _reset(self, index: int, name: str, now: datetime) -> Iterator[Event]:
        if (place := self._places.get(index)) and place.chars:
            place.chars = 0
            yield self._event("reset", now, name)

    def _event(
        self, kind: Literal["progress", "delta", "reset"], now: datetime, *details: Any
    ) -> Event:
        return Event(self._id(), kind, now, "executing", *details)

    def _id(self) -> str:
        return str(self.stored) + "".join(
            [
                f"-{step}.{at.number}.{at.mark}.{at.chars}.{at.lines}"
                for step, at in self._places.items()
            ]
        )


def closes(event: Event) -> bool:
    return event.type == "step" and event.status not in OPEN
