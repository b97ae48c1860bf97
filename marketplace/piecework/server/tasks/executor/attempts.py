"""One attempt: send the step to an agent, verify what comes back, and record it."""

from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from piecework.server.load.checker import Requester
from piecework.server.load.pacing import LARGE_BYTES, pace
from piecework.server.tasks import verifier
from piecework.server.tasks.executor import findings, settlement
from piecework.server.tasks.executor.briefing import brief
from piecework.server.tasks.executor.errands import Delivery, Errand, Mishap
from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.executor.findings import Finding
from piecework.server.tasks.executor.hiring import Hiring
from piecework.server.tasks.live import AttemptRow, LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework.server.tasks.stop import Stop
from piecework_adapters.foreign.calls import NO_FILES
from piecework_metering.rating import Usage, full_allowance
from piecework_routing.offers import Offer
from piecework_schemas import limits, messages, wire
from piecework_schemas.checks import Check
from piecework_schemas.mappings import MappingError
from piecework_schemas.messages import Assignment, Failure, Hire, Inquiry, Success
from piecework_schemas.names import new_id
from piecework_schemas.tasks import Attempt, Outcome, Task

_NOTHING_REPORTED = messages.Usage()


class AttemptRun:
    def __init__(
        self, task: LiveTask, step: StepState, offer: Offer, input: Fields, facilities: Facilities
    ) -> None:
        self.offer = offer
        self.started_at = facilities.clock.now()
        self.id = new_id("attempt", self.started_at)
        self.usage = Usage()
        #: What it really used, also where a cap pays for less. The router learns from this.
        self.uncapped_usage = Usage()
        self._task = task
        self._step = step
        self.input = {name: input[name] for name in offer.capability.all_inputs if name in input}
        self._shared = task.shared.among(self.input)
        self._encoded_input = wire.encode(self.input | dict.fromkeys(self._shared))
        task.data_bytes += len(self._encoded_input)
        self._facilities = facilities
        self._version = task.versions[offer.version_id]
        self._mapping = self._version.mapping(offer.capability.id)
        self._delivery: Delivery | None = None
        self._hiring: Hiring | None = None
        self._is_repeat = step.exposed

    async def perform(self, allowance: Usage, stop: Stop, *, patient: bool) -> Finding:
        """Try the step within `allowance`. One with effects is not cut off once it is sent."""
        step, seconds = self._step, allowance.elapsed_ms / 1000
        if reason := await self._facilities.locker.obstacle(self._task, self.offer.capability):
            return Finding(
                outcome="unavailable", detail=reason, nothing_done=True, is_unstorable=True
            )
        errand = Errand(stop, patient, step.instance_id, self._count_results)
        if self.offer.capability.effects:
            errand.stop_once_sent = self._task.stop.for_effects()
        elif (seconds_left := self._task.seconds_left()) is not None:
            seconds = max(0.001, min(seconds, seconds_left))
        errand.announce = self._announce if step.exposed else None
        errand.is_repeat = self._is_repeat
        finding = await self._send(step.shown.id, seconds, allowance, errand)
        if (output := finding.output) is not None:
            finding = await self._review(finding, output, errand.stop_once_sent or stop)
            finding.withheld = output if finding.output is None else None
        if finding.blame != "no" or finding.retryable or finding.outcome == "error":
            return await self._excuse(finding, errand)
        return finding

    @property
    def was_answered(self) -> bool:
        return self._delivery is not None and self._delivery.body is not None

    @property
    def is_repeatable(self) -> bool:
        """A foreign agent knows no `step_id`, and so would cause the step's effects again."""
        return not self.offer.capability.effects or self._version.manifest.knows_repeats

    async def undo(self) -> Finding:
        """Ask for the step's effects to be reversed. No cap or cancellation cuts this short."""
        allowance = full_allowance(self.offer.capability)
        # A rival may do the step again after an undo, so each turn has an undo of its own.
        undo_id = f"{self._step.shown.id}_undo_{self._step.turn + 1}"
        # The instance that may still be at the step knows to finish that first.
        instance_id = self._facilities.courier.if_alive(self._version, self._step.instance_id)
        errand = Errand(Stop(), patient=True, instance_id=instance_id)
        finding = await self._send(undo_id, allowance.elapsed_ms / 1000, allowance, errand)
        outcome: Outcome = "undone" if finding.outcome == "verified" else "undo_failed"
        return replace(finding, outcome=outcome, output=None)

    def record(self, finding: Finding, charged: int = 0) -> None:
        """Add the attempt to the task, to be committed with it."""
        offer, delivery, changes = self.offer, self._delivery, self._task.changes()
        diagnosis = finding.diagnosis or finding.detail
        origins = {name: shared.origin for name, shared in self._shared.items()}
        row = AttemptRow(
            task_id=self._task.id,
            id=self.id,
            step_id=self._step.shown.id,
            seller_id=offer.seller_id,
            version_id=offer.version_id,
            capability_id=offer.capability.id,
            outcome=finding.outcome,
            elapsed_ms=self.usage.elapsed_ms,
            tool_calls=self.usage.tool_calls,
            charged=int(charged),
            diagnosis=diagnosis and findings.printable(diagnosis, limits.DESCRIPTION_CHARS),
            started_at=self.started_at,
            input_origins=wire.encode(origins).decode() if origins else None,
        )
        answered = delivery.body if delivery else None
        output = answered if finding.output is None else wire.encode(finding.output)
        changes.attempts.append((row, self._encoded_input, output))
        self._task.data_bytes += len(output or b"")
        if delivery and delivery.acknowledge:
            changes.afterwards.append(delivery.acknowledge)
        seconds = self.usage.elapsed_ms / 1000
        attempt = Attempt(self.id, offer.listing, finding.outcome, seconds, finding.detail)
        self._task.add_attempt(self._step, attempt)

    async def _send(
        self, step_id: str, seconds: float, allowance: Usage, errand: Errand
    ) -> Finding:
        try:
            assignment = self._assignment(step_id, seconds, allowance)
        except MappingError as fault:
            return Finding(outcome="invalid_input", detail=str(fault), nothing_done=True)
        await brief(assignment, errand, self._task, self.offer, self.input, self._facilities)
        errand.hire, errand.hops = partial(self._hire, assignment, errand), self._task.order.hops
        errand.customer_id = self._task.order.account_id
        for shared in self._shared.values():
            if len(shared.encoded) > LARGE_BYTES:
                errand.large_values[id(shared.value)] = shared.encoded
        self._delivery = await self._facilities.courier.deliver(self._version, assignment, errand)
        if errand.large_values:
            await pace()
        finding = await self._examine(self._delivery, errand, seconds, allowance)
        reported = finding.reported or _NOTHING_REPORTED
        tool_calls = reported.tool_calls + (len(self._hiring.costs) if self._hiring else 0)
        self.uncapped_usage = Usage(self._delivery.elapsed_ms, tool_calls, reported.meters)
        self.usage = self.uncapped_usage.within(allowance)
        return finding

    async def _excuse(self, finding: Finding, errand: Errand) -> Finding:
        """An agent is not at fault where the marketplace could not store or read its files."""
        contents = self._facilities.locker.contents
        if errand.files is NO_FILES or not (reason := await contents.failure_of(self.id)):
            return finding
        return replace(
            finding, outcome="lost", detail=reason, blame="no", retryable=False, is_unstorable=True
        )

    def _count_results(self) -> int:
        return len(self._task.outputs)

    async def _announce(self, instance_id: str) -> None:
        """After a crash, this is how the next owner knows which instance has the step."""
        if self._step.instance_id != instance_id:
            self._step.instance_id = instance_id
            self._task.changes()
            await self._facilities.journal.save(self._task)

    async def _hire(self, assignment: Assignment, errand: Errand, key_id: str, hire: Hire) -> Task:
        if errand.timer:
            # The agent waits for the platform, so any stall delays it.
            errand.timer.stopwatch.is_one_exchange = False
        agency = self._facilities.agency
        self._hiring = self._hiring or Hiring(
            agency, self._task, self._step, self.offer, assignment
        )
        return await self._hiring.hire(key_id, hire)

    def _assignment(self, step_id: str, seconds: float, allowance: Usage) -> Assignment:
        is_undo, lineage = step_id != self._step.shown.id, self._task.order.lineage
        return Assignment(
            capability=self.offer.capability.id,
            input=self._mapping.to_agent(self.input),
            task_id=self._task.id,
            step_id=step_id,
            attempt_id=self.id,
            deadline=self.started_at,
            timeout_seconds=seconds,
            max_tool_calls=allowance.tool_calls,
            max_meters=allowance.meters,
            trace_id=self._task.order.trace_id,
            traceparent=lineage.traceparent(self.id) if lineage else None,
            replies=self._step.replies,
            undoes=self._step.shown.id if is_undo else None,
        )

    async def _examine(
        self, delivery: Delivery, errand: Errand, seconds: float, allowance: Usage
    ) -> Finding:
        answer = delivery.answer
        if isinstance(answer, Success):
            return await self._verify(answer)
        if isinstance(answer, Inquiry):
            return self._hear(answer)
        was_sent = not isinstance(answer, Mishap) or answer.sent
        stop = errand.stop_once_sent if was_sent and errand.stop_once_sent else errand.stop
        finding = self._explain(answer, stop, seconds, allowance)
        finding.retryable &= finding.nothing_done or self.is_repeatable
        return finding

    def _explain(
        self, answer: Failure | Mishap, stop: Stop, seconds: float, allowance: Usage
    ) -> Finding:
        """What comes of being granted less than its manifest asks for is not the agent's fault."""
        full = full_allowance(self.offer.capability)
        granted = self._step.used + replace(allowance, elapsed_ms=round(seconds * 1000))
        if isinstance(answer, Mishap):
            shortened = granted.elapsed_ms < full.elapsed_ms
            return findings.of_mishap(answer, stop.reason, shortened=shortened)
        finding = findings.of_failure(answer)
        withheld = full.less(granted)
        is_stinted = withheld.tool_calls or any(withheld.meters.values())
        return replace(finding, blame="no") if is_stinted else finding

    def _requester(self) -> Requester:
        return Requester(self._task.order.account_id, is_accepted=True)

    async def _verify(self, success: Success) -> Finding:
        dictionary, capability = self._facilities.dictionary, self.offer.capability
        try:
            output = await verifier.verify_async(
                success.data, capability, self._mapping, dictionary, self._requester()
            )
            if success.state is not UNSET:
                verifier.verify_state(success.state)
        except verifier.Rejected as fault:
            return findings.of_rejection(fault)
        return Finding(outcome="verified", output=output, success=success, reported=success.usage)

    async def _review(self, finding: Finding, output: Fields, stop: Stop) -> Finding:
        """What is left to check of a result that has passed the rules."""
        task, step = self._task, self._step
        locker, judge = self._facilities.locker, self._facilities.judge
        files = locker.named_in(output)
        if made := files and tuple(set(files) - set(locker.named_in(self.input))):
            try:
                await locker.require_made(step.shown.id, self.offer.seller_id, made)
            except verifier.Rejected as fault:
                return findings.of_rejection(fault)
        if checks := task.checks_of(step):
            finding = await self._apply_customers_checks(finding, output, checks)
        if finding.output is not None and judge.is_due(
            task, step, self.offer, output, step.used + self.usage
        ):
            task.move_step(step, "verifying")
            finding = await judge.review(task.id, self.offer, self.input, output, finding, stop)
            if finding.output is None:
                task.move_step(step, "executing")
        return finding

    def _hear(self, inquiry: Inquiry) -> Finding:
        if len(self._step.replies) >= limits.QUESTIONS_PER_STEP:
            attempts, me = self._step.shown.attempts, self.offer.listing
            asked = sum(each.agent == me and each.outcome == "input_required" for each in attempts)
            return Finding(
                outcome="error",
                detail=f"A step may ask {limits.QUESTIONS_PER_STEP} questions at most.",
                blame="yes" if asked == len(self._step.replies) else "no",
            )
        return Finding(outcome="input_required", inquiry=inquiry, reported=inquiry.usage)

    async def _apply_customers_checks(
        self, finding: Finding, output: Fields, checks: dict[str, Check]
    ) -> Finding:
        checker = self._facilities.dictionary.checker
        failures = await verifier.find_failed_checks(output, checks, checker, self._requester())
        settlement.observe_checks(self._task, self.offer, self._facilities, passed=not failures)
        if failures and self.offer.capability.accepts_checks:
            return Finding(
                outcome="check_failed", detail=f"The result fails a check: {failures[0]}"
            )
        finding.flags += [f"The result fails a check: {failure}" for failure in failures]
        return finding
