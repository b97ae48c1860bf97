"""The part of the blocking client that orders a task and sees it through."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, Self, Unpack

import httpx

from piecework.sdk import file_exchanges, task_exchanges
from piecework.sdk.address import http_options
from piecework.sdk.event_stream import EventStream
from piecework.sdk.sessions import Session
from piecework.sdk.task_exchanges import OrderOptions
from piecework_schemas.files import File
from piecework_schemas.quotes import Quote
from piecework_schemas.ratings import TaskRating
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Event, Task
from piecework_schemas.traces import Routing, Trace


class TaskClient:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._session = Session(httpx.Client(**http_options(url, api_key), transport=transport))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's connections."""
        self._session.http.close()

    def call(
        self, capability: str, input: Mapping[str, Any], **options: Unpack[OrderOptions]
    ) -> Task:
        """Run one capability, as `run` does."""
        order = task_exchanges.order("capability", capability, input, options)
        return self._session.complete(order)

    def want(
        self, fields: str | Sequence[str], input: Mapping[str, Any], **options: Unpack[OrderOptions]
    ) -> Task:
        """Get one field or several, by whichever workflow is best, as `run` does."""
        wanted = [fields] if isinstance(fields, str) else fields
        return self._session.complete(task_exchanges.order("want", wanted, input, options))

    def workflow(
        self,
        steps: Sequence[Mapping[str, Any]],
        input: Mapping[str, Any],
        **options: Unpack[OrderOptions],
    ) -> Task:
        """Run these very steps, as `run` does."""
        return self._session.complete(task_exchanges.order("workflow", steps, input, options))

    def goal(self, text: str, input: Mapping[str, Any], **options: Unpack[OrderOptions]) -> Task:
        """Run a goal in plain language, as `run` does. It needs `max_price`; or use `quote`."""
        return self._session.complete(task_exchanges.order("goal", text, input, options))

    def run(self, request: TaskRequest, *, idempotency_key: str | None = None) -> Task:
        """Run a task until it finishes or asks for input. A failed task is returned, not raised.

        A broken connection is retried under the same idempotency key, so it never pays twice.
        """
        return self._session.complete(task_exchanges.run(request, idempotency_key))

    def submit(
        self, request: TaskRequest, *, idempotency_key: str | None = None, wait_seconds: int = 0
    ) -> Task:
        """Start a task, and return it as it stands after `wait_seconds` at most."""
        submission = task_exchanges.submit(request, idempotency_key, wait_seconds)
        return self._session.complete(submission)

    def quote(self, request: TaskRequest) -> Quote:
        """Plan and price a task, free of charge. Nothing runs until the quote is accepted."""
        return self._session.complete(task_exchanges.quote(request))

    def accept(self, quote: Quote | str, *, idempotency_key: str | None = None) -> Task:
        """Run exactly what a quote, or its id, describes, as `run` does."""
        return self.run(task_exchanges.acceptance(quote), idempotency_key=idempotency_key)

    def wait(self, task_id: str) -> Task:
        """Wait until a task finishes or asks for input."""
        return self._session.complete(task_exchanges.wait(task_id))

    def task(self, task_id: str) -> Task:
        """A task as it stands now."""
        return self._session.complete(task_exchanges.read(task_id))

    def events(self, task_id: str, *, after: int = 0) -> Generator[Event, None, None]:
        """A task's events past the id `after`, until it finishes. A broken stream is resumed."""
        return self._session.follow(EventStream(task_id, after))

    def reply(
        self,
        task_id: str,
        message: str = "",
        input: Mapping[str, Any] | None = None,
        *,
        step: str | None = None,
        question: str | None = None,
        wait: bool = True,
    ) -> Task:
        """Answer a question with words, fields or both. Name `step` where several are asking.

        With the id of the `question`, the reply is refused unless that question is still open.
        """
        return self._session.complete(
            task_exchanges.reply(task_id, message, input, step, question, wait)
        )

    def cancel(self, task_id: str) -> Task:
        """Stop a task. A step that was already sent costs what it has run up."""
        return self._session.complete(task_exchanges.cancel(task_id))

    def erase(self, task_id: str) -> Task:
        """Erase a finished task's data for good, and waive contesting it. Its receipt stays."""
        return self._session.complete(task_exchanges.erase(task_id))

    def trace(self, trace_id: str) -> Trace:
        """The attempts under a task's `trace_id` that this account ordered or made."""
        return self._session.complete(task_exchanges.trace(trace_id))

    def routing(self, task_id: str) -> list[Routing]:
        """For each step of a task, who was considered and why each won or lost."""
        return self._session.complete(task_exchanges.routing(task_id))

    def rate(self, task_id: str, stars: int) -> TaskRating:
        """Give a paid task 1 to 5 stars, once."""
        return self._session.complete(task_exchanges.rate(task_id, stars))

    def upload(self, content: bytes, name: str = "file", *, media_type: str | None = None) -> File:
        """Store a file, whose `id` a file field takes. By default its name tells its type."""
        return self._session.complete(file_exchanges.upload(content, name, media_type))

    def download(self, file_id: str) -> bytes:
        """A file's content."""
        return self._session.complete(file_exchanges.download(file_id))
