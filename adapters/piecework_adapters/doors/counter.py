"""The marketplace as one request finds it. The server implements this, and the doors use it."""

from collections.abc import AsyncGenerator, Iterable
from datetime import datetime
from typing import Any, Protocol

from msgspec import Struct

from piecework_adapters.doors.offerings import Listed, Offering
from piecework_adapters.doors.options import Options
from piecework_schemas.errors import PieceworkError
from piecework_schemas.fields import Field
from piecework_schemas.files import File
from piecework_schemas.pages import Page
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import Reply, TaskRequest
from piecework_schemas.search import SearchHit, SearchQuery
from piecework_schemas.tasks import Task, TaskStatus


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


class Threaded(Struct, frozen=True):
    task: Task
    context: str


class Sending(Struct, frozen=True, kw_only=True):
    """How a client that has no idempotency key of its own sent an order."""

    #: A key that the protocol supplies, under which the client may send the order again.
    key: str | None = None
    #: How long after hanging up the client may still come back for the task.
    patience_seconds: float = 0
    #: The name by which the client can cancel this request.
    request_id: str | None = None
    #: What else tells this request from others that order the same task.
    body: bytes = b""
    #: Whether the client says that it has tried to send this request before.
    is_retry: bool = False
    #: The ids of the latest tasks that the client is known to have received.
    received: tuple[str, ...] = ()


class Display(Protocol):
    """The catalog, less what the caller may not see. What is not there raises `NotFound`."""

    async def page(self, cursor: str | None, limit: int, agent: str | None) -> Page[Offering]: ...
    async def offering(self, id: str, agent: str | None) -> Offering: ...
    async def tool(self, name: str, agent: str | None) -> Offering: ...
    async def listing(self, name: str) -> Listed: ...
    async def search(
        self, query: SearchQuery, cursor: str | None, limit: int
    ) -> Page[SearchHit]: ...
    def fields(self, names: Iterable[str]) -> tuple[Field, ...]: ...


class Files(Protocol):
    def is_file(self, field: Field) -> bool:
        """Whether its value is a file's id, or a list of them."""

    async def keep(self, attachment: Attachment) -> str:
        """The same attachment gets the same id again, so that a replay is the same request."""

    async def named_in(self, fields: dict[str, Any]) -> list[File]: ...
    async def read(self, file: File) -> bytes: ...


class Threads(Protocol):
    """Finds a task again, in any process, by the idempotency key that it was given here."""

    def key(self, listing: str, context: str, digest: str) -> str: ...
    async def context_of(self, listing: str, task_id: str) -> str: ...
    async def page(self, query: ThreadQuery) -> tuple[Page[Threaded], int]:
        """A page, and how many tasks all the pages have."""

    async def remembers(self, conversation: str, turns: int) -> bool:
        """Whether the conversation has had so many turns, and its agent keeps a state for it."""


class Counter(Protocol):
    display: Display
    files: Files
    threads: Threads
    #: Where clients reach the marketplace, with no slash at the end.
    origin: str
    currency: str
    options: Options
    #: How long the caller will wait for a task.
    wait_seconds: float

    async def quote(self, request: TaskRequest) -> Quote: ...
    async def submit(self, request: TaskRequest, how: str | Sending, wait_seconds: float) -> Task:
        """With the caller's own idempotency key, the task goes on if the caller hangs up."""

    async def give_up(self, request_id: str) -> None:
        """The client does not want the answer to this request, which any process may have."""

    async def quoted(self, id: str) -> tuple[Quote, TaskRequest] | None: ...
    async def task(self, id: str, wait_seconds: float) -> Task: ...
    async def reply(self, id: str, reply: Reply, wait_seconds: float) -> Task: ...
    async def cancel(self, id: str) -> Task: ...
    def follow(self, id: str) -> AsyncGenerator[Task | None]:
        """The task whenever its status may have changed, and None every few seconds between."""

    def explain(self, error: Exception) -> PieceworkError:
        """What the caller may hear of an error. One that nobody foresaw is logged."""
