"""The review of a result that has passed the rules, before it is delivered and paid for.

In order: its files, the customer's checks, stored cases, checkers, and the judge.
"""

from msgspec import Struct

from piecework.rules import attempt_results, verifier
from piecework.rules.attempt_results import AttemptResult
from piecework.server.admission.checker import Requester
from piecework.server.engine.executor import settlement
from piecework.server.engine.executor.answer_keys import Match
from piecework.server.engine.executor.attempt_stream import AttemptStream
from piecework.server.engine.executor.checkers import CheckerRun
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.tasks.cancel_scope import CancelScope
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework.server.tasks.verification import find_failed_checks
from piecework_metering.rating import Usage
from piecework_routing.offers import Offer
from piecework_schemas.checks import Check


class ResultReview(Struct, frozen=True):
    task: LiveTask
    step: StepState
    offer: Offer
    attempt_id: str
    input: Fields
    #: What this attempt has used.
    usage: Usage
    stream: AttemptStream
    cases: list[Match]
    checkers: CheckerRun | None
    deps: ExecutorDeps

    async def run(self, result: AttemptResult, output: Fields, stop: CancelScope) -> AttemptResult:
        task, step = self.task, self.step
        if made := self._new_files(output):
            try:
                await self.deps.file_access.require_made(step.shown.id, self.offer.seller_id, made)
            except verifier.Rejected as fault:
                return attempt_results.of_rejection(fault)
        if task.order.probe_for:
            return result
        if checks := task.checks_of(step):
            result = await self._apply_customers_checks(result, output, checks)
        if self.cases:
            result = await self.deps.answer_keys.review(
                self.cases, (task.id, self.attempt_id), task.order.account_id, self.offer, result
            )
        if result.output is not None and self.checkers:
            task.move_step(step, "verifying")
            result = await self.checkers.review(self.attempt_id, result, output, stop)
        if result.output is not None and self.deps.judge.is_set:
            result = await self._judge(result, output, stop)
        if result.output is None:
            task.move_step(step, "executing")
        return result

    def _new_files(self, output: Fields) -> tuple[str, ...]:
        file_access = self.deps.file_access
        fields = self.deps.dictionary.for_capability(self.offer.capability)
        files = file_access.named_in(output, fields)
        return files and tuple(set(files) - set(file_access.named_in(self.input, fields)))

    async def _apply_customers_checks(
        self, result: AttemptResult, output: Fields, checks: dict[str, Check]
    ) -> AttemptResult:
        requester = Requester(self.task.order.account_id, is_accepted=True)
        failures = await find_failed_checks(output, checks, self.deps.dictionary.checker, requester)
        settlement.observe_checks(self.task, self.offer, self.deps, passed=not failures)
        if failures and self.offer.capability.accepts_checks and not self.stream.is_shown:
            return AttemptResult(
                outcome="check_failed", detail=f"The result fails a check: {failures[0]}"
            )
        result.flags += [f"The result fails a check: {failure}" for failure in failures]
        return result

    async def _judge(
        self, result: AttemptResult, output: Fields, stop: CancelScope
    ) -> AttemptResult:
        """A sample of a stream that the customer has read is judged for the record alone."""
        task, step, offer, deps = self.task, self.step, self.offer, self.deps
        if is_due := deps.judge.is_due(task, step, offer, output, step.used + self.usage):
            task.move_step(step, "verifying")
            judged = await deps.judge.review(task.id, offer, self.input, output, result, stop)
        else:
            judged = await deps.judge.sample(task, offer, self.input, output, result)
        is_passed = judged.output is not None
        if judged.score is not None:
            settlement.note_finding(task, offer, self.attempt_id, "judge", deps, right=is_passed)
        return judged if is_due or is_passed or not self.stream.is_shown else result
