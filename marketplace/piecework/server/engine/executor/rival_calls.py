"""A step's calls to rivals. They run beside its own attempt, and are attempts of the same step.

An answer is kept until the step ends. If its listing gets the step's turn, it is not asked again.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from piecework.rules.attempt_results import AttemptResult
from piecework.server.engine.executor.attempts import AttemptRun
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.tasks.cancel_scope import CancelScope
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework_metering.rating import full_allowance
from piecework_routing.offers import Offer
from piecework_schemas import limits

_UNPAID = "It was a cross-check, and another answer was delivered."


class Call:
    def __init__(
        self, attempt: AttemptRun, answer: asyncio.Future[AttemptResult], stop: CancelScope
    ) -> None:
        self.attempt = attempt
        self.answer = answer
        self.stop = stop

    async def ends_within(self, seconds: float, stop: CancelScope) -> bool:
        if not self.answer.done():
            with suppress(TimeoutError):
                async with stop.within(seconds):
                    await asyncio.shield(self.answer)
        return self.answer.done()

    async def result(self, stop: CancelScope) -> AttemptResult:
        """Wait for it as for the step's own attempt, which `stop` would cut off."""
        if not await self.ends_within(limits.TASK_SECONDS, stop):
            self.stop.request(stop.reason or "cancelled")
        return await self.answer


class RivalCalls:
    def __init__(self, task: LiveTask, step: StepState, input: Fields, deps: ExecutorDeps) -> None:
        self._task = task
        self._step = step
        self._input = input
        self._deps = deps
        #: Those that have not been recorded.
        self._calls: list[Call] = []

    def send(self, offer: Offer) -> Call:
        """A rival gets its whole allowance, so that the customer's cap cannot spoil its answer."""
        attempt = AttemptRun(self._task, self._step, offer, self._input, self._deps)
        attempt.has_own_ids = offer.listing == self._step.shown.agent or bool(self.find(offer))
        stop, allowance = CancelScope(), full_allowance(offer.capability)
        answer = asyncio.create_task(attempt.perform(allowance, stop, waits_for_instance=False))
        self._calls.append(Call(attempt, answer, stop))
        return self._calls[-1]

    def keep(self, attempt: AttemptRun, result: AttemptResult) -> None:
        """Keep the answer of the step's own attempt, while a rival's has its turn."""
        answer: asyncio.Future[AttemptResult] = asyncio.Future()
        answer.set_result(result)
        self._calls.append(Call(attempt, answer, CancelScope()))

    def find(self, offer: Offer) -> Call | None:
        return next(
            (c for c in self._calls if c.attempt.offer.version_id == offer.version_id), None
        )

    def take(self, offer: Offer) -> Call | None:
        """Hand a call over to the step, which then records it."""
        call = self.find(offer)
        if not call or (call.answer.done() and call.answer.result().nothing_done):
            return None
        self._calls.remove(call)
        call.attempt.stream.hold()
        return call

    def remove(self, call: Call) -> None:
        """The caller records it."""
        self._calls.remove(call)

    async def stop(self) -> None:
        """Cut off the calls that are still running, and record those that gave no answer."""
        for call in self._calls:
            call.stop.request("cancelled")
        for call in list(self._calls):
            if (result := await call.answer).outcome == "cancelled":
                self._calls.remove(call)
                call.attempt.store(result)

    def record(self, rejections: Collection[str] = (), reason: str = "") -> None:
        """Record the calls that have ended. `rejections` has the ids of the listings that lost."""
        for call in [call for call in self._calls if call.answer.done()]:
            self._calls.remove(call)
            result = call.answer.result()
            if result.output is not None and call.attempt.offer.listing_id in rejections:
                result = replace(result, outcome="rejected", detail=reason)
            elif result.output is not None:
                result = replace(result, outcome="unpaid", detail=_UNPAID)
            call.attempt.store(result)

    def drop(self) -> None:
        """The task is no longer this process's."""
        for call in self._calls:
            call.answer.cancel()
