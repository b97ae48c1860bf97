"""How an assignment is to be delivered, what comes back, and the clock between the two."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from math import ceil

from msgspec import Struct

from piecework.server.bus.hires import OnHire
from piecework.server.clock import Clock
from piecework.server.tasks.stop import Stop
from piecework_adapters.foreign.calls import NO_FILES, Files
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import Assignment, Result
from piecework_schemas.tasks import Outcome


class Errand(Struct):
    """How an assignment is to be delivered."""

    stop: Stop
    #: Any errand waits for a busy instance; only a patient one waits for one to appear.
    patient: bool
    #: No other instance will do.
    instance_id: str | None = None
    #: While this number changes, the task is getting on, and the wait for room starts afresh.
    progress: Callable[[], int] = int
    #: Is told the instance's id before that is sent anything.
    announce: Callable[[str], Awaitable[None]] | None = None
    hire: OnHire | None = None
    #: How many marketplaces the task had passed through before this one.
    hops: int = 0
    files: Files = NO_FILES
    customer_id: str = ""


class Mishap(Struct, frozen=True):
    """Why there is no result. `detail` is for the customer."""

    outcome: Outcome
    detail: str
    diagnosis: str | None = None
    #: False where it is certain that the agent never got the assignment.
    sent: bool = True
    agents_fault: bool = True


class Delivery(Struct, frozen=True):
    answer: Result | Mishap
    elapsed_ms: int = 0
    body: bytes | None = None
    #: To be called once the answer has been committed.
    acknowledge: Callable[[], None] | None = None


NO_ROOM = Mishap("unavailable", "No instance had room.", sent=False, agents_fault=False)
LATE = Mishap("timeout", "The agent did not answer in time.")


def start_clock(assignment: Assignment, clock: Clock) -> float:
    """The agent's time starts now, after any wait for room."""
    assignment.deadline = clock.now() + timedelta(seconds=assignment.timeout_seconds)
    return clock.monotonic()


def ms_since(sent_at: float, clock: Clock) -> int:
    return ceil(round((clock.monotonic() - sent_at) * 1000, 3))


def read_answer(body: bytes) -> Result | Mishap:
    if len(body) > limits.RESULT_BYTES:
        return Mishap("error", f"The agent's answer is over {limits.RESULT_BYTES:,} bytes.")
    try:
        result: Result = wire.decode(body, Result)  # type: ignore[arg-type]
    except InvalidRequest as fault:
        return Mishap("error", "The agent's answer is not a well-formed result.", fault.detail)
    return result
