"""A request of OpenAI's Responses API, and its input items as messages."""

from typing import Any

from msgspec import Struct, field

from piecework_adapters.gateways.backend import Attachment, Json, Offering
from piecework_adapters.gateways.openai.messages import Message, attachment, unreadable_part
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
from piecework_adapters.gateways.payloads import as_json
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.names import Label
from piecework_schemas.requests import Fields

LAYOUT = OptionLayout(
    homes=((),),
    home_name=OPTIONS_HOME,
    others=("fields", "reply_to", "question_id"),
    data=(("tools",), ("text",)),
)
_TEXTS = ("input_text", "output_text")
#: The tools that a client runs itself, if it is asked to. OpenAI runs the others.
_CLIENT_TOOLS = ("function", "custom", "namespace")


class _Part(Struct):
    type: str
    text: str = ""
    file_id: str | None = None
    image_url: str | None = None
    file_url: str | None = None
    file_data: str | None = None
    filename: str | None = None

    def as_file(self) -> Attachment | str:
        if self.type == "input_image":
            return self.file_id or attachment("image", self.image_url or "")
        if self.type == "input_file":
            url = self.file_data or self.file_url or ""
            return self.file_id or attachment(self.filename or "file", url)
        raise unreadable_part(self.type)


class Item(Struct):
    type: str | None = None
    id: str | None = None
    role: str | None = None
    content: str | list[_Part] | None = None
    name: str | None = None
    arguments: Any = None
    output: str | list[_Part] | None = None

    @property
    def reference(self) -> str | None:
        """The id of the earlier answer that it stands for, if it only names one."""
        return self.id if self.type == "item_reference" or not (self.type or self.role) else None

    def read(self) -> Message:
        match self.type:
            case "message" | None if self.role and self.content is not None:
                return _message(self.role, self.content)
            case "message" | "item_reference" | None:
                raise InvalidRequest("input: an item needs a role and content, or else an id.")
            case "function_call":
                call = {"name": self.name, "arguments": self.arguments}
                return Message("assistant", [as_json(call)])
            case "function_call_output":
                return _message("tool", self.output or "")
            case "reasoning":
                # It is another model's private working, and no part of what was said.
                return Message("", [])
        raise InvalidRequest(
            f"input: an item of type {quoted(self.type)} cannot be passed to an agent. "
            "Send messages, function calls and their outputs."
        )


class _Format(Struct):
    type: FormatType
    schema: Shape | None = None


class _Text(Struct):
    format: _Format | None = None


class _Tool(Struct):
    type: str


class _Conversation(Struct):
    id: Label


class ResponseRequest(ModelRequest, kw_only=True):
    input: str | list[Item]
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: Label | _Conversation | None = None
    store: bool | None = None
    background: bool | None = None
    text: _Text | None = None
    tools: list[_Tool] | None = None
    include: list[str] | None = None
    top_logprobs: int | None = None
    prompt: Json | None = None
    moderation: Json | None = None
    #: The marketplace's own: more fields.
    fields: Fields = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.background and self.store is False:
            raise ValueError("a background response must be stored, or it could not be retrieved")
        if self.previous_response_id and self.conversation:
            raise ValueError("give previous_response_id or conversation, but not both")

    @property
    def items(self) -> list[Item]:
        given = self.input
        return [Item(role="user", content=given)] if isinstance(given, str) else given

    @property
    def format(self) -> _Format:
        return (self.text and self.text.format) or _Format("text")

    @property
    def conversation_name(self) -> str | None:
        given = self.conversation
        return given.id if isinstance(given, _Conversation) else given

    def require_possible(self, offering: Offering) -> None:
        refuse_demands(
            {
                "tool_choice": demands_a_call(self.tool_choice),
                "tools": any(tool.type not in _CLIENT_TOOLS for tool in self.tools or ()),
                "include": "message.output_text.logprobs" in (self.include or ()),
                "top_logprobs": self.top_logprobs,
                "prompt": self.prompt,
                "moderation": self.moderation,
            }
        )
        require_shape("text.format", self.format.schema, offering)


def _message(role: str, content: str | list[_Part]) -> Message:
    if isinstance(content, str):
        return Message(role, [content])
    texts = [part.text for part in content if part.type in _TEXTS]
    files = [part.as_file() for part in content if part.type not in (*_TEXTS, "refusal")]
    return Message(role, texts, files)
