"""Agents that hire other agents. The hirer's seller pays, and the task joins the hirer's trace."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from piecework.server.accounts.authentication import Authenticator
from piecework.server.accounts.callers import Caller
from piecework.server.clock import Clock
from piecework.server.engine.orders import OrderLimits, Submission, digest_of
from piecework.server.engine.watcher import Watcher
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Parent, StepState
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, InvalidRequest, TooLarge, Unauthenticated
from piecework_schemas.messages import Assignment, Hire
from piecework_schemas.money import Money
from piecework_schemas.tasks import FINISHED, Task

#: After these outcomes the next attempt continues the same work, so it reuses the same hires.
_RESUMED_OUTCOMES = ("interrupted", "lost", "input_required")


@dataclass(frozen=True, kw_only=True)
class HireDeps:
    """What the executor needs in order to submit a hire to the intake."""

    submit: Callable[[Submission], Awaitable[Task]]
    watcher: Watcher
    authenticator: Authenticator
    clock: Clock


class Hiring:
    """One attempt's hires. Each counts as a tool call, and all share one budget."""

    def __init__(
        self,
        hire_deps: HireDeps,
        task: LiveTask,
        step: StepState,
        offer: Offer,
        assignment: Assignment,
    ) -> None:
        #: By the hire's number: what it cost, or its ceiling while it is still running.
        self.costs: dict[int, int] = {}
        self._hire_deps = hire_deps
        self._order = task.order
        self._assignment = assignment
        budget = offer.capability.hire_budget
        self._budget = offer.ceiling if budget is None else budget
        self._opening = asyncio.Lock()
        tries = sum(attempt.outcome not in _RESUMED_OUTCOMES for attempt in step.shown.attempts)
        self._key = f"hire:{assignment.step_id}:{tries}"

    async def hire(self, key_id: str, hire: Hire) -> Task:
        """Return the hired task once it finishes or asks a question."""
        if not (caller := await self._hire_deps.authenticator.caller_with(key_id)):
            raise Unauthenticated("This instance's API key has been revoked.")
        self._require_allowed(hire)
        async with self._opening:
            self.costs.setdefault(hire.number, 0)
            task = await self._hire_deps.submit(self._submission(caller, hire))
            self.costs[hire.number] = task.ceiling
        task = await self._hire_deps.watcher.wait(caller, task.id, self._seconds_left())
        if task.status in FINISHED:
            self.costs[hire.number] = task.charge.total
        return task

    def _require_allowed(self, hire: Hire) -> None:
        if hire.request.quote:
            raise InvalidRequest("An agent hires by a request of its own, not by a quote.")
        if self._depth() > limits.HIRING_DEPTH:
            raise Forbidden(f"Agents may hire agents {limits.HIRING_DEPTH} levels deep at most.")
        if hire.number > (most := self._assignment.max_tool_calls):
            raise TooLarge(f"Each hire is a tool call, and this attempt may make {most}.")

    def _submission(self, caller: Caller, hire: Hire) -> Submission:
        spent = sum(cost for number, cost in self.costs.items() if number != hire.number)
        # An account whose own agent hires pays for both tasks, so the hire counts under its labels.
        is_own = caller.account_id == self._order.account_id
        return Submission(
            caller,
            hire.request.labelled(self._order.metadata if is_own else {}),
            idempotency_key=f"{self._key}:{hire.number}:{digest_of(hire.request)}",
            parent=self._parent(),
            hops=self._order.hops,
            traceparent=hire.traceparent or self._assignment.traceparent,
            bounds=OrderLimits(Money(max(0, self._budget - spent)), self._seconds_left()),
        )

    def _parent(self) -> Parent:
        order = self._order
        end_customer_id = order.parent.end_customer_id if order.parent else order.account_id
        return Parent(order.trace_id, self._assignment.attempt_id, self._depth(), end_customer_id)

    def _depth(self) -> int:
        return self._order.parent.depth + 1 if self._order.parent else 1

    def _seconds_left(self) -> float:
        return max(0.001, (self._assignment.deadline - self._hire_deps.clock.now()).total_seconds())
