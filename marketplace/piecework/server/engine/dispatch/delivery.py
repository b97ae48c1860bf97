"""How an assignment is to be delivered, what comes back, and the clock between the two."""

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
from piecework.server.tasks.cancel_scope import CancelScope
from piecework_adapters.connectors.calls import NO_FILES, Files
from piecework_adapters.net.loop_stalls import Stopwatch
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import Assignment, Result
from piecework_schemas.tasks import Outcome

#: Marks the place of a large value in encoded JSON, which never holds this byte.
_GAP = b"\0"


class DeliveryOptions(Struct):
    """How an assignment is to be delivered."""

    stop: CancelScope
    #: Any errand waits for a busy instance; only a patient one waits for one to appear.
    waits_for_instance: bool
    #: No other instance will do.
    instance_id: str | None = None
    #: While this number changes, the task is getting on, and the wait for room starts afresh.
    progress: Callable[[], int] = int
    #: Is told the instance's id before that is sent anything.
    announce: Callable[[str], Awaitable[None]] | None = None
    hire: OnHire | None = None
    #: How many marketplaces the task had passed through before this one.
    hops: int = 0
    #: Whether an earlier attempt at the step may have caused its effects.
    is_repeat: bool = False
    files: Files = NO_FILES
    #: Gives the token for the assignment's files and memory, once its deadline is known.
    issue_grant: Callable[[datetime], str] | None = None
    customer_id: str = ""
    #: The JSON of the input's large values, by each value's `id()`. Other attempts share it.
    large_values: dict[int, bytes] = {}
    #: Started when the assignment is sent.
    timer: "AgentTimer | None" = None
    #: Is told when an instance reports that it has the assignment.
    on_receipt: Callable[[], None] | None = None
    #: Takes the place of `stop` once the assignment has been sent.
    stop_once_sent: CancelScope | None = None

    def start_timer(
        self, assignment: Assignment, clock: Clock, *, is_one_exchange: bool
    ) -> "AgentTimer":
        """The agent's deadline and its grant run from now, after any wait for room."""
        assignment.deadline = clock.now() + timedelta(seconds=assignment.timeout_seconds)
        if self.issue_grant:
            assignment.grant = self.issue_grant(assignment.deadline)
        # With a grant, the agent may be waiting for the platform's files or notes at any moment.
        self.timer = AgentTimer(clock, is_one_exchange=is_one_exchange and not assignment.grant)
        return self.timer

    def wait_for_answer(self) -> AbstractAsyncContextManager[None]:
        """Raises `TimeoutError` when the assignment that has been sent is to be given up."""
        return (self.stop_once_sent or self.stop).within(limits.TASK_SECONDS)


class DeliveryError(Struct, frozen=True):
    """Why there is no result. `detail` is for the customer."""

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
    """Times an agent from now. The platform's stalls are left out."""

    def __init__(self, clock: Clock, *, is_one_exchange: bool) -> None:
        self.stopwatch = Stopwatch(clock.stalls, is_one_exchange=is_one_exchange)
        self._clock = clock
        self._sent_at = clock.monotonic()

    def elapsed_ms(self, held_up_seconds: float = 0) -> int:
        """`held_up_seconds` is another measure of the platform's delay. The longer one counts."""
        delay_seconds = max(held_up_seconds, self.stopwatch.delay_seconds())
        seconds = self._clock.monotonic() - self._sent_at - delay_seconds
        return max(1 if delay_seconds else 0, ceil(round(seconds * 1000, 3)))


class LargeInputs:
    """Bounds the memory of assignments that need their own copy of a large input."""

    def __init__(self, structure_weight: int = 1) -> None:
        """A list or an object counts as `structure_weight` times the size of its JSON."""
        self._structure_weight = structure_weight
        self._line = FairSemaphore(
            limits.INPUT_BYTES_AT_ONCE, "large inputs on their way to agents"
        )

    async def room_for(self, options: DeliveryOptions) -> Permit | None:
        """None if the task was stopped first."""
        size_bytes = sum(
            len(value) * (1 if value.startswith(b'"') else self._structure_weight)
            for value in options.large_values.values()
        )
        amount = min(size_bytes, limits.INPUT_BYTES_AT_ONCE // 4)
        with suppress(TimeoutError):
            async with options.stop.within(limits.TASK_SECONDS):
                return await self._line.wait(options.customer_id, amount)
        return None


def pieces_of(assignment: Assignment, options: DeliveryOptions) -> list[bytes]:
    """The assignment's JSON, in which each large value is a piece that is shared, not copied."""
    if not options.large_values:
        return [wire.encode(assignment)]
    large: list[bytes] = []

    def with_gaps(value: object) -> object:
        if encoded := options.large_values.get(id(value)):
            large.append(encoded)
            return Raw(_GAP)
        if isinstance(value, dict):
            return {key: with_gaps(inner) for key, inner in value.items()}
        return list(map(with_gaps, value)) if isinstance(value, list) else value

    first, *rest = wire.encode(replace(assignment, input=with_gaps(assignment.input))).split(_GAP)
    return [first, *(piece for pair in zip(large, rest, strict=True) for piece in pair)]


async def read_answer(body: bytes) -> Result | DeliveryError:
    if len(body) > LARGE_BYTES:
        await pace()
    if len(body) > limits.RESULT_BYTES:
        return DeliveryError("error", f"The agent's answer is over {limits.RESULT_BYTES:,} bytes.")
    try:
        result: Result = wire.decode(body, Result)  # type: ignore[arg-type]
    except InvalidRequest as fault:
        return DeliveryError(
            "error", "The agent's answer is not a well-formed result.", fault.detail
        )
    return result
