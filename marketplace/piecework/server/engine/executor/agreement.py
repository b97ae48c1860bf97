"""The option `agree`: a step is delivered only if a second account's answer is the same.

The second result is paid for as a step of its own, `NAME#2`, in the same commit as the first.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from piecework.rules.attempt_results import AttemptResult
from piecework.server.engine.agreed_prices import as_accepted, as_billed
from piecework.server.engine.executor import settlement
from piecework.server.engine.executor.attempts import AttemptRun
from piecework.server.engine.executor.cross_check import StepCheck
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.rival_calls import Call
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, PlannedStep, StepState
from piecework_routing.accuracy.comparing import same_answer
from piecework_routing.accuracy.digests import OutputDigest
from piecework_routing.offers import Offer

_NO_AGREEMENT = "No other seller gave the same answer, so it is withheld and free."


class Agreement(StepCheck):
    def __init__(
        self, task: LiveTask, step: StepState, own: Offer, input: Fields, deps: ExecutorDeps
    ) -> None:
        super().__init__(task, step, own, input, deps)
        self._second: Call | None = None
        if rival := next(self._later_candidates(own), None):
            self.calls.send(rival)

    async def refusal(self, attempt: AttemptRun, result: AttemptResult) -> AttemptResult | None:
        """Each candidate's answer is compared with those of the candidates after it."""
        if result.output is None:
            return None
        self.has_compared, self._second = True, None
        own = self._digest(attempt, result.output)
        for rival in self._later_candidates(attempt.offer):
            call = await self._answered(rival)
            output = call.answer.result().output
            if output is not None and same_answer(own, self._digest(call.attempt, output)):
                self._second = call
                return None
        refused = replace(result, outcome="unpaid", detail=_NO_AGREEMENT)
        attempt.record(refused)
        return refused

    def finish(self, delivered: AttemptRun | None) -> None:
        if delivered and self._second:
            self.calls.remove(self._second)
            self._step.shown.checked_by.insert(1, "agreement")
            self._pay_second(self._second.attempt, self._second.answer.result())
        self.calls.record()
        if self._attempts:
            ids = self._task.order.account_id, self._step.plan.capability
            self._deps.rivals.note_agreement(*ids, agreed=delivered is not None)
        if len(self._attempts) > 1:
            self._note_evidence()
        self._attempts, self._second = [], None

    def _later_candidates(self, own: Offer) -> Iterator[Offer]:
        step = self._step
        for id in step.plan.candidates[step.turn + 1 :]:
            offer = as_accepted(step, self._task.versions[id].offers[step.plan.capability])
            if offer.seller_id != own.seller_id and self._deps.rivals.can_answer(offer):
                yield offer

    async def _answered(self, rival: Offer) -> Call:
        """A rival that fails in passing is tried once more."""
        call = self.calls.find(rival) or self.calls.send(rival)
        if (result := await call.result(self._task.stop)).retryable and not self._task.stop.reason:
            self.calls.remove(call)
            call.attempt.store(result)
            await (call := self.calls.send(rival)).result(self._task.stop)
        return call

    def _digest(self, attempt: AttemptRun, output: Fields) -> OutputDigest:
        if attempt not in self._attempts:
            self._add(attempt, output)
        return self._case.answers[self._attempts.index(attempt)].values

    def _pay_second(self, attempt: AttemptRun, result: AttemptResult) -> None:
        task, first, offer, deps = self._task, self._step, attempt.offer, self._deps
        name, capability = f"{first.shown.name}#2", first.plan.capability
        plan = PlannedStep(name=name, capability=capability, sources={}, claims=first.plan.claims)
        plan.candidates = (offer.version_id,)
        step = task.add_step(plan)
        attempt.move_to(step)
        step.item, step.share, step.is_second = first.item, first.second_share, True
        step.shown.agent, step.shown.version = offer.listing, offer.version
        step.shown.checked_by = ["rules", "agreement"]
        task.move_step(step, "executing")
        task.outputs[step.shown.id] = result.output or {}
        settlement.count_tokens(step, attempt.uncapped_usage)
        paid = settlement.charge(task, step, offer, attempt.usage, deps)
        attempt.record(result, paid.total)
        task.move_step(step, "completed")
        settlement.observe(task, as_billed(step, offer), attempt.uncapped_usage, deps, paid=paid)

    def _note_evidence(self) -> None:
        """These answers were the customer's order, so they use up none of the platform's checks."""
        comparison = self._deps.rivals.policy.conclude(self._case, self._now())
        entries = [replace(entry, unpaid=0) for entry in comparison.entries]
        self._note(replace(comparison, entries=entries))
