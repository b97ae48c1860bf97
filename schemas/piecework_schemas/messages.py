"""What passes between the marketplace and an agent, over HTTP or NATS."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from piecework_schemas import limits
from piecework_schemas.names import FieldName, Id, Version
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Problem, Task

#: Error codes that mean something to the marketplace. An agent may use any other as well.
INVALID_INPUT = "invalid_input"
NEEDS_HUMAN = "needs_human"
BUSY = "busy"
#: Over NATS, an update goes to the attempt's reply subject with this added.
STREAM_SUFFIX = ".stream"

_Note = Annotated[str, Meta(min_length=1, max_length=limits.NOTE_CHARS)]


class Exchanged(Struct, frozen=True, omit_defaults=True):
    """A question that an agent asked, and the customer's reply."""

    question: str
    message: str = ""
    #: Dictionary fields. Those that the capability takes are in the assignment's `input` too.
    input: dict[str, Any] = {}
    #: What came with the question, if this is the agent that asked it.
    continuation: str | None = None


class Assignment(Struct, kw_only=True, omit_defaults=True):
    """One attempt at one step."""

    capability: str
    #: In the agent's own names, where its manifest has a `mapping`.
    input: dict[str, Any]
    task_id: str
    #: The same on every attempt at a step: the agent's idempotency key.
    step_id: str
    attempt_id: str
    deadline: datetime
    #: How long until the deadline, for an agent whose clock differs from the marketplace's.
    timeout_seconds: float
    max_tool_calls: int
    #: For each meter of the price, the most units that are paid for.
    max_meters: dict[str, int] = {}
    trace_id: str = ""
    #: The W3C trace context of this attempt, where the marketplace sends OpenTelemetry traces.
    traceparent: str | None = None
    #: The questions asked at this step so far, oldest first, each with its reply.
    replies: tuple[Exchanged, ...] = ()
    #: For an undo, the `step_id` whose effects to reverse.
    undoes: str | None = None
    #: The customer's name for the conversation, and what this listing last stored for it.
    conversation: str | None = None
    state: Any = None
    #: A bearer token for this attempt alone, where the capability uses files or memory.
    grant: str | None = None
    #: Where an HTTP agent that answers 202 posts its result, and the bearer token for that.
    result_url: str | None = None
    result_token: str | None = None


class Usage(Struct, frozen=True, omit_defaults=True):
    """What an agent reports having used."""

    tool_calls: Annotated[int, Meta(ge=0)] = 0
    #: Units by meter. A name that the price does not have is not billed.
    meters: dict[str, Annotated[int, Meta(ge=0)]] = {}


class Success(Struct, omit_defaults=True, tag_field="status", tag="ok"):
    """An agent's result, not yet verified."""

    data: dict[str, Any]
    usage: Usage | None = None
    #: Replaces the conversation's state, if the result is verified.
    state: Any | UnsetType = UNSET
    #: Key decisions to recall in later tasks of this customer, if the result is verified.
    remember: Annotated[tuple[_Note, ...], Meta(max_length=limits.NOTES_PER_RESULT)] = ()
    #: How long the run took. It counts only where the marketplace could not time it.
    seconds: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class Failure(Struct, omit_defaults=True, tag_field="status", tag="error"):
    """An agent's report that it has no result."""

    code: str = "agent_error"
    message: str = ""
    retryable: bool = False
    #: The agent's promise that none of the capability's effects happened.
    nothing_done: bool = False


class Inquiry(Struct, omit_defaults=True, tag_field="status", tag="input_required"):
    """An agent's question for the customer. The step is sent again with the reply."""

    question: Annotated[str, Meta(min_length=1, max_length=limits.DESCRIPTION_CHARS)]
    #: The dictionary fields that it asks for, if any.
    fields: Annotated[tuple[FieldName, ...], Meta(max_length=limits.WANTED_FIELDS)] = ()
    usage: Usage | None = None
    #: Comes back with the reply, so that the agent can carry on. The customer never sees it.
    continuation: Annotated[str, Meta(max_length=limits.STATE_BYTES)] | None = None


Result = Success | Failure | Inquiry


class Progress(Struct, frozen=True, tag_field="status", tag="progress"):
    """A line for the customer on how the work is going."""

    message: str


class Delta(Struct, frozen=True, omit_defaults=True, tag_field="status", tag="delta"):
    """The next piece of the output that the capability `streams`."""

    text: str
    #: Counts the attempt's pieces from 0, so that one that is lost or repeated is noticed.
    index: int | None = None
    #: What the attempt has used so far, which a customer who cancels pays for.
    usage: Usage | None = None


class Log(Struct, frozen=True, tag_field="status", tag="log"):
    """A line for the attempt's log, which only the seller sees."""

    message: str


#: What an agent may send before its result.
Update = Progress | Delta | Log
#: What an HTTP agent may post to its assignment's `result_url`.
Post = Success | Failure | Inquiry | Progress | Log


class Retraction(Struct, frozen=True):
    """A connector's word that its agent has replaced the text that it streamed."""


class CredentialsRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """An instance's request to serve a version. To renew, it names the id that it was given."""

    version: Version
    instance: Id | None = None


class Credentials(Struct, frozen=True):
    """How one instance reaches NATS, and the only subjects that it may use there."""

    instance: str
    urls: list[str]
    jwt: Annotated[str | None, Meta(description="A NATS user JWT and its NKey seed.")]
    seed: str | None
    lifetime_seconds: Annotated[
        float,
        Meta(description="NATS closes the connection this long after the credentials were made."),
    ]
    heartbeat_seconds: float
    work_subject: Annotated[
        str,
        Meta(
            description="`Assignment`s arrive here. Each `Result` goes to its message's reply "
            "subject."
        ),
    ]
    control_subject: Annotated[
        str, Meta(description="`Acknowledge`, `Cancel` and `Hired` arrive here.")
    ]
    roll_call_subject: Annotated[
        str, Meta(description="Any message here asks for a heartbeat at once.")
    ]
    heartbeat_subject: str
    ca_certificates: Annotated[
        str | None,
        Meta(
            description="Where NATS's certificate is a private authority's, that authority's "
            "certificates as PEM."
        ),
    ] = None


class Heartbeat(Struct, frozen=True):
    """An instance's sign that it is alive. A `capacity` of 0 says that it takes no new work."""

    capacity: Annotated[int, Meta(ge=0, le=limits.INSTANCE_CAPACITY)]
    #: The attempts that it is working on; the rest of its capacity is free.
    running: Annotated[list[str], Meta(max_length=2 * limits.INSTANCE_CAPACITY)] = []


class Acknowledge(Struct, frozen=True, tag_field="type", tag="acknowledge"):
    """These attempts' results need not be repeated any more."""

    attempts: list[str]


class Cancel(Struct, frozen=True, tag_field="type", tag="cancel"):
    """Nobody waits for this attempt any more."""

    attempt: str


class Hire(Struct, frozen=True, omit_defaults=True):
    """An agent's order for a task, at its own seller's expense, during one of its attempts.

    It is published to the attempt's reply subject with `.hire` added, and may be repeated.
    """

    #: Counts from 1 within the step, so that a step that is sent again does not pay again.
    number: Annotated[int, Meta(ge=1, le=limits.TOOL_CALLS)]
    request: TaskRequest
    #: The W3C trace context of the agent's own span. Without it, the attempt's stands in.
    traceparent: str | None = None


class Hired(Struct, frozen=True, tag_field="type", tag="hired"):
    """The finished task that a `Hire` ordered, or why there is none."""

    attempt: str
    number: int
    task: Task | None = None
    error: Problem | None = None


Control = Acknowledge | Cancel | Hired
