"""Runs an agent in this process, with the marketplace's own mapping, verification and rating."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from msgspec import UNSET, Struct
from msgspec import field as struct_field

from piecework.cli.local_run.stores import LocalDictionary, LocalStores
from piecework.rules import attempt_results, verdicts, verifier
from piecework.rules.attempt_results import code_of
from piecework.rules.dictionary import in_own_names, mapping_of
from piecework.rules.examples import checked_example
from piecework.rules.streams import Updates
from piecework.sdk.agent.agent import Agent
from piecework.sdk.agent.context import Context
from piecework.sdk.agent.handlers import Handler
from piecework_metering.rating import Usage, ceiling, full_allowance, rate
from piecework_schemas import limits, wire
from piecework_schemas.errors import (
    Forbidden,
    InvalidInput,
    InvalidManifest,
    NoPlan,
    PriceAboveCap,
    choose_one_of,
    quoted,
)
from piecework_schemas.manifests import Capability, Checker, Example
from piecework_schemas.mappings import MappingError
from piecework_schemas.messages import (
    Assignment,
    Exchanged,
    Failure,
    Hire,
    Inquiry,
    Log,
    Result,
    Success,
    Update,
)
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.prices import FREE, Charge
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Outcome, Problem, Task, TaskCharge

_TIMED_OUT = Failure("timeout", "The agent did not answer by its deadline.")


class RunResult(Struct, kw_only=True):
    """The result of a step, and what a customer would have paid for it."""

    capability: str
    task_id: str
    outcome: Outcome = "error"
    #: Why it earns nothing, or the question that has no reply.
    detail: str | None = None
    output: dict[str, Any] = {}
    usage: Usage = Usage()
    charge: Charge = struct_field(default_factory=lambda: FREE)
    #: What the seller would have paid the agents that it hired, verified or not.
    hires: Money = struct_field(default_factory=Money)


@dataclass(frozen=True)
class _Offer:
    agent: str
    handler: Handler
    capability: Capability


@dataclass
class _Step:
    offer: _Offer
    input: dict[str, Any]
    conversation: str | None
    trace_id: str
    depth: int
    id: str
    result: RunResult
    replies: tuple[Exchanged, ...] = ()
    #: The continuation token of the agent's last question.
    continuation: str | None = None
    #: By number, so that a handler that runs again does not pay again.
    hired: dict[int, Task] = field(default_factory=dict)
    #: Whether it is a checker's, whose result is not checked in turn.
    is_verdict: bool = False


class LocalRunner:
    """One customer's calls to some agents. If two offer a capability, the first gets the work."""

    def __init__(
        self,
        *agents: Agent,
        dictionary: LocalDictionary | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        show: Callable[[Update], None] = lambda _: None,
    ) -> None:
        """`show` is given the progress, pieces and log lines of the agent that is called."""
        self._show = show
        self.dictionary = dictionary or LocalDictionary()
        self.stores = LocalStores()
        self._clock = clock
        self._states: dict[tuple[str, str | None], object] = {}
        self._offers = {
            each.id: _Offer(agent.name, agent._handlers[each.id], self._checked(each))
            for agent in reversed(agents)
            for each in self.dictionary.resolved(agent.manifest()).capabilities
        }

    def capability(self, id: str) -> Capability:
        """The capability, with canonical field names."""
        if id not in self._offers:
            raise NoPlan(
                f"No agent here offers {quoted(id)}.{choose_one_of(self._offers)} "
                "To add an agent, use --with FILE.py."
            )
        return self._offers[id].capability

    def fields(self, id: str) -> LocalDictionary:
        return self.dictionary.for_capability(self.capability(id))

    def schemas(self, id: str) -> dict[str, object]:
        fields = self._offers[id].capability.fields if id in self._offers else ()
        return {each.name: each.schema for each in fields or ()}

    async def call(
        self,
        capability: str,
        input: Mapping[str, Any],
        *,
        conversation: str | None = None,
        replies: Sequence[Reply] = (),
    ) -> RunResult:
        """One try, with no retry. Each question that the agent asks takes the next reply."""
        step = self._step(capability, input, conversation, None)
        for reply in (*replies[: limits.QUESTIONS_PER_STEP], None):
            await self._attempt(step)
            if step.result.outcome != "input_required" or reply is None:
                break
            given = self.fields(capability).check_input(reply.input, "reply")
            step.replies += (
                Exchanged(step.result.detail or "", reply.message, given, step.continuation),
            )
            step.input |= given
        return step.result

    def _checked(self, capability: Capability) -> Capability:
        try:
            capability = in_own_names(capability, self.dictionary)
            mapping_of(capability, self.dictionary)
        except ValueError as fault:
            raise InvalidManifest(f"{capability.id}: {fault}") from None
        return capability

    def _step(
        self, id: str, input: Mapping[str, Any], conversation: str | None, hirer: _Step | None
    ) -> _Step:
        given = checked_example(Example(dict(input)), self.capability(id), self.dictionary).input
        if absent := self.fields(id).files_in(given) - self.stores.files.keys():
            raise InvalidInput(f"input: there is no file {quoted(min(absent))}. Write @PATH.")
        now = self._clock()
        trace_id, depth = (hirer.trace_id, hirer.depth + 1) if hirer else (new_id("trace", now), 0)
        result = RunResult(capability=id, task_id=new_id("task", now))
        step_id = new_id("step", now)
        return _Step(self._offers[id], given, conversation, trace_id, depth, step_id, result)

    async def _attempt(self, step: _Step) -> None:
        capability, result = step.offer.capability, step.result
        allowance = full_allowance(capability).less(result.usage)
        assignment = self._assignment(step, allowance)
        updates = Updates(capability.streams or None, time.monotonic, is_paced=True)
        hire, report = partial(self._hire, step), partial(self._report, step, updates)
        context = Context(assignment, capability, hire, self.stores, report)
        began = time.monotonic()
        answer = await _answer(step.offer.handler, assignment, context)
        elapsed_ms = round((time.monotonic() - began) * 1000)
        usage = Usage(elapsed_ms, context.tool_calls, context._run_state.meters)
        result.usage += usage.within(allowance)
        result.outcome, result.detail = self._judge(step, answer, updates)
        if result.outcome == "verified" and capability.checker and not step.is_verdict:
            await self._apply_checker(step, capability.checker)
        if result.outcome == "verified" and isinstance(answer, Success):
            self._settle(step, answer)

    async def _apply_checker(self, step: _Step, checker: Checker) -> None:
        """A checker that no agent here offers is left out. Its fee is counted with the hires."""
        if checker.capability not in self._offers:
            return
        offered = self.capability(checker.capability)
        own = step.offer.capability
        result = step.result
        checker = verdicts.in_own_names(checker, self.dictionary)
        fields = step.input | result.output
        if reason := verdicts.why_unfit(offered, checker, fields, verdicts.max_fee(own, 1)):
            raise InvalidManifest(f"{own.id}: its checker {reason}.")
        check = self._step(offered.id, verdicts.input_for(offered, checker, fields), None, step)
        check.is_verdict = True
        await self._attempt(check)
        result.hires = Money(result.hires + check.result.charge.total)
        if check.result.outcome != "verified":
            detail = f"The checker gave no verdict: {check.result.detail}"
            result.outcome, result.detail, result.output = "unchecked", detail, {}
            return
        try:
            verdicts.require_passed(check.result.output, check.offer.agent)
        except verifier.Rejected as fault:
            result.outcome, result.detail, result.output = "check_failed", fault.diagnosis, {}

    def _report(self, step: _Step, updates: Updates, update: Update) -> None:
        shown = update if isinstance(update, Log) else updates.accept(update)
        if shown and not step.depth:
            self._show(shown)

    def _assignment(self, step: _Step, allowance: Usage) -> Assignment:
        capability, dictionary = step.offer.capability, self.fields(step.offer.capability.id)
        try:
            input = mapping_of(capability, dictionary).to_agent(step.input)
        except MappingError as fault:
            raise InvalidInput(str(fault)) from None
        has_files = dictionary.files_in(step.input) or dictionary.holds_files(
            capability.all_outputs
        )
        return Assignment(
            capability=capability.id,
            input=wire.to_plain(input),
            task_id=step.result.task_id,
            step_id=step.id,
            attempt_id=new_id("attempt", self._clock()),
            deadline=self._clock() + timedelta(milliseconds=allowance.elapsed_ms),
            timeout_seconds=allowance.elapsed_ms / 1000,
            max_tool_calls=allowance.tool_calls,
            max_meters=allowance.meters,
            trace_id=step.trace_id,
            replies=step.replies,
            conversation=step.conversation,
            state=self._states.get((step.offer.agent, step.conversation)),
            grant=step.offer.agent if has_files or capability.memory else None,
        )

    def _judge(self, step: _Step, answer: Result, updates: Updates) -> tuple[Outcome, str | None]:
        if answer is _TIMED_OUT:
            return "timeout", _TIMED_OUT.message
        if isinstance(answer, Failure):
            finding = attempt_results.of_failure(answer)
            return finding.outcome, finding.detail
        if isinstance(answer, Inquiry):
            if len(step.replies) == limits.QUESTIONS_PER_STEP:
                return "error", f"A step may ask {limits.QUESTIONS_PER_STEP} questions at most."
            step.continuation = answer.continuation
            return "input_required", answer.question
        try:
            step.result.output = self._verified(step.offer.capability, answer, updates)
        except verifier.Rejected as fault:
            return "rejected", fault.diagnosis
        return "verified", None

    def _verified(
        self, capability: Capability, success: Success, updates: Updates
    ) -> dict[str, Any]:
        mapping = mapping_of(capability, self.dictionary)
        output = verifier.verify(success.data, capability, mapping, self.dictionary)
        if updates.field:
            updates.place_in(output[updates.field])
        if success.state is not UNSET:
            verifier.verify_state(success.state)
        if self.fields(capability.id).files_in(output) - self.stores.files.keys():
            raise verifier.Rejected("The result names a file that the agent did not upload.")
        return output

    def _settle(self, step: _Step, success: Success) -> None:
        step.result.charge = rate(step.offer.capability.price, step.result.usage)
        if step.conversation and success.state is not UNSET:
            self._states[step.offer.agent, step.conversation] = success.state
        for note in success.remember:
            self.stores.keep_note(step.offer.agent, note, step.result.task_id, step.conversation)

    async def _hire(self, hirer: _Step, hire: Hire) -> Task:
        if hire.number not in hirer.hired:
            step = self._hired_step(hirer, hire)
            await self._attempt(step)
            hirer.result.hires = Money(hirer.result.hires + step.result.charge.total)
            hirer.hired[hire.number] = _as_task(step, self._clock())
        return hirer.hired[hire.number]

    def _hired_step(self, hirer: _Step, hire: Hire) -> _Step:
        request, own = hire.request, hirer.offer.capability
        if not request.capability:
            raise NoPlan("A local run can hire for one capability, but plans no workflow.")
        if hirer.depth == limits.HIRING_DEPTH:
            raise Forbidden(f"Hires nest {limits.HIRING_DEPTH} deep at most.")
        budget = ceiling(own) if own.hire_budget is None else own.hire_budget
        if hirer.result.hires + self.capability(request.capability).price.base > budget:
            raise PriceAboveCap(f"This hire would go past the hire_budget of {budget}.")
        return self._step(request.capability, request.input, request.conversation, hirer)


async def _answer(handler: Handler, assignment: Assignment, context: Context) -> Result:
    try:
        async with asyncio.timeout(assignment.timeout_seconds):
            body, _ = await handler.answer(assignment.input, context, limits.RESULT_BYTES)
    except TimeoutError:
        return _TIMED_OUT
    # A handler that blocks the event loop cannot be stopped, but it is late all the same.
    return wire.load(body, Result) if context.seconds_left else _TIMED_OUT  # type: ignore[arg-type]


def _as_task(step: _Step, now: datetime) -> Task:
    result = step.result
    is_paid, code = result.outcome == "verified", code_of(result.outcome)
    return Task(
        id=result.task_id,
        status="completed" if is_paid else "failed",
        output=result.output,
        error=None if is_paid else Problem(code, result.detail or ""),
        charge=TaskCharge(result.charge.total),
        ceiling=ceiling(step.offer.capability),
        steps=[],
        trace_id=step.trace_id,
        created_at=now,
        finished_at=now,
    )
