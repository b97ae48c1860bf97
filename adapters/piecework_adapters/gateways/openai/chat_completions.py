"""OpenAI's Chat Completions API: its request, its answer and its chunks."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from piecework_adapters.gateways.backend import Attachment, Json, Offering
from piecework_adapters.gateways.openai.content import content_of
from piecework_adapters.gateways.openai.errors import NoResult, error_body
from piecework_adapters.gateways.openai.messages import (
    Message,
    Messages,
    attachment,
    no_user_message,
    unreadable_part,
)
from piecework_adapters.gateways.openai.model_call import (
    ModelCall,
    ModelOrder,
    data_line,
    tokens_of,
)
from piecework_adapters.gateways.openai.model_request import (
    OPTIONS_HOME,
    FormatType,
    ModelRequest,
    Shape,
    demands_a_call,
    refuse_demands,
    require_shape,
)
from piecework_adapters.gateways.options import OptionLayout
from piecework_adapters.gateways.payloads import accounting_of, as_json, input_for
from piecework_schemas.errors import PieceworkError
from piecework_schemas.requests import Fields
from piecework_schemas.tasks import Task


class _Image(Struct):
    url: str


class _File(Struct):
    file_id: str | None = None
    file_data: str = ""
    filename: str = "file"


class _Part(Struct):
    type: str
    text: str = ""
    image_url: _Image | None = None
    file: _File | None = None

    def as_file(self) -> Attachment | str:
        if self.file:
            return self.file.file_id or attachment(self.file.filename, self.file.file_data)
        if self.image_url:
            return attachment("image", self.image_url.url)
        raise unreadable_part(self.type)


class _Message(Struct):
    role: str
    content: str | list[_Part] | None = None
    name: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Json | None = None

    def read(self) -> Message:
        content = self.content
        parts = [_Part("text", content)] if isinstance(content, str) else content or []
        texts = [part.text for part in parts if part.type == "text"]
        calls = [as_json(each) for each in (self.tool_calls, self.function_call) if each]
        files = [part.as_file() for part in parts if part.type not in ("text", "refusal")]
        return Message(self.role, texts + calls, files, self.name)


class _NamedSchema(Struct):
    schema: Shape | None = None


class _Format(Struct):
    type: FormatType
    json_schema: _NamedSchema | None = None


class _StreamOptions(Struct):
    include_usage: bool | None = None


class _ChatRequest(ModelRequest, kw_only=True):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    n: Literal[1] | None = None
    response_format: _Format | None = None
    stream_options: _StreamOptions | None = None
    function_call: str | Json | None = None
    modalities: list[str] | None = None
    logprobs: bool | None = None
    web_search_options: Json | None = None
    #: The marketplace's own: more fields.
    input: Fields = field(default_factory=dict)


class ChatCompletion(ModelCall[_ChatRequest]):
    request_type = _ChatRequest
    layout = OptionLayout(
        homes=((),),
        home_name=OPTIONS_HOME,
        others=("input", "reply_to", "question_id"),
        data=(
            *(("tools",), ("functions",), ("response_format",), ("logit_bias",)),
            ("messages", "tool_calls"),
        ),
    )

    @property
    def _wants_json(self) -> bool:
        format = self._request.response_format
        return format is not None and format.type != "text"

    def _require_possible(self, offering: Offering) -> None:
        request = self._request
        refuse_demands(
            {
                "tool_choice": demands_a_call(request.tool_choice),
                "function_call": demands_a_call(request.function_call),
                "modalities": set(request.modalities or ()) - {"text"},
                "logprobs": request.logprobs,
                "web_search_options": request.web_search_options is not None,
            }
        )
        if named := request.response_format and request.response_format.json_schema:
            require_shape("response_format", named.schema, offering)

    async def _messages(self) -> Messages:
        given = self._request.messages
        if (own := [each for each in given if each.role == "user"]) and own[-1].content is None:
            raise no_user_message("messages")
        return Messages("messages", [each.read() for each in given], self._request.input)

    async def _order(self, offering: Offering, messages: Messages) -> ModelOrder:
        is_remembered = await self._remembers(self._given.get("conversation"), messages)
        contents = messages.contents_for(offering, is_remembered=is_remembered)
        return ModelOrder(input=await input_for(offering, contents, self._backend.files))

    def _whole(self, task: Task) -> Json:
        content = content_of(task.output, self._text_field)
        message = {"role": "assistant", "content": content, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        whole = {"choices": [choice], "usage": _usage(task)}
        return self._envelope(task, "chat.completion") | whole | _result_of(task)

    def _opening(self, task: Task) -> bytes:
        return self._chunk(task, {"role": "assistant", "content": ""})

    def _piece(self, task: Task, text: str) -> bytes:
        return self._chunk(task, {"content": text})

    def _closing(self, task: Task) -> bytes:
        events = [self._chunk(task, {}, "stop", **_result_of(task))]
        if self._request.stream_options and self._request.stream_options.include_usage:
            events.append(self._chunk(task, {}, choices=[], usage=_usage(task)))
        return b"".join([*events, b"data: [DONE]\n\n"])

    def _failure(self, task: Task, error: NoResult | PieceworkError) -> bytes:
        if isinstance(error, NoResult):
            return data_line(error.body(self._sender.final_status(error.status)))
        detail = f"{error.detail} The task is {task.id}."
        return data_line(error_body(self._sender.final_status(500), error.code, detail))

    def _chunk(
        self, task: Task, delta: Json, finish_reason: str | None = None, **more: object
    ) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        envelope = self._envelope(task, "chat.completion.chunk")
        return data_line(envelope | {"choices": [choice]} | more)

    def _envelope(self, task: Task, kind: str) -> Json:
        created = int(task.created_at.timestamp())
        return {"id": task.id, "object": kind, "created": created, "model": self._request.model}


def _usage(task: Task) -> Json:
    input, output = tokens_of(task)
    return {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}


def _result_of(task: Task) -> Json:
    return {"output": task.output, **accounting_of(task)}
