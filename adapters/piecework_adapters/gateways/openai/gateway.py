"""The OpenAI-compatible gateway: capabilities as models, and tasks as chat completions."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing

from piecework_adapters.gateways.backend import (
    GatewayBackend,
    Json,
    Offering,
    UnkeyedRequest,
)
from piecework_adapters.gateways.openai.chat_request import LAYOUT, ChatRequest
from piecework_adapters.gateways.openai.content import StreamedContent
from piecework_adapters.gateways.payloads import (
    accounting_of,
    as_json,
    has_result,
    input_for,
    output_text,
    receipt_of,
    text_field,
    why_no_result,
    with_files,
)
from piecework_schemas import limits, wire
from piecework_schemas.errors import Conflict
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Event, Task, is_finished_or_asking

#: A task that fails this soon gets an HTTP status of its own, even in a stream.
_SECONDS_BEFORE_STREAM = 5
_RETRY_MARGIN_SECONDS = 1
#: A task is billed by its price, not by tokens. Many clients insist on these keys.
_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}
_STATUSES = {
    "invalid_input": 422,
    "input_required": 409,
    "cancelled": 409,
    "erased": 410,
    "unfinished": 504,
}
_NEXT_STEPS = {
    "input_required": ' Answer in a new request, with "reply_to" set to the id of the task.',
    "unfinished": " Get it at /v1/tasks/ID, or stream the next one.",
}


class NoCompletion(Exception):
    """The task was accepted but has no result. Repeating the request would order another task."""

    def __init__(self, task: Task) -> None:
        problem = why_no_result(task)
        self.status = _STATUSES.get(problem.code, 502)
        detail = problem.detail + _NEXT_STEPS.get(problem.code, "")
        self.body = error_body(self.status, problem.code, detail)
        self.body["error"]["receipt"] = receipt_of(task)


def error_body(status: int, code: str, detail: str) -> Json:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": detail, "type": kind, "param": None, "code": code}}


async def models(backend: GatewayBackend) -> Json:
    page = await backend.catalog.page(None, limits.LISTED_MODELS, None)
    return {"object": "list", "data": [model_of(offering) for offering in page.items]}


def model_of(offering: Offering) -> Json:
    return {
        "id": offering.id,
        "object": "model",
        "created": int(offering.published_at.timestamp()),
        "owned_by": offering.listing.partition("/")[0],
        "description": offering.description(),
        "input_schema": offering.inputs.schema(),
        "output_schema": offering.outputs.schema(),
        "effects": offering.capability.effects,
    }


class Completion:
    def __init__(
        self,
        backend: GatewayBackend,
        body: bytes,
        *,
        retries: int | None,
        received: tuple[str, ...],
    ) -> None:
        """`retries` is how often the client has tried before, where it counts its tries."""
        self._backend = backend
        self._request = wire.decode(body, ChatRequest)
        self._given = wire.decode(body, Json)
        LAYOUT.refuse_stray_options(self._given)
        self._unkeyed = UnkeyedRequest(
            body=body,
            is_retry=bool(retries),
            patience_seconds=0 if retries is None else _seconds_until_retry(retries),
            received=received,
        )
        #: Set once there is a task.
        self.task_id = ""

    async def answer(self) -> Json | AsyncIterator[bytes]:
        """The completion, or its server-sent events. Raises `NoCompletion`."""
        backend, request, agent = self._backend, self._request, self._given.get("agent")
        offering = await backend.catalog.offering(request.model, str(agent) if agent else None)
        request.require_possible(offering)
        seconds = min(backend.wait_seconds, _SECONDS_BEFORE_STREAM)
        task = await self._begin(offering, seconds if request.stream else backend.wait_seconds)
        self.task_id = task.id
        if request.stream and (has_result(task) or not is_finished_or_asking(task)):
            return self._events(task, offering)
        message = {"role": "assistant", "content": self._content(task, offering), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        whole = {"choices": [choice], "usage": _USAGE}
        return self._envelope(task, "chat.completion") | whole | _result_of(task)

    async def _begin(self, offering: Offering, wait_seconds: float) -> Task:
        backend = self._backend
        if task_id := self._request.reply_to:
            contents = self._request.last_message()
            asking = await backend.task(task_id, 0)
            asked = backend.catalog.asked(asking, asking.questions)
            input = await with_files(asked, contents, backend.files)
            said = {"message": contents.text, "input": input, "question": self._request.question_id}
            seconds = 0 if self._request.stream and offering.capability.streams else wait_seconds
            return await backend.reply(task_id, wire.convert(said, Reply), seconds)
        contents = self._request.contents_for(offering, is_remembered=await self._is_remembered())
        input = await input_for(offering, contents, backend.files)
        request = backend.options.call(offering.id, input, self._given)
        how = backend.options.key_in(self._given) or self._unkeyed
        return await backend.submit(
            request, how, wait_seconds, is_relayed=bool(self._request.stream)
        )

    async def _is_remembered(self) -> bool:
        name, turns = self._given.get("conversation"), self._request.earlier_turns
        if not (turns and isinstance(name, str) and name.isprintable()):
            return False
        return await self._backend.threads.remembers(name, turns)

    async def _events(self, task: Task, offering: Offering) -> AsyncIterator[bytes]:
        """The content comes in one piece once it is verified, unless its agent streams it."""
        yield self._chunk(task, {"role": "assistant", "content": ""})
        field = text_field(offering.outputs, self._backend.files)
        content = StreamedContent(None if self._request.wants_json else field)
        try:
            if not is_finished_or_asking(task):
                async with aclosing(self._backend.follow(task.id)) as changes:
                    async for change in changes:
                        if isinstance(change, Task) and is_finished_or_asking(task := change):
                            break
                        piece = content.add(change) if isinstance(change, Event) else ""
                        yield self._chunk(task, {"content": piece}) if piece else _comment(change)
            yield self._final_events(task, self._last_piece(task, offering, content))
        except NoCompletion as failure:
            yield _event(failure.body)
        except (asyncio.CancelledError, GeneratorExit):
            # This is how a chat client stops an answer.
            if content.has_begun and self._may_cancel(task, offering):
                self._backend.cancel_later(task.id)
            raise
        except Exception as fault:
            error = self._backend.explain(fault)
            yield _event(error_body(500, error.code, f"{error.detail} The task is {task.id}."))

    def _may_cancel(self, task: Task, offering: Offering) -> bool:
        is_keyed = self._backend.options.key_in(self._given)
        return not (is_keyed or offering.capability.effects or is_finished_or_asking(task))

    def _last_piece(self, task: Task, offering: Offering, content: StreamedContent) -> str:
        if not (content.has_begun and has_result(task)):
            return self._content(task, offering)
        if (rest := content.rest(task.output)) is None:
            raise Conflict("The text so far was withdrawn. Get the result at /v1/tasks/ID.")
        return rest

    def _final_events(self, task: Task, last_piece: str) -> bytes:
        events = [self._chunk(task, {"content": last_piece})] if last_piece else []
        events.append(self._chunk(task, {}, "stop", **_result_of(task)))
        if self._request.wants_usage:
            events.append(self._chunk(task, {}, choices=[], usage=_USAGE))
        return b"".join([*events, b"data: [DONE]\n\n"])

    def _content(self, task: Task, offering: Offering) -> str:
        if not has_result(task):
            raise NoCompletion(task)
        words = output_text(task.output, offering.outputs, self._backend.files)
        return as_json(task.output) if words is None or self._request.wants_json else words

    def _chunk(
        self, task: Task, delta: Json, finish_reason: str | None = None, **more: object
    ) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return _event(self._envelope(task, "chat.completion.chunk") | {"choices": [choice]} | more)

    def _envelope(self, task: Task, kind: str) -> Json:
        created = int(task.created_at.timestamp())
        return {"id": task.id, "object": kind, "created": created, "model": self._request.model}


def _seconds_until_retry(retries: int) -> float:
    """The official clients pause for half a second, and twice as long each time, up to 8."""
    return float(0.5 * 2 ** min(retries, 4) + _RETRY_MARGIN_SECONDS)


def _result_of(task: Task) -> Json:
    return {"output": task.output, **accounting_of(task)}


def _comment(change: Task | Event | None) -> bytes:
    """The protocol has no place for progress. A comment keeps the connection alive, too."""
    message = change.message if isinstance(change, Event) else None
    return f": {' '.join((message or 'waiting').split())}\n\n".encode()


def _event(data: Json) -> bytes:
    return b"data: " + wire.encode(data) + b"\n\n"
