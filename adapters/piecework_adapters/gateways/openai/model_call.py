"""One request to a capability as a model: its task, and the wait for the answer or its stream.

The two APIs differ only in how they read the request and write the answer.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import aclosing
from hashlib import sha256
from typing import ClassVar, Generic, TypeVar

from msgspec import Struct

from piecework_adapters.gateways.backend import GatewayBackend, Json, Offering, ResponseRecord
from piecework_adapters.gateways.openai.content import StreamedContent, content_of
from piecework_adapters.gateways.openai.errors import NoResult
from piecework_adapters.gateways.openai.messages import Messages
from piecework_adapters.gateways.openai.model_request import ModelRequest
from piecework_adapters.gateways.openai.retries import Sender
from piecework_adapters.gateways.options import OptionLayout
from piecework_adapters.gateways.payloads import has_result, text_field, with_files
from piecework_schemas import wire
from piecework_schemas.errors import Conflict, PieceworkError
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Event, Task, is_finished_or_asking

R = TypeVar("R", bound=ModelRequest)


class ModelOrder(Struct, kw_only=True):
    input: Json
    #: Options of the task, in place of those in the request's body.
    options: Json = {}
    record: ResponseRecord | None = None
    #: Whether the same request may make another order later, as a conversation moves on.
    may_vary: bool = False


class ModelCall(ABC, Generic[R]):
    layout: ClassVar[OptionLayout]
    request_type: type[R]

    def __init__(self, backend: GatewayBackend, body: bytes, sender: Sender) -> None:
        self._backend, self._body, self._sender = backend, body, sender
        self._given = wire.decode(body, Json)
        self.layout.refuse_stray_options(self._given)
        self._request = wire.convert(self._given, self.request_type)
        self._key = backend.options.key_in(self._given)
        #: The output that is the answer's text. Without one, the text is all outputs as JSON.
        self._text_field: str | None = None
        #: Set once there is a task.
        self.task_id = ""

    @property
    @abstractmethod
    def _wants_json(self) -> bool: ...

    @property
    def _is_background(self) -> bool:
        return False

    @abstractmethod
    def _require_possible(self, offering: Offering) -> None: ...

    @abstractmethod
    async def _messages(self) -> Messages: ...

    @abstractmethod
    async def _order(self, offering: Offering, messages: Messages) -> ModelOrder: ...

    @abstractmethod
    def _whole(self, task: Task) -> Json: ...

    @abstractmethod
    def _opening(self, task: Task) -> bytes: ...

    @abstractmethod
    def _piece(self, task: Task, text: str) -> bytes: ...

    @abstractmethod
    def _closing(self, task: Task) -> bytes: ...

    @abstractmethod
    def _failure(self, task: Task, error: NoResult | PieceworkError) -> bytes: ...

    async def answer(self) -> Json | AsyncIterator[bytes]:
        """The answer, or its server-sent events. Raises `NoResult`."""
        backend, request, agent = self._backend, self._request, self._given.get("agent")
        offering = await backend.catalog.offering(request.model, str(agent) if agent else None)
        self._require_possible(offering)
        if not self._wants_json:
            self._text_field = text_field(offering.outputs, backend.files)
        task = await self._begin(offering)
        self.task_id = task.id
        may_go_on = self._is_background or (request.stream and not is_finished_or_asking(task))
        if not (has_result(task) or may_go_on):
            raise NoResult(task)
        return self._events(task, offering) if request.stream else self._whole(task)

    async def _begin(self, offering: Offering) -> Task:
        backend, is_stream = self._backend, bool(self._request.stream)
        most = 0 if self._is_background else backend.wait_seconds
        seconds = self._sender.wait_seconds(most, is_stream=is_stream)
        messages = await self._messages()
        if task_id := self._request.reply_to:
            is_relayed = is_stream and offering.capability.streams
            return await self._reply(task_id, messages, 0 if is_relayed else seconds)
        order = await self._order(offering, messages)
        options = self._given | {"metadata": self._request.labels()} | order.options
        request = backend.options.call(offering.id, order.input, options)
        digest = self._digest() if order.may_vary or not self._key else None
        changes_state = bool(offering.capability.effects or self._given.get("conversation"))
        how = self._key or self._sender.unkeyed(changes_state=changes_state)
        return await backend.submit(
            request, how, seconds, is_relayed=is_stream, digest=digest, record=order.record
        )

    async def _remembers(self, conversation: object, messages: Messages) -> bool:
        """Whether the conversation's agent has had the earlier turns, and keeps a state."""
        if not (isinstance(conversation, str) and conversation.isprintable()):
            return False
        turns = messages.earlier_turns
        return turns > 0 and await self._backend.threads.remembers(conversation, turns)

    def _digest(self) -> str:
        digest = sha256(wire.encode(self._backend.options))
        digest.update(self._body)
        return digest.hexdigest()

    async def _reply(self, task_id: str, messages: Messages, wait_seconds: float) -> Task:
        backend, contents = self._backend, messages.last()
        asking = await backend.task(task_id, 0)
        asked = backend.catalog.asked(asking, asking.questions)
        input = await with_files(asked, contents, backend.files)
        said = {"message": contents.text, "input": input, "question": self._request.question_id}
        return await backend.reply(task_id, wire.convert(said, Reply), wait_seconds)

    async def _events(self, task: Task, offering: Offering) -> AsyncIterator[bytes]:
        """The content comes in one piece once it is verified, unless its agent streams it."""
        yield self._opening(task)
        content = StreamedContent(self._text_field)
        try:
            if not is_finished_or_asking(task):
                async with aclosing(self._backend.follow(task.id)) as changes:
                    async for change in changes:
                        if isinstance(change, Task) and is_finished_or_asking(task := change):
                            break
                        piece = content.add(change) if isinstance(change, Event) else ""
                        yield self._piece(task, piece) if piece else _comment(change)
            rest = self._last_piece(task, content)
            yield (self._piece(task, rest) if rest else b"") + self._closing(task)
        except NoResult as failure:
            yield self._failure(task, failure)
        except (asyncio.CancelledError, GeneratorExit):
            # This is how a chat client stops an answer.
            if content.has_begun and self._may_cancel(task, offering):
                self._backend.cancel_later(task.id)
            raise
        except Exception as fault:
            yield self._failure(task, self._backend.explain(fault))

    def _may_cancel(self, task: Task, offering: Offering) -> bool:
        goes_on = self._key or self._is_background or offering.capability.effects
        return not (goes_on or is_finished_or_asking(task))

    def _last_piece(self, task: Task, content: StreamedContent) -> str:
        if not has_result(task):
            raise NoResult(task)
        if not content.has_begun:
            return content_of(task.output, self._text_field)
        if (rest := content.rest(task.output)) is None:
            raise Conflict("The text so far was withdrawn. Get the result at /v1/tasks/ID.")
        return rest


def tokens_of(task: Task) -> tuple[int, int]:
    """The tokens of input and of output that the task's agents reported. None are estimated.

    OpenAI counts all of a model's work but reading as output, so a total with no parts is that.
    """
    reported = [step.tokens for step in task.steps if step.tokens]
    input = sum(each.input for each in reported)
    return input, sum(each.total for each in reported) - input


def _comment(change: Task | Event | None) -> bytes:
    """The protocol has no place for progress. A comment keeps the connection alive, too."""
    message = change.message if isinstance(change, Event) else None
    return f": {' '.join((message or 'waiting').split())}\n\n".encode()


def data_line(data: Json) -> bytes:
    return b"data: %b\n\n" % wire.encode(data)
