"""Pending hires: an agent's orders to other agents, resent until the marketplace answers them."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from piecework.sdk.agent.outbox import PendingAttempt, Send, StepKey
from piecework.sdk.client.transport import encode_body
from piecework.sdk.errors import Unreachable
from piecework_schemas import limits
from piecework_schemas.errors import TooLarge, error_class
from piecework_schemas.messages import Hire, Hired
from piecework_schemas.tasks import Problem, Task

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 5.0
_EMPTY_ANSWER = Problem("internal_error", "The marketplace answered a hire with no task.")


@dataclass(slots=True, eq=False)
class _Waiter:
    number: int
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)
    answer: Hired | None = None


class PendingHires:
    """The unanswered hires of one instance. A hire belongs to its step, and outlives an attempt."""

    def __init__(self, send: Send) -> None:
        self.max_bytes = limits.TASK_BYTES
        self._send = send
        self._waiters: dict[StepKey, set[_Waiter]] = {}

    async def order(
        self, step: StepKey, attempts: Mapping[str, PendingAttempt], hire: Hire
    ) -> Task:
        """Send a hire and await its task. `attempts` is a live view of the step's, oldest first."""
        body = self._encoded(hire)
        wait = _Waiter(hire.number)
        self._waiters.setdefault(step, set()).add(wait)
        try:
            answer = await self._resend_until_answered(body, attempts, wait)
        finally:
            self._waiters[step].remove(wait)
            if not self._waiters[step]:
                del self._waiters[step]
        if answer.task is None:
            problem = answer.error or _EMPTY_ANSWER
            raise error_class(problem.code)(problem.detail)
        return answer.task

    def receive(self, step: StepKey, answer: Hired) -> None:
        for wait in self._waiters.get(step, ()):
            if wait.number == answer.number:
                wait.answer = answer
                wait.wakeup.set()

    def wake(self, step: StepKey) -> None:
        """Wake a step's hires, because an attempt has been added or removed."""
        for wait in self._waiters.get(step, ()):
            wait.wakeup.set()

    async def _resend_until_answered(
        self, body: bytes, attempts: Mapping[str, PendingAttempt], wait: _Waiter
    ) -> Hired:
        pause_seconds = _FIRST_PAUSE_SECONDS
        while wait.answer is None:
            if not attempts:
                raise Unreachable("The attempt ended before its hire was answered.")
            wait.wakeup.clear()
            await self._send(f"{list(attempts.values())[-1].reply_subject}.hire", body)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_seconds):
                    await wait.wakeup.wait()
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
        return wait.answer

    def _encoded(self, hire: Hire) -> bytes:
        body = encode_body(hire)
        if len(body) > self.max_bytes:
            raise TooLarge(
                f"The hire is {len(body):,} bytes as JSON, and the limit is {self.max_bytes:,}."
            )
        return body
