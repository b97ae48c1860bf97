"""One run of a framework's agent: it is metered, and stopped at the attempt's allowance.

The bindings' hooks are process-wide, so that they also see an agent that a tool starts. They find
their run in `current_run`, and do nothing outside one.
"""

import asyncio
import threading
from collections.abc import Coroutine, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from piecework.sdk.agent import tokens
from piecework.sdk.agent.concurrency import race
from piecework.sdk.agent.context import Context
from piecework.sdk.errors import AgentError

current_run: ContextVar["Run | None"] = ContextVar("current_run", default=None)
#: The keys of a message whose values a model does not read as text.
_NOT_READ = {
    *("id", "call_id", "tool_call_id", "role", "status", "type", "provider_data"),
    *("base64", "encrypted_content", "signature", "source"),
}


@dataclass(slots=True)
class _Request:
    """A request that a model has not finished answering."""

    sent_bytes: int
    received_bytes: int = 0
    #: Each is counted as one token until the model reports its usage.
    pieces: int = 0


class Run:
    """Any thread may report to it. Once the run must stop, every step that would spend raises."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._requests: dict[Hashable, _Request] = {}
        self._lock = threading.RLock()
        self._loop = asyncio.get_running_loop()
        self._stop: AgentError | None = None
        self._is_stopped = asyncio.Event()
        self._is_over = False

    async def complete(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Frameworks hand a tool's exception to the model, so a stop also cancels the work."""
        entered = current_run.set(self)
        task = asyncio.create_task(work)
        try:
            await race(task, self._is_stopped.wait())
        except Exception:
            if not self._stop:
                raise
        finally:
            self._is_over = True
            current_run.reset(entered)
        if self._stop:
            raise self._stop
        return task.result()

    def start_request(self, key: Hashable, prompt: object) -> None:
        """Raises if this prompt, with those still being answered, leaves no room for an answer."""
        with self._lock:
            self._require_running()
            self._requests[key] = _Request(_size(prompt))
            sent_bytes = sum(each.sent_bytes for each in self._requests.values())
            room = tokens.answer_room(self.context, sent_bytes)
            if room is not None and room < tokens.FEWEST_ANSWER_TOKENS:
                self._stop_at_allowance(tokens.TOKENS_SPENT)

    def receive(self, key: Hashable, piece: str) -> None:
        """Count a piece of a model's answer, and cut the answer off at the allowance."""
        with self._lock:
            self._require_running()
            if not (piece and (request := self._requests.get(key))):
                return
            request.received_bytes += _size(piece)
            uncounted = max(1, tokens.guessed_tokens(request.received_bytes) - request.pieces)
            room = tokens.answer_room(self.context, request.sent_bytes)
            if room is not None and room < uncounted:
                self._stop_at_allowance(tokens.TOKENS_SPENT)
            request.pieces += 1
            tokens.count(self.context, 0, 1, is_guess=True)

    def end_request(
        self, key: Hashable, input_tokens: int, output_tokens: int, answer: object
    ) -> None:
        """Count what the model reported, or an estimate if it reported nothing."""
        with self._lock:
            request = self._requests.pop(key, None) or _Request(0)
            if is_guess := not (input_tokens or output_tokens):
                input_tokens = tokens.guessed_tokens(request.sent_bytes)
                output_tokens = tokens.guessed_tokens(_size(answer))
            # Until now, each piece of the answer has stood for one token.
            tokens.count(self.context, 0, -request.pieces, is_guess=True)
            tokens.count(self.context, input_tokens, output_tokens, is_guess=is_guess)

    def drop_request(self, key: Hashable) -> None:
        with self._lock:
            self._requests.pop(key, None)

    def start_tool(self, name: str) -> None:
        """Count a tool call and show it, or raise if it is one too many."""
        with self._lock:
            self._require_running()
            if self.context.tool_calls >= (most := self.context.max_tool_calls):
                self._stop_at_allowance(f"The task's allowance of {most:,} tool calls is spent.")
            self.context.count_tool_call()
        self.context.progress(f"Calling {name}")

    def stop(self, error: AgentError) -> None:
        """End the run with this error, whatever the framework makes of it."""
        if not (self._stop or self._is_over):
            self._stop = error
            self._loop.call_soon_threadsafe(self._is_stopped.set)

    def _require_running(self) -> None:
        """A thread outlives a cancellation, and ends here."""
        if self._stop or self._is_over:
            raise AgentError("stopped", "The attempt has ended.")

    def _stop_at_allowance(self, message: str) -> NoReturn:
        self.context.log(f"{message} To allow more, raise max_tool_calls or the meter's cap.")
        self.stop(error := AgentError(tokens.ALLOWANCE_SPENT, message))
        raise error


def _size(value: object) -> int:
    """The bytes of the texts in a value. A picture's encoding says nothing about its tokens."""
    if isinstance(value, str):
        return 0 if value.startswith("data:") else len(value.encode(errors="replace"))
    if isinstance(value, Mapping):
        return sum(_size(each) for key, each in value.items() if key not in _NOT_READ)
    return sum(map(_size, value)) if isinstance(value, list | tuple) else 0
