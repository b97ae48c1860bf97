"""One attempt: sends the step to an agent, verifies the answer, and records it."""

from datetime import datetime
from functools import partial
from secrets import token_hex

from msgspec import UNSET, Struct
from msgspec.structs import replace

from piecework.rules import attempt_results, verifier
from piecework.rules.attempt_results import AttemptResult
from piecework.server.admission.checker import Requester
from piecework.server.catalog.checkers import named_for
from piecework.server.engine.dispatch.delivery import Delivery, DeliveryError, DeliveryOptions
from piecework.server.engine.executor.attempt_stream import AttemptStream
from piecework.server.engine.executor.checkers import CheckerRun
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.hiring import Hiring
from piecework.server.engine.executor.inputs import add_context
from piecework.server.engine.executor.rejoining import SendingRecord
from piecework.server.engine.executor.result_review import ResultReview
from piecework.server.pacing import LARGE_BYTES, Stage, pace
from piecework.server.tasks.cancel_scope import CancelScope, StopReason
from piecework.server.tasks.grants import Grant
from piecework.server.tasks.live import AttemptRow, LiveTask
from piecework.server.tasks.posted_results import TOKEN_GRACE
from piecework.server.tasks.state import Fields, Sending, StepState
from piecework.server.tasks.verification import verify_async
from piecework.server.telemetry.context import TraceContext
from piecework_adapters.connectors.calls import NO_FILES
from piecework_metering.rating import NO_USAGE, Usage, full_allowance
from piecework_routing.offers import Offer
from piecework_schemas import limits, messages, wire
from piecework_schemas.mappings import MappingError
from piecework_schemas.messages import Assignment, Failure, Hire, Inquiry, Success
from piecework_schemas.names import new_id
from piecework_schemas.tasks import Attempt, Outcome, Task

_NOTHING_REPORTED = messages.Usage()
_SENDING = Stage()


class _Performed(Struct, frozen=True):
    """What the review of a result must know of its delivery."""

    #: The scope that replaced the step's own once the assignment was sent, if any.
    stop: CancelScope | None
    had_files: bool


class AttemptRun:
    def __init__(
        self,
        task: LiveTask,
        step: StepState,
        offer: Offer,
        input: Fields,
        deps: ExecutorDeps,
        continues: Sending | None = None,
    ) -> None:
        """`continues` is an attempt of the task's last owner, whose result is to be posted."""
        self.offer = offer
        self.started_at = continues.at if continues else deps.clock.now()
        self.id = continues.attempt_ids[-1] if continues else new_id("attempt", self.started_at)
        self.usage = NO_USAGE
        #: The real usage, even if a cap pays for less. The router learns from this.
        self.uncapped_usage = NO_USAGE
        self.stream = AttemptStream(task, step, offer, self.id, deps.streams)
        self._task = task
        self._step = step
        self.input = {name: input[name] for name in offer.capability.all_inputs if name in input}
        self._shared = task.shared.among(self.input)
        self._encoded_input = wire.encode(self.input | dict.fromkeys(self._shared))
        task.data_bytes += len(self._encoded_input)
        self._deps = deps
        self._version = task.versions[offer.version_id]
        self._mapping = self._version.mapping(offer.capability.id)
        self._delivery: Delivery | None = None
        #: Set only during the delivery. The options refer to this attempt, and a cycle would leave
        #: the whole task to the garbage collector.
        self._delivering: DeliveryOptions | None = None
        self._performed: _Performed | None = None
        self._hiring: Hiring | None = None
        self._is_repeat = step.exposed
        #: Set where a check asks an agent again. It would know the step's ids, and repeat itself.
        self.has_own_ids = False
        self._checkers: CheckerRun | None = None
        if not task.order.probe_for and (
            named := named_for(self._version, offer.capability.id, deps.catalog)
        ):
            self._checkers = CheckerRun(task, step, offer, input, named, deps)
            self.stream.hold()
        #: Set for the step's own attempts, which a restart must not lose.
        self.sending: SendingRecord | None = None
        self._cases = deps.answer_keys.matches(task, step, offer, self.input)

    async def perform(
        self, allowance: Usage, stop: CancelScope, *, waits_for_instance: bool
    ) -> AttemptResult:
        """Try the step within `allowance`. A step with effects is not cut off once it is sent.

        An output has passed the rules. It must still pass `review` before it is delivered.
        """
        step, seconds = self._step, allowance.elapsed_ms / 1000
        if reason := await self._deps.file_access.storage_problem(
            self._task, self.offer.capability
        ):
            return AttemptResult(
                outcome="unavailable", detail=reason, nothing_done=True, is_unstorable=True
            )
        if self._checkers and (reason := await self._checkers.obstacle()):
            return AttemptResult(outcome="unavailable", detail=reason, nothing_done=True)
        options = DeliveryOptions(stop, waits_for_instance, step.instance_id, self._count_results)
        if self.offer.capability.effects:
            options.stop_once_sent = self._task.stop.for_effects()
        elif (seconds_left := self._task.seconds_left()) is not None:
            seconds = max(0.001, min(seconds, seconds_left))
        if self.offer.capability.streams and (self._cases or self._may_be_cut_short(seconds)):
            self.stream.hold()
        options.announce = self._record_instance if step.exposed else None
        options.is_repeat, options.share = self._is_repeat, step.share
        if self.sending:
            self.sending.watch(options)
        result = await self._send(step.shown.id, seconds, allowance, options)
        self._performed = _Performed(options.stop_once_sent, options.files is not NO_FILES)
        return result

    async def review(self, result: AttemptResult, stop: CancelScope) -> AttemptResult:
        if not (performed := self._performed):
            return result
        if (output := result.output) is not None:
            result = await self._result_review().run(result, output, performed.stop or stop)
            result.withheld = output if result.output is None else None
        is_failure = result.blame != "no" or result.retryable or result.outcome == "error"
        if is_failure and performed.had_files:
            return await self._excuse_storage_failure(result)
        return result

    def _result_review(self) -> ResultReview:
        return ResultReview(
            self._task,
            self._step,
            self.offer,
            self.id,
            self.input,
            self.usage,
            self.stream,
            self._cases,
            self._checkers,
            self._deps,
        )

    def move_to(self, step: StepState) -> None:
        """Have it recorded under another step, by which it is paid."""
        self._step = step

    def _may_be_cut_short(self, seconds: float) -> bool:
        """An attempt that the customer's cap or deadline ends is free, so it must not be read."""
        full_ms = full_allowance(self.offer.capability).elapsed_ms
        return self._step.used.elapsed_ms + round(seconds * 1000) < full_ms

    @property
    def has_answer_key(self) -> bool:
        return bool(self._cases) and any(match.is_key for match in self._cases)

    @property
    def was_answered(self) -> bool:
        return self._delivery is not None and self._delivery.body is not None

    @property
    def is_repeatable(self) -> bool:
        """An imported agent does not deduplicate by `step_id`, so it would repeat the effects."""
        return not self.offer.capability.effects or self._version.manifest.knows_repeats

    async def undo(self) -> AttemptResult:
        """Ask the agent to reverse the step's effects. No cap or cancellation interrupts this."""
        allowance = full_allowance(self.offer.capability)
        # Another candidate may run the step after an undo, so each turn's undo has its own id.
        undo_id = f"{self._step.shown.id}_undo_{self._step.turn + 1}"
        # The instance that may still be running the step will finish it before it runs the undo.
        instance_id = self._deps.dispatcher.if_alive(self._version, self._step.instance_id)
        options = DeliveryOptions(CancelScope(), waits_for_instance=True, instance_id=instance_id)
        result = await self._send(undo_id, allowance.elapsed_ms / 1000, allowance, options)
        outcome: Outcome = "undone" if result.outcome == "verified" else "undo_failed"
        return replace(result, outcome=outcome, output=None)

    def record(self, result: AttemptResult, charged: int = 0) -> None:
        """Add the attempt to the task and its receipt, to be committed with them."""
        self._task.data_bytes += self._add_row(result, charged)
        if (
            self._checkers
            and result.output
            and self._task.outputs.get(self._step.shown.id) is result.output
        ):
            self._checkers.cover_fees()
        seconds = self.usage.elapsed_ms / 1000
        attempt = Attempt(self.id, self.offer.listing, result.outcome, seconds, result.detail)
        self._task.add_attempt(self._step, attempt)

    def store(self, result: AttemptResult) -> None:
        """Add a rival's attempt to the trace alone. It counts against none of the task's limits."""
        self._task.data_bytes -= len(self._encoded_input)
        self._add_row(result, 0)

    def _add_row(self, result: AttemptResult, charged: int) -> int:
        """Return the size of its answer."""
        offer, delivery, changes = self.offer, self._delivery, self._task.changes()
        diagnosis = result.diagnosis or result.detail
        origins = {name: shared.origin for name, shared in self._shared.items()}
        row = AttemptRow(
            task_id=self._task.id,
            id=self.id,
            step_id=self._step.shown.id,
            seller_id=offer.seller_id,
            version_id=offer.version_id,
            capability_id=offer.capability.id,
            outcome=result.outcome,
            elapsed_ms=self.usage.elapsed_ms,
            tool_calls=self.usage.tool_calls,
            charged=int(charged),
            diagnosis=diagnosis and attempt_results.printable(diagnosis, limits.DESCRIPTION_CHARS),
            started_at=self.started_at,
            input_origins=wire.encode(origins).decode() if origins else None,
            log=self.stream.log,
        )
        answered = delivery.body if delivery else None
        output = answered if result.output is None else wire.encode(result.output)
        changes.attempts.append((row, self._encoded_input, output))
        if delivery and delivery.acknowledge:
            changes.on_commit.append(delivery.acknowledge)
        return len(output or b"")

    async def _send(
        self, step_id: str, seconds: float, allowance: Usage, options: DeliveryOptions
    ) -> AttemptResult:
        try:
            assignment = self._assignment(step_id, seconds, allowance)
        except MappingError as fault:
            return AttemptResult(outcome="invalid_input", detail=str(fault), nothing_done=True)
        if self.has_own_ids:
            _give_new_ids(assignment, self._task.order.trace_context)
        await _SENDING
        await add_context(assignment, options, self._task, self.offer, self.input, self._deps)
        options.hire, options.hops = partial(self._hire, assignment), self._task.order.hops
        options.customer_id, options.order = self._task.order.account_id, self._task.order
        for shared in self._shared.values():
            if len(shared.encoded) > LARGE_BYTES:
                options.large_values[id(shared.value)] = shared.encoded
        options.on_update, options.issue_result_token = self.stream.receive, self._result_token
        self._delivering = options
        try:
            self._delivery = await self._deps.dispatcher.deliver(self._version, assignment, options)
        finally:
            self._delivering = None
            self.stream.close()
        elapsed_ms, hires = (
            self._delivery.elapsed_ms,
            len(self._hiring.costs) if self._hiring else 0,
        )
        if self.sending:
            elapsed_ms, hires = self.sending.elapsed_ms(self._delivery), self.sending.hires(hires)
        if options.large_values:
            await pace()
        result = await self._result_of(self._delivery, options, seconds, allowance)
        if result.outcome == "cancelled":
            result.reported = self.stream.usage
        reported = result.reported or _NOTHING_REPORTED
        self.uncapped_usage = Usage(elapsed_ms, reported.tool_calls + hires, reported.meters)
        self.usage = self.uncapped_usage.within(allowance)
        return result

    async def _excuse_storage_failure(self, result: AttemptResult) -> AttemptResult:
        """An agent is not at fault if the marketplace could not store or read its files."""
        contents = self._deps.file_access.file_store
        if not (reason := await contents.failure_of(self.id)):
            return result
        return replace(
            result, outcome="lost", detail=reason, blame="no", retryable=False, is_unstorable=True
        )

    def _result_token(self, deadline: datetime) -> str:
        grant = Grant(
            attempt_id=self.id,
            step_id=self._step.shown.id,
            task_id=self._task.id,
            customer_id="",
            seller_id=self.offer.seller_id,
            listing_id=self.offer.listing_id,
            files=(),
            may_upload=False,
            may_recall=False,
            expires_at=deadline + TOKEN_GRACE,
            result_due=deadline,
        )
        return self._deps.grants.issue(grant)

    def _count_results(self) -> int:
        return len(self._task.outputs)

    async def _record_instance(self, instance_id: str) -> None:
        """After a crash, this is how the next owner knows which instance has the step."""
        if self._step.instance_id != instance_id:
            self._step.instance_id = instance_id
            self._task.changes()
            await self._deps.journal.save(self._task)

    async def _hire(self, assignment: Assignment, key_id: str, hire: Hire) -> Task:
        if (options := self._delivering) and options.timer:
            # The agent waits for the platform, so any stall delays it.
            options.timer.stopwatch.is_one_exchange = False
        hire_deps = self._deps.hire_deps
        self._hiring = self._hiring or Hiring(
            hire_deps, self._task, self._step, self.offer, assignment
        )
        hired = await self._hiring.hire(key_id, hire)
        if self.sending:
            self.sending.note_hire(hire.number)
        return hired

    def _assignment(self, step_id: str, seconds: float, allowance: Usage) -> Assignment:
        is_undo, trace_context = step_id != self._step.shown.id, self._task.order.trace_context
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
            traceparent=trace_context.traceparent(self.id) if trace_context else None,
            replies=self._step.replies,
            undoes=self._step.shown.id if is_undo else None,
        )

    async def _result_of(
        self, delivery: Delivery, options: DeliveryOptions, seconds: float, allowance: Usage
    ) -> AttemptResult:
        answer = delivery.answer
        if cut_off := self.stream.failure():
            return cut_off
        if isinstance(answer, Success):
            return await self._verify(answer)
        if isinstance(answer, Inquiry):
            return self._take_question(answer)
        was_sent = not isinstance(answer, DeliveryError) or answer.sent
        stop = options.stop_once_sent if was_sent and options.stop_once_sent else options.stop
        result = self._classify_failure(answer, stop, seconds, allowance)
        result.retryable &= result.nothing_done or self.is_repeatable
        return result

    def _classify_failure(
        self, answer: Failure | DeliveryError, stop: CancelScope, seconds: float, allowance: Usage
    ) -> AttemptResult:
        """An agent that was allowed less than its manifest asks for is not blamed."""
        full = full_allowance(self.offer.capability)
        granted = self._step.used + replace(allowance, elapsed_ms=round(seconds * 1000))
        if isinstance(answer, DeliveryError):
            shortened = granted.elapsed_ms < full.elapsed_ms
            return _result_of_delivery_error(answer, stop.reason, shortened=shortened)
        result = attempt_results.of_failure(answer)
        withheld = full.less(granted)
        is_restricted = withheld.tool_calls or any(withheld.meters.values())
        return replace(result, blame="no") if is_restricted else result

    async def _verify(self, success: Success) -> AttemptResult:
        dictionary, capability = self._deps.dictionary, self.offer.capability
        try:
            output = await verify_async(
                success.data,
                capability,
                self._mapping,
                dictionary,
                Requester(self._task.order.account_id, is_accepted=True),
                self._version.imported_by,
            )
            self.stream.verify(output)
            if success.state is not UNSET:
                verifier.verify_state(success.state)
        except verifier.Rejected as fault:
            return attempt_results.of_rejection(fault)
        return AttemptResult(
            outcome="verified", output=output, success=success, reported=success.usage
        )

    def _take_question(self, inquiry: Inquiry) -> AttemptResult:
        if len(self._step.replies) >= limits.QUESTIONS_PER_STEP:
            attempts, me = self._step.shown.attempts, self.offer.listing
            asked = sum(each.agent == me and each.outcome == "input_required" for each in attempts)
            return AttemptResult(
                outcome="error",
                detail=f"A step may ask {limits.QUESTIONS_PER_STEP} questions at most.",
                blame="yes" if asked == len(self._step.replies) else "no",
            )
        return AttemptResult(outcome="input_required", inquiry=inquiry, reported=inquiry.usage)


def _give_new_ids(assignment: Assignment, trace_context: TraceContext | None) -> None:
    """Make it look like the first step of another task."""
    id = assignment.task_id = assignment.trace_id = new_id("task", assignment.deadline)
    assignment.step_id = f"step{id.removeprefix('task')}_1"
    if trace_context:
        assignment.traceparent = trace_context._replace(trace_id=token_hex(16)).traceparent(
            assignment.attempt_id
        )


def back_off_seconds(tries: int) -> float:
    """Exponential back-off: how long to wait before the next try at the same agent."""
    return 0.1 * 4.0 ** (tries - 1)


def _result_of_delivery_error(
    error: DeliveryError, stop: StopReason | None, *, shortened: bool
) -> AttemptResult:
    """`shortened` says that the customer's cap or deadline left the agent less than its time."""
    unsent = not error.sent
    if stop == "cancelled":
        return AttemptResult(outcome="cancelled", nothing_done=unsent)
    if stop == "deadline" or (shortened and error.outcome == "timeout"):
        detail = "The time that the task's max_price or deadline left the agent ran out."
        return AttemptResult(outcome="capped", detail=detail, nothing_done=unsent)
    return AttemptResult(
        outcome=error.outcome,
        detail=error.detail,
        diagnosis=error.diagnosis,
        blame="yes" if error.agents_fault else "no",
        retryable=error.outcome == "lost" or (unsent and error.agents_fault),
        nothing_done=unsent,
    )
