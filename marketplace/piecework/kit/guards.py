"""Guards around a skill's call: the allowance, a circuit breaker, a time-out and verification."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from piecework.kit.models import SPARE_SECONDS
from piecework.kit.results import UNCONFIRMED, Result, SkillError, failure, result_of
from piecework.sdk.agent.concurrency import call_sync_or_async
from piecework.sdk.agent.context import Context
from piecework.sdk.errors import AgentError
from piecework_schemas import wire

CRASHED = "It failed. The seller's log has the cause."
_BLOCKED = (
    "The skill %s could not be stopped at its time-out (%s). An async def that blocks holds up "
    "every call of this process. Make it a plain def, which runs in a thread."
)

log = logging.getLogger("piecework.agent")

#: Takes a call's arguments, its result's data and the context, and says whether the change was
#: made.
Rule = Callable[[dict[str, Any], Any, Context], bool | Awaitable[bool]]


class Breaker:
    """A circuit breaker.

    It opens after `failures` in a row, then allows one trial call every `pause_seconds`.

    Each skill has its own. Give one to several skills that depend on the same service.
    """

    def __init__(
        self,
        *,
        failures: int = 5,
        pause_seconds: float = 30,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._most_failures = failures
        self._pause_seconds = pause_seconds
        self._clock = clock
        self._failures = 0
        self._paused_at = 0.0

    def _allows_call(self) -> bool:
        if self._failures < self._most_failures:
            return True
        if self._clock() - self._paused_at < self._pause_seconds:
            return False
        self._paused_at = self._clock()
        return True

    def _record(self, *, failed: bool) -> None:
        self._failures = self._failures + 1 if failed else 0
        self._paused_at = self._clock()


@dataclass(frozen=True)
class Guard:
    name: str
    work: Callable[[dict[str, Any], Context], Awaitable[object]]
    timeout_seconds: float
    breaker: Breaker
    verify: Rule | None = None

    async def perform(self, arguments: dict[str, Any], context: Context) -> Result:
        seconds = min(self.timeout_seconds, context.seconds_left - SPARE_SECONDS)
        if seconds <= 0 or context.tool_calls >= context.max_tool_calls:
            return failure("allowance_spent", "No more calls can be made. Use what you have.")
        if not self.breaker._allows_call():
            return failure("circuit_open", "It has failed too often, and is resting. Do without.")
        if timely := await self._timed(arguments, context, seconds):
            self.breaker._record(failed=timely.retryable or timely.code in ("failed", UNCONFIRMED))
            return timely
        # One customer's short deadline must not open the breaker for everyone else.
        if seconds == self.timeout_seconds:
            self.breaker._record(failed=True)
        return self._cut_short("timeout", f"It did not finish within {seconds:.3g} s.")

    async def _timed(
        self, arguments: dict[str, Any], context: Context, seconds: float
    ) -> Result | None:
        """Returns None if the time ran out."""
        ends_at = time.monotonic() + seconds
        try:
            async with asyncio.timeout(seconds):
                result = await self._caught(arguments, context)
        except TimeoutError:
            return None
        if time.monotonic() <= ends_at:
            return result
        log.warning(_BLOCKED, self.name, context.task_id)
        return None

    async def _caught(self, arguments: dict[str, Any], context: Context) -> Result:
        try:
            return await self._verified(arguments, context)
        except SkillError as error:
            return result_of(error)
        except AgentError:
            raise
        except TimeoutError:
            return self._cut_short("timeout", "What it waited for did not answer in time.")
        except (Exception, SystemExit):
            log.exception("The skill %s failed (%s)", self.name, context.task_id)
            return self._cut_short("failed", CRASHED)

    async def _verified(self, arguments: dict[str, Any], context: Context) -> Result:
        value = await self.work(arguments, context)
        result = value if isinstance(value, Result) else Result(data=value)
        result = replace(result, data=wire.to_plain(result.data), as_of=result.as_of or context.now)
        if result.ok and not await self._holds(arguments, result.data, context):
            return failure(UNCONFIRMED, "It reported a change that its check did not find.")
        return result

    async def _holds(self, arguments: dict[str, Any], data: object, context: Context) -> bool:
        try:
            return not self.verify or bool(
                await call_sync_or_async(self.verify, arguments, data, context)
            )
        except SkillError:  # From the skill itself, this would say that nothing has changed.
            return False

    def _cut_short(self, code: str, message: str) -> Result:
        if self.verify:
            return failure(UNCONFIRMED, f"{message} Its change may or may not have been made.")
        return failure(code, message)
