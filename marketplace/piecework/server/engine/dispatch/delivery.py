"""What all transports share: delivery options and errors, the agent's timer, and encoding."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from datetime import datetime, timedelta
from math import ceil

from msgspec import Raw, Struct
from msgspec.structs import replace

from piecework.server.clock import Clock
from piecework.server.engine.dispatch.nats_transport import OnHire
from piecework.server.fair_queue import FairSemaphore, Permit
from piecework.server.pacing import LARGE_BYTES, pace
from piecework.server.tasks.cancel_scope import CancelScope, Wait
from piecework.server.tasks.state import Order, Sending
from piecework_adapters.connectors.calls import NO_FILES, Files
from piecework_adapters.net.loop_stalls import Stopwatch
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import Assignment, Result, Retraction, Update
from piecework_schemas.tasks import Outcome

#: A placeholder for a large value. Encoded JSON never contains this byte.
_PLACEHOLDER = b"\0"


class DeliveryOptions(Struct):
    """How an assignment is to be delivered."""

    stop: CancelScope
    #: Whether to wait for an instance to start. Every delivery waits for a busy instance.
    waits_for_instance: bool
    #: If set, only this instance may be sent the assignment.
    instance_id: str | None = None
    #: While this number changes the task is making progress, and the wait for capacity starts
    #: again.
    progress: Callable[[], int] = int
    #: Called with the instance's id before the instance is sent anything.
    announce: Callable[[str], Awaitable[None]] | None = None
    hire: OnHire | None = None
    #: How many marketplaces the task had passed through before this one.
    hops: int = 0
    #: Whether an earlier attempt at the step may have caused its effects.
    is_repeat: bool = False
    #: The step's share of the customer's cap. A step with effects may use more than that pays for.
    share: int = 0
    files: Files = NO_FILES
    #: Gives the token for the assignment's files and memory, once its deadline is known.
    issue_grant: Callable[[datetime], str] | None = None
    customer_id: str = ""
    order: Order | None = None
    #: The JSON of the input's large values, by each value's `id()`. Other attempts share it.
    large_values: dict[int, bytes] = {}
    #: Started when the assignment is sent.
    timer: "AgentTimer | None" = None
    #: Called when the instance reports that it has received the assignment.
    on_receipt: Callable[[], None] | None = None
    #: How the task's last owner had sent the step, if the marketplace has restarted since.
    earlier: Sending | None = None
    #: Called with the deadline when an HTTP agent answers that it will post its result later.
    on_deferred: Callable[[datetime], Awaitable[None]] | None = None
    #: Gives the token for posting that result, once the deadline is known.
    issue_result_token: Callable[[datetime], str] | None = None
    #: Called with the time and the instance's id, if any, as the assignment is sent.
    on_sent: Callable[[Assignment, datetime, str | None], None] | None = None
    #: Replaces `stop` once the assignment has been sent.
    stop_once_sent: CancelScope | None = None
    #: Takes what the agent sends before its result. If it returns False, the delivery is cut off.
    on_update: Callable[[Update | Retraction], bool] | None = None
    waiting: Wait | None = None

    def report(self, update: Update | Retraction) -> None:
        if self.on_update and not self.on_update(update) and self.waiting:
            self.waiting.expire()

    def start_timer(
        self,
        assignment: Assignment,
        clock: Clock,
        *,
        is_one_exchange: bool,
        instance_id: str | None = None,
    ) -> "AgentTimer":
        """Start the agent's deadline and its grant now, after any wait for capacity."""
        now = clock.now()
        assignment.deadline = now + timedelta(seconds=assignment.timeout_seconds)
        if self.on_sent:
            self.on_sent(assignment, now, instance_id)
        if self.issue_grant:
            assignment.grant = self.issue_grant(assignment.deadline)
        # With a grant, the agent may be waiting for the platform's files or notes at any moment.
        self.timer = AgentTimer(clock, is_one_exchange=is_one_exchange and not assignment.grant)
        return self.timer

    def wait_for_answer(
        self, limit: AbstractAsyncContextManager[asyncio.Timeout] | None = None
    ) -> Wait:
        """Raises `TimeoutError` when the wait for an assignment that has been sent must end."""
        stop = self.stop_once_sent or self.stop
        self.waiting = Wait(stop, limit) if limit else stop.within(limits.TASK_SECONDS)
        return self.waiting


class DeliveryError(Struct, frozen=True):
    """Why a delivery gave no answer. `detail` is for the customer."""

    outcome: Outcome
    detail: str
    diagnosis: str | None = None
    #: False where it is certain that the agent never got the assignment.
    sent: bool = True
    agents_fault: bool = True


class Delivery(Struct, frozen=True):
    answer: Result | DeliveryError
    elapsed_ms: int = 0
    body: bytes | None = None
    #: To be called once the answer has been committed.
    acknowledge: Callable[[], None] | None = None


NO_CAPACITY = DeliveryError("unavailable", "No instance had room.", sent=False, agents_fault=False)
TIMED_OUT = DeliveryError("timeout", "The agent did not answer in time.")


class AgentTimer:
    """Times an agent from now, leaving out stalls of this process's event loop."""

    def __init__(self, clock: Clock, *, is_one_exchange: bool) -> None:
        self.stopwatch = Stopwatch(clock.stalls, is_one_exchange=is_one_exchange)
        self._clock = clock
        self._sent_at = clock.monotonic()

    def elapsed_ms(self, held_up_seconds: float = 0) -> int:
        """`held_up_seconds` is a second measure of the platform's delay. The longer one is used."""
        delay_seconds = max(held_up_seconds, self.stopwatch.delay_seconds())
        seconds = self._clock.monotonic() - self._sent_at - delay_seconds
        return max(1 if delay_seconds else 0, ceil(round(seconds * 1000, 3)))


class LargeInputs:
    """Limits the memory used by assignments that need their own copy of a large input."""

    def __init__(self, structure_weight: int = 1) -> None:
        """A list or an object counts as `structure_weight` times the size of its JSON."""
        self._structure_weight = structure_weight
        self._semaphore = FairSemaphore(
            limits.INPUT_BYTES_AT_ONCE, "large inputs on their way to agents"
        )

    async def acquire(self, options: DeliveryOptions) -> Permit | None:
        """Wait for a share of the limit. Return None if the task is stopped first."""
        size_bytes = sum(
            len(value) * (1 if value.startswith(b'"') else self._structure_weight)
            for value in options.large_values.values()
        )
        amount = min(size_bytes, limits.INPUT_BYTES_AT_ONCE // 4)
        with suppress(TimeoutError):
            async with options.stop.within(limits.TASK_SECONDS):
                return await self._semaphore.wait(options.customer_id, amount)
        return None


def pieces_of(assignment: Assignment, options: DeliveryOptions) -> list[bytes]:
    """The assignment's JSON in pieces. Each large value is a piece that is shared, not copied."""
    if not options.large_values:
        return [wire.encode(assignment)]
    large: list[bytes] = []

    def with_placeholders(value: object) -> object:
        if encoded := options.large_values.get(id(value)):
            large.append(encoded)
            return Raw(_PLACEHOLDER)
        if isinstance(value, dict):
            return {key: with_placeholders(inner) for key, inner in value.items()}
        return list(map(with_placeholders, value)) if isinstance(value, list) else value

    first, *rest = wire.encode(
        replace(assignment, input=with_placeholders(assignment.input))
    ).split(_PLACEHOLDER)
    return [first, *(piece for pair in zip(large, rest, strict=True) for piece in pair)]


async def read_answer(body: bytes) -> Result | DeliveryError:
    if len(body) > LARGE_BYTES:
        await pace()
    if len(body) > limits.RESULT_BYTES:
        return DeliveryError("error", f"The agent's answer is over {limits.RESULT_BYTES:,} bytes.")
    try:
        result: Result = wire.decode(body, Result)  # type: ignore[arg-type]
    except InvalidRequest as fault:
        detail = "The agent's answer is not a well-formed result."
        return DeliveryError("error", detail, f"{detail} {fault.detail}")
    return result
