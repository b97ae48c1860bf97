"""The interface between the gateways and the server, and the catalog's types as clients see them.

The server implements `GatewayBackend` once for each request, with that caller's rights.
"""

from collections.abc import AsyncGenerator, Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any, Protocol

from msgspec import Struct

from piecework_adapters.gateways import extensions
from piecework_adapters.gateways.options import RequestOptions
from piecework_schemas.accuracy import STANDING_LABELS, AccuracyStanding
from piecework_schemas.catalog import SearchHit, SearchQuery
from piecework_schemas.errors import PieceworkError
from piecework_schemas.fields import Field
from piecework_schemas.files import File
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import Reply, TaskRequest
from piecework_schemas.site import Site
from piecework_schemas.tasks import Event, Question, Task, TaskStatus

Json = dict[str, Any]

_HOLD_VALUES = ("const", "default", "enum", "examples")
_HOLD_NAMES = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


class FieldSet(Struct, frozen=True):
    """A capability's input fields, or its output fields."""

    required: tuple[Field, ...] = ()
    optional: tuple[Field, ...] = ()

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.required + self.optional

    def schema(self) -> Json:
        return {
            "type": "object",
            "properties": properties_of(self.fields),
            "required": [field.name for field in self.required],
        }


class Offering(Struct, frozen=True, kw_only=True):
    #: One listing's form of it, which supplies the description and the price. A rival may still be
    #: given the task.
    capability: Capability
    listing: str
    #: The listing's title, where no rival may be given the task.
    title: str | None = None
    #: The most that one call can cost, whichever rival is given it.
    ceiling: Money
    has_rivals: bool = False
    published_at: datetime
    standing: AccuracyStanding
    inputs: FieldSet
    outputs: FieldSet

    @property
    def id(self) -> str:
        return self.capability.id

    def description(self) -> str:
        capability = self.capability
        lines = (
            capability.description,
            capability.use_when and f"Use when: {capability.use_when}",
            capability.not_for and f"Not for: {capability.not_for}",
            f"{self.listing}: {STANDING_LABELS[self.standing]}.",
        )
        return "\n".join(filter(None, lines))

    def price_in_words(self, currency: str) -> str:
        asked = f"{self.listing} asks {self.capability.price.in_words(currency)}"
        rivals = ", whichever seller is chosen" if self.has_rivals else ""
        most = f"One call costs at most {self.ceiling} {currency}{rivals}."
        return f"Paid for each result: {asked}. {most}"


class ListingOfferings(Struct, frozen=True, kw_only=True):
    """A listing's current version."""

    #: ACCOUNT/NAME
    name: str
    title: str | None = None
    icon_path: str | None = None
    version: str
    description: str
    offerings: tuple[Offering, ...]


def properties_of(fields: Iterable[Field]) -> Json:
    return {field.name: _property(field) for field in fields}


def _property(field: Field) -> Json:
    own = {key: value for key, value in field.schema.items() if key not in ("$schema", "$id")}
    schema: Json = rewritten(own, partial(_rebased, f"#/properties/{field.name}"))
    schema["description"] = field.description
    return schema | {extensions.UNIT: field.unit} if field.unit else schema


def _rebased(home: str, schema: Json) -> Json:
    """A `$ref` starts from its field's own root, which is now at `home`."""
    is_reference = isinstance(target := schema.get("$ref"), str)
    return schema | {"$ref": home + str(target).removeprefix("#")} if is_reference else schema


def rewritten(part: object, change: Callable[[Json], Json]) -> Any:
    """A copy of a schema, with `change` applied to it and to every schema within it."""
    if isinstance(part, list):
        return [rewritten(item, change) for item in part]
    if isinstance(part, dict):
        return change({key: _rewritten_under(key, value, change) for key, value in part.items()})
    return part


def _rewritten_under(keyword: str, value: object, change: Callable[[Json], Json]) -> object:
    if keyword in _HOLD_NAMES and isinstance(value, dict):
        return {name: rewritten(inner, change) for name, inner in value.items()}
    return value if keyword in _HOLD_VALUES else rewritten(value, change)


class Attachment(Struct, frozen=True):
    """A file that came inside a message."""

    name: str
    media_type: str
    content: bytes


class ThreadQuery(Struct, frozen=True, kw_only=True):
    listing: str
    context: str | None
    statuses: tuple[TaskStatus, ...] | None
    changed_since: datetime | None
    with_output: bool
    cursor: str | None
    limit: int


class Thread(Struct, frozen=True):
    """Where an A2A task belongs: the listing that it was ordered from, and its `contextId`."""

    listing: str
    context: str


class ThreadTask(Struct, frozen=True):
    task: Task
    context: str


class UnkeyedRequest(Struct, frozen=True, kw_only=True):
    """How to recognise and cancel an order whose client sent no idempotency key."""

    #: A key that the protocol supplies, under which the client may send the order again.
    key: str | None = None
    #: How long after hanging up the client may still come back for the task.
    patience_seconds: float = 0
    #: The name by which the client can cancel this request.
    request_id: str | None = None
    #: Whether the client says that it has tried to send this request before.
    is_retry: bool = False
    #: Whether a model may send it again, rather than wait for a task that has not finished.
    may_repeat: bool = False
    #: The ids of the latest tasks that the client is known to have received.
    received: tuple[str, ...] = ()
    #: Whether the client retries by itself without saying so.
    may_be_retry: bool = False
    #: How long after a lost answer it would retry, if a second run would do harm.
    retry_seconds: tuple[int, ...] = ()


class ResponseRecord(Struct, omit_defaults=True):
    """What is stored with an order, to show or continue it in OpenAI's Responses API."""

    #: The output that is its text. Without one, the text is all outputs as JSON.
    text_field: str | None = None
    previous_id: str | None = None
    is_background: bool = False
    file_fields: tuple[str, ...] = ()
    #: Where its `message` is a transcript, the offset of what follows the instructions.
    transcript_start: int | None = None


class StoredOrder(Struct, frozen=True):
    id: str
    request: TaskRequest
    record: ResponseRecord | None


class CatalogView(Protocol):
    """The part of the catalog that the caller may see. Anything else raises `NotFound`."""

    async def page(self, cursor: str | None, limit: int, agent: str | None) -> Page[Offering]: ...
    async def offering(self, id: str, agent: str | None) -> Offering: ...
    async def tool(self, name: str, agent: str | None) -> Offering: ...
    async def listing(self, name: str) -> ListingOfferings: ...
    async def search(
        self, query: SearchQuery, cursor: str | None, limit: int
    ) -> Page[SearchHit]: ...
    def asked(self, task: Task, questions: Iterable[Question]) -> FieldSet:
        """The fields that these questions of the task ask for."""

    def fields_named(self, names: Iterable[str]) -> tuple[Field, ...]:
        """Those of them that the dictionary has."""

    def inputs_of(self, hit: SearchHit) -> tuple[Field, ...]: ...


class FileAccessor(Protocol):
    def is_file(self, field: Field) -> bool:
        """Whether its value is a file's id, or a list of them."""

    def places_in(self, schema: Json) -> tuple[tuple[str | None, ...], ...]:
        """The paths to the files in a value. None stands for every item of a list."""

    async def keep(self, attachment: Attachment) -> str:
        """The same attachment gets the same id again, so that a replay is the same request."""

    async def find(self, file_id: str) -> File: ...
    async def named_in(self, task: Task) -> list[File]: ...
    async def read(self, file: File) -> bytes: ...


class Threads(Protocol):
    """Finds the caller's earlier tasks by their A2A thread or their conversation."""

    async def context_of(self, listing: str, task_id: str) -> str: ...
    async def page(self, query: ThreadQuery) -> tuple[Page[ThreadTask], int]:
        """A page, and how many tasks all the pages have."""

    async def remembers(self, conversation: str, turns: int) -> bool:
        """Whether the conversation has had so many turns, and its agent keeps a state for it."""


class Responses(Protocol):
    """The caller's earlier tasks, as OpenAI's Responses API needs them."""

    async def order(self, task_id: str) -> StoredOrder | None:
        """None once it has been erased."""

    async def last_answered(self, conversation: str) -> StoredOrder | None: ...
    async def turn_to_follow(self, task_id: str) -> str:
        """The `after` of a reply to this turn, which passes over later turns that failed."""

    async def erase(self, task_id: str) -> None: ...


class GatewayBackend(Protocol):
    catalog: CatalogView
    files: FileAccessor
    threads: Threads
    responses: Responses
    #: Where clients reach the marketplace, with no slash at the end.
    origin: str
    currency: str
    site: Site
    options: RequestOptions
    #: How long the caller will wait for a task.
    wait_seconds: float
    #: Whether the caller has said so itself.
    has_own_wait: bool

    async def quote(self, request: TaskRequest) -> Quote: ...
    async def submit(
        self,
        request: TaskRequest,
        how: str | UnkeyedRequest,
        wait_seconds: float,
        thread: Thread | None = None,
        *,
        is_relayed: bool = False,
        on_accepted: Callable[[str], None] | None = None,
        digest: str | None = None,
        record: ResponseRecord | None = None,
    ) -> Task:
        """With the caller's own idempotency key, the task goes on if the caller hangs up.

        `is_relayed` is for a protocol that cannot take a piece back: the wait ends at the first,
        and no other attempt follows one that has shown any. `on_accepted` is told the task's id.
        `digest` tells which requests are the same, where the task request itself cannot.
        """

    async def give_up(self, request_id: str) -> None:
        """Cancels the request with this id, in whichever process is answering it."""

    async def mark_delivered(self, task_id: str) -> None:
        """After this, an identical request without a key is a new order."""

    async def quoted(self, id: str) -> tuple[Quote, TaskRequest] | None: ...
    async def task(self, id: str, wait_seconds: float) -> Task: ...
    async def reply(self, id: str, reply: Reply, wait_seconds: float) -> Task: ...
    async def cancel(self, id: str) -> Task: ...
    def cancel_later(self, id: str) -> None:
        """Cancels the task of a client that has hung up, when nothing can be awaited any more."""

    def follow(self, id: str) -> AsyncGenerator[Task | Event | None]:
        """Yields each live event, and the task whenever its status may have changed.

        While there is neither, it yields None every few seconds.
        """

    def explain(self, error: Exception) -> PieceworkError:
        """The error as the caller may see it. An unexpected one is logged."""
