"""Creates a response in OpenAI's Responses API: the turns before it, its order and its events."""

from itertools import count
from secrets import token_hex

from piecework_adapters.gateways.backend import (
    GatewayBackend,
    Json,
    Offering,
    ResponseRecord,
    StoredOrder,
)
from piecework_adapters.gateways.openai.errors import NoResult
from piecework_adapters.gateways.openai.messages import (
    SEPARATOR,
    Message,
    Messages,
    no_user_message,
    takes_message,
)
from piecework_adapters.gateways.openai.model_call import ModelCall, ModelOrder, data_line
from piecework_adapters.gateways.openai.response_request import LAYOUT, Item, ResponseRequest
from piecework_adapters.gateways.openai.retries import Sender
from piecework_adapters.gateways.openai.stored_responses import (
    ITEM_PREFIX,
    answer_in,
    asked_in,
    error_of,
    message_item,
    response_of,
    stored,
    text_part,
    unfinished_response,
)
from piecework_adapters.gateways.payloads import input_for
from piecework_schemas import limits
from piecework_schemas.errors import PieceworkError, TooLarge
from piecework_schemas.tasks import Task

#: The dictionary's field for what an agent says in a chat.
_REPLY = "reply"


class ModelResponse(ModelCall[ResponseRequest]):
    request_type = ResponseRequest
    layout = LAYOUT

    def __init__(self, backend: GatewayBackend, body: bytes, sender: Sender) -> None:
        super().__init__(backend, body, sender)
        self._instructions = Message("system", [self._request.instructions or ""])
        self._previous: StoredOrder | None = None
        self._numbers = count()
        self._pieces: list[str] = []

    @property
    def _wants_json(self) -> bool:
        return self._request.format.type != "text"

    @property
    def _is_background(self) -> bool:
        return bool(self._request.background)

    def _require_possible(self, offering: Offering) -> None:
        self._request.require_possible(offering)

    async def _messages(self) -> Messages:
        earlier = [] if self._request.reply_to else await self._earlier_turns()
        messages = await self._read(self._request.items)
        if all(each.role != "user" for each in messages):
            raise no_user_message("input")
        known = 1 + len(earlier) if earlier else None
        every = [self._instructions, *earlier, *messages]
        return Messages("input", every, self._request.fields, known)

    async def _read(self, items: list[Item]) -> list[Message]:
        if sum(bool(item.reference) for item in items) > limits.ITEM_REFERENCES:
            raise TooLarge(
                f"input may refer to {limits.ITEM_REFERENCES} earlier answers. Send their text "
                '(in the AI SDK, with "store": false), or use previous_response_id.'
            )
        messages, referred_chars = [], 0
        for item in items:
            if not item.reference:
                messages.append(item.read())
                continue
            id = item.reference.removeprefix(ITEM_PREFIX)
            _, record = await stored(self._backend, id)
            messages.append(await answer_in(self._backend, id, record))
            if (referred_chars := referred_chars + len(messages[-1].texts[0])) > limits.TASK_BYTES:
                raise TooLarge("The answers that input refers to are more than a task may hold.")
        return messages

    async def _earlier_turns(self) -> list[Message]:
        """The last turn's input has all that came before it."""
        backend, request = self._backend, self._request
        if request.previous_response_id:
            self._previous, _ = await stored(backend, request.previous_response_id)
        elif name := request.conversation_name:
            self._previous = await backend.responses.last_answered(name)
        if not (previous := self._previous):
            return []
        record = previous.record or ResponseRecord(text_field=_REPLY)
        return [asked_in(previous, record), await answer_in(backend, previous.id, record)]

    async def _order(self, offering: Offering, messages: Messages) -> ModelOrder:
        conversation = self._conversation(offering)
        is_remembered = await self._agent_has_history(offering, conversation, messages)
        contents = messages.contents_for(offering, is_remembered=is_remembered)
        input = await input_for(offering, contents, self._backend.files)
        options: Json = {"conversation": conversation}
        if is_remembered and conversation and (id := self._request.previous_response_id):
            options["after"] = await self._backend.responses.turn_to_follow(id)
        if self._request.store is False:
            return ModelOrder(input=input, options=options, may_vary=bool(conversation))
        files = filter(self._backend.files.is_file, offering.inputs.fields)
        record = self._record()
        record.file_fields = tuple(field.name for field in files if field.name in input)
        if len(messages.said(is_remembered=is_remembered)) > 1:
            skipped = self._instructions.in_transcript() + SEPARATOR
            record.transcript_start = 0 if self._instructions.is_blank else len(skipped)
        return ModelOrder(input=input, options=options, record=record, may_vary=bool(conversation))

    def _conversation(self, offering: Offering) -> str | None:
        """A stored chat begins one, so that its agent has its state if the chat goes on."""
        request, previous = self._request, self._previous
        if request.conversation_name:
            return request.conversation_name
        if previous and previous.request.capability == offering.id:
            return previous.request.conversation
        is_chat = takes_message(offering) and any(f.name == _REPLY for f in offering.outputs.fields)
        if is_chat and request.store is not False and self._given.get("agree") in (None, 1):
            return f"conv_{token_hex(16)}"
        return None

    async def _agent_has_history(
        self, offering: Offering, conversation: str | None, messages: Messages
    ) -> bool:
        """An agent with effects must not be told again of turns that it has acted on."""
        if not (previous := self._previous):
            return await self._remembers(self._request.conversation_name, messages)
        if not conversation or previous.request.capability != offering.id:
            return False
        threads = self._backend.threads
        return bool(offering.capability.effects) or await threads.remembers(conversation, 1)

    def _record(self) -> ResponseRecord:
        return ResponseRecord(
            text_field=self._text_field,
            previous_id=self._request.previous_response_id,
            is_background=self._is_background,
        )

    def _whole(self, task: Task) -> Json:
        return response_of(task, self._request.model, self._record())

    def _opening(self, task: Task) -> bytes:
        response = unfinished_response(task, self._request.model, self._record())
        item = message_item(task, "in_progress", [])
        return b"".join(
            [
                self._event("created", response=response),
                self._event("in_progress", response=response),
                self._event("output_item.added", output_index=0, item=item),
                self._in_part(task, "content_part.added", part=text_part("")),
            ]
        )

    def _piece(self, task: Task, text: str) -> bytes:
        self._pieces.append(text)
        return self._in_part(task, "output_text.delta", delta=text, logprobs=[])

    def _closing(self, task: Task) -> bytes:
        response = self._whole(task)
        # Streamed JSON has its keys in another order than the result.
        part = text_part("".join(self._pieces))
        [item] = response["output"] = [message_item(task, "completed", [part])]
        return b"".join(
            [
                self._in_part(task, "output_text.done", text=part["text"], logprobs=[]),
                self._in_part(task, "content_part.done", part=part),
                self._event("output_item.done", output_index=0, item=item),
                self._event("completed", response=response),
            ]
        )

    def _failure(self, task: Task, error: NoResult | PieceworkError) -> bytes:
        """A question ends the stream as a failure too, since clients take the rest for answers."""
        ending = {"status": "failed", "error": error_of(error), "output": []}
        return self._event("failed", response=self._whole(task) | ending)

    def _in_part(self, task: Task, kind: str, **more: object) -> bytes:
        item_id = ITEM_PREFIX + task.id
        return self._event(kind, item_id=item_id, output_index=0, content_index=0, **more)

    def _event(self, kind: str, **more: object) -> bytes:
        event = {"type": f"response.{kind}", "sequence_number": next(self._numbers), **more}
        return f"event: response.{kind}\n".encode() + data_line(event)
