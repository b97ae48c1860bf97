"""`Context`: what a handler knows about its attempt, and what it can do on the attempt's behalf."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from copy import deepcopy
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack

from msgspec import UNSET, Struct

from piecework.rules.streams import TOO_LONG, StreamedText
from piecework.sdk.agent.tracing import current_traceparent
from piecework.sdk.errors import AgentError
from piecework_schemas import limits, wire
from piecework_schemas.errors import Forbidden, InvalidRequest, TooLarge, choose_one_of, quoted
from piecework_schemas.files import File
from piecework_schemas.manifests import Capability
from piecework_schemas.memory import Note
from piecework_schemas.messages import (
    Assignment,
    Delta,
    Exchanged,
    Hire,
    Inquiry,
    Log,
    Progress,
    Success,
    Update,
    Usage,
)
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Task

if TYPE_CHECKING:  # This loads httpx, which declaring an agent does not need.
    from piecework.sdk.client.requests import TaskOptions

T = TypeVar("T")


class GrantApi(Protocol):
    """The API routes that an attempt's grant gives access to."""

    async def recall(self, grant: str, query: str, limit: int) -> list[Note]: ...

    async def file(self, grant: str, file_id: str) -> File: ...

    async def download(self, grant: str, file_id: str) -> bytes: ...

    async def upload(
        self, grant: str, content: bytes, name: str, media_type: str | None
    ) -> File: ...


class Context:
    """Given to a handler's parameter that is annotated with this class."""

    def __init__(
        self,
        assignment: Assignment,
        capability: Capability,
        hire: Callable[[Hire], Awaitable[Task]],
        grants: GrantApi,
        on_update: Callable[[Update], None],
    ) -> None:
        self.task_id = assignment.task_id
        #: The same on every attempt at a step. Use it as the idempotency key of any effect.
        self.step_id = assignment.step_id
        #: Shared by the customer's task and every task that is hired under it.
        self.trace_id = assignment.trace_id
        #: In an undo, the `step_id` whose effects to reverse.
        self.undoes = assignment.undoes
        #: The customer's name for the conversation, if the task is part of one.
        self.conversation = assignment.conversation
        #: The questions asked at this step so far, oldest first, each with its reply.
        self.replies = assignment.replies
        #: The output that `stream` writes, or None if the capability streams none.
        self.streams = capability.streams or None
        self._on_update = on_update
        self._capability = capability
        self._hire = hire
        self._grants = grants
        self._loop = asyncio.get_running_loop()
        self._run_state = RunState(assignment)
        self._use_attempt(assignment)

    def _use_attempt(self, assignment: Assignment) -> None:
        self.attempt_id = assignment.attempt_id
        #: By the marketplace's clock. `seconds_left` does not depend on the two clocks agreeing.
        self.deadline = assignment.deadline
        #: Tool calls beyond this allowance are not paid for.
        self.max_tool_calls = assignment.max_tool_calls
        self._max_meters = assignment.max_meters
        self._grant = assignment.grant
        self._traceparent = assignment.traceparent
        self._ends_at = time.monotonic() + assignment.timeout_seconds

    @property
    def seconds_left(self) -> float:
        """How long until the deadline, after which a result earns nothing."""
        return max(0.0, self._ends_at - time.monotonic())

    @property
    def now(self) -> datetime:
        """The time by the marketplace's clock, on which all of a listing's instances agree."""
        return self.deadline - timedelta(seconds=self._ends_at - time.monotonic())

    @property
    def tool_calls(self) -> int:
        """How much of `max_tool_calls` is used: those that were counted, and one for each hire."""
        return self._run_state.tool_calls + self._run_state.hires

    def count_tool_call(self, count: int = 1) -> None:
        """Add to the tool calls that this attempt reports. A hire counts itself."""
        self._run_state.tool_calls += _checked_count(count)

    def count_units(self, meter: str, units: int = 1) -> None:
        """Add to the units of one of the price's meters that this attempt reports."""
        if meter not in (meters := self._capability.price.meters):
            raise InvalidRequest(f"The price has no meter {quoted(meter)}.{choose_one_of(meters)}")
        counted = self._run_state.meters
        counted[meter] = counted.get(meter, 0) + _checked_count(units)

    def units_left(self, meter: str) -> int | None:
        """How many more units are paid for, or None where the price has no such meter."""
        if not (priced := self._capability.price.meters.get(meter)):
            return None
        allowed = self._max_meters.get(meter, priced.cap)
        return max(0, allowed - self._run_state.meters.get(meter, 0))

    def progress(self, message: str) -> None:
        """Tell the customer how the work is going. A line is dropped if they come too fast."""
        self._send(Progress(_encodable(str(message)[: limits.MESSAGE_CHARS])))

    def stream(self, text: str) -> None:
        """Show the customer the next piece of the output that the capability `streams`.

        The result's text must begin with the pieces. A result that leaves it out gets them, joined.
        """
        if not self.streams:
            raise Forbidden(f"{self._capability.id} streams no output. Name one with streams=.")
        if not isinstance(text, str):
            raise InvalidRequest(f"A piece is a text, not {type(text).__name__}.")
        text.encode()  # Half of a surrogate pair must fail here, and not in the sender.
        self._run_state.add_piece(text)
        for start in range(0, len(text), limits.DELTA_CHARS):
            piece = text[start : start + limits.DELTA_CHARS]
            self._send(Delta(piece, usage=self._run_state.usage()))

    def log(self, message: object) -> None:
        """Add a line to this attempt's log, which only the seller sees."""
        self._send(Log(_encodable(str(message)[-limits.LOG_CHARS :])))

    def _send(self, update: Update) -> None:
        if _running_loop() is self._loop:
            self._on_update(update)
        else:
            self._loop.call_soon_threadsafe(self._on_update, update)

    @property
    def state(self) -> Any:
        """This listing's JSON for the conversation, or None. A verified result stores changes."""
        return self._run_state.read_state()

    @state.setter
    def state(self, value: Any) -> None:
        self._run_state.state, self._run_state.state_is_set = value, True

    def ask(self, question: str, *, fields: Sequence[str] = ()) -> Exchanged:
        """The customer's reply, with its `message` and `input`.

        Until there is one this ends the attempt, and the handler runs again from the top.
        """
        return self._run_state.reply_to(question, fields)

    async def call(
        self, capability: str, input: Mapping[str, Any], **options: "Unpack[TaskOptions]"
    ) -> Task:
        """Hire an agent for one capability, as `run` does."""
        from piecework.sdk.client.requests import call_request

        return await self.run(call_request(capability, input, options))

    async def run(self, request: TaskRequest) -> Task:
        """Hire agents at this seller's expense, as one tool call.

        A failed task is returned, and a refusal raises a `PieceworkError`.
        """
        if self.tool_calls >= self.max_tool_calls:
            raise TooLarge(
                f"Each hire is a tool call, and this attempt may make {self.max_tool_calls}."
            )
        self._run_state.hires += 1
        traceparent = self._traceparent and current_traceparent()
        return await self._hire(Hire(self._run_state.hires, request, traceparent))

    async def invoke(
        self, target: object, input: Any, /, *, stream: bool = False, **options: Any
    ) -> Any:
        """Run a framework's agent within this attempt's allowance, and give its final output.

        With `stream`, its text is streamed, and the handler must return it as it is.
        `options` go to the framework's own call.
        """
        from piecework.sdk.frameworks.bindings import invoke

        return await invoke(self, target, input, options, stream=stream)

    def remember(self, note: str) -> None:
        """Keep a note for this customer's later tasks, if the result is verified."""
        self._require_memory()
        self._run_state.remember(note)

    async def recall(self, query: str, *, limit: int = 5) -> list[Note]:
        """This listing's notes on this customer that are most like the query, nearest first."""
        self._require_memory()
        return await self._grants.recall(self._required_grant(), query, limit)

    async def file(self, file_id: str) -> File:
        """The name, media type, size and digest of a file that this step was given."""
        return await self._grants.file(self._required_grant(), file_id)

    async def download(self, file_id: str) -> bytes:
        """The content of a file that this step was given."""
        return await self._grants.download(self._required_grant(), file_id)

    async def upload(
        self, content: bytes, name: str = "file", *, media_type: str | None = None
    ) -> File:
        """Store a file. Give its `id` as an output, and the customer gets it with the result.

        The media type is guessed from the name unless it is given.
        """
        return await self._grants.upload(self._required_grant(), content, name, media_type)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """What `await` does, for a plain `def`: `context.wait(context.call(...))`."""
        if _running_loop() is self._loop:
            work.close()
            raise InvalidRequest("wait is for a plain def. In an async def, use await.")
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _require_memory(self) -> None:
        if not self._capability.memory:
            raise Forbidden(f"{self._capability.id} has no memory. Declare it with memory=True.")

    def _required_grant(self) -> str:
        if self._grant is None:
            raise Forbidden(
                "This step was given no file, and its capability has no file among its outputs."
            )
        return self._grant


class InputRequired(BaseException):
    """Ends a run with a question. As a `BaseException`, handlers do not catch it by mistake."""


class RunState(Struct):
    """What one run of a handler reports besides its output. A restarted run gets a new one."""

    assignment: Assignment
    #: The tool calls that the handler counted. The marketplace counts the hires itself.
    tool_calls: int = 0
    hires: int = 0
    meters: dict[str, int] = {}
    notes: tuple[str, ...] = ()
    #: The handler's own copy of the conversation's state, once it has read or set it.
    state: Any = UNSET
    state_is_set: bool = False
    #: The indexes of the assignment's `replies` that this run has read.
    read_replies: tuple[int, ...] = ()
    inquiry: Inquiry | None = None
    streamed: StreamedText | None = None

    def add_piece(self, text: str) -> None:
        self.streamed = self.streamed or StreamedText()
        if self.streamed.length + len(text) > limits.STREAM_CHARS:
            raise AgentError("stream_too_long", TOO_LONG)
        self.streamed.append(text)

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
        return _printable(question) in (
            _printable(each.question) for each in self.assignment.replies
        )

    def reply_to(
        self, question: str, fields: Sequence[str], continuation: str | None = None
    ) -> Exchanged:
        """The first unread reply to this question. Raises `InputRequired` for one."""
        inquiry = wire.convert({"question": question, "fields": fields}, Inquiry)
        for index, reply in enumerate(self.assignment.replies):
            if index not in self.read_replies and _printable(reply.question) == _printable(
                question
            ):
                self.read_replies += (index,)
                return reply
        inquiry.usage, inquiry.continuation = self.usage(), continuation
        self.inquiry = inquiry
        raise InputRequired

    def success(self, data: dict[str, Any]) -> Success:
        state = self.state if self.state_is_set or self._state_changed() else UNSET
        return Success(data, self.usage(), state, self.notes)

    def _state_changed(self) -> bool:
        # Compared as JSON, because in Python 1 equals True.
        before = self.assignment.state
        return self.state is not UNSET and wire.encode(self.state) != wire.encode(before)

    def usage(self) -> Usage | None:
        is_used = self.tool_calls or self.meters
        return Usage(self.tool_calls, dict(self.meters)) if is_used else None


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _printable(question: str) -> str:
    """The marketplace repeats a question with spaces in place of what cannot be printed."""
    return "".join(char if char.isprintable() else " " for char in question)


def _checked_count(count: int) -> int:
    if type(count) is not int or count < 0:
        raise InvalidRequest(f"A count is a whole number from 0 up, not {count!r}.")
    return count


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
