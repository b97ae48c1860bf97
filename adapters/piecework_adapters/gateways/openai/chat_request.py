"""Reads a chat completion request. The agent gets every message, or the request is refused.

Sampling settings, and tools that the model need not call, are ignored.
"""

import re
from base64 import b64decode
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from piecework_adapters.gateways.backend import Attachment, Json, Offering
from piecework_adapters.gateways.options import OptionLayout
from piecework_adapters.gateways.payloads import MessageContents, UnwantedFile, as_json
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.names import Id
from piecework_schemas.requests import Fields

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")
_INSTRUCTING_ROLES = ("system", "developer")
#: The dictionary's field for what is said to an agent in a chat.
_MESSAGE = "message"
LAYOUT = OptionLayout(
    homes=((),),
    home_name="at the top of the body (in Python, as extra_body)",
    others=("input", "reply_to", "question_id"),
    data=(
        *(("tools",), ("functions",), ("response_format",), ("logit_bias",)),
        ("messages", "tool_calls"),
    ),
)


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


class _Message(Struct):
    role: str
    content: str | list[_Part] | None = None
    name: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Json | None = None

    @property
    def parts(self) -> list[_Part]:
        return (
            [_Part("text", self.content)] if isinstance(self.content, str) else self.content or []
        )

    @property
    def texts(self) -> list[str]:
        return [part.text for part in self.parts if part.type == "text"]

    @property
    def files(self) -> list[Attachment | str]:
        return [_file(part) for part in self.parts if part.type not in ("text", "refusal")]

    @property
    def is_blank(self) -> bool:
        has_content = any(part.type != "text" or part.text.strip() for part in self.parts)
        return not (has_content or self.tool_calls or self.function_call)

    def in_transcript(self) -> str:
        speaker = f"{self.role} ({self.name})" if self.name else self.role
        calls = [as_json(each) for each in (self.tool_calls, self.function_call) if each]
        return f"{speaker}: " + "\n".join([*self.texts, *calls])


class _Shape(Struct):
    type: str | list[str] = "object"
    properties: Json = {}
    required: list[str] = []
    additionalProperties: bool | Json = True  # noqa: N815


class _NamedSchema(Struct):
    schema: _Shape | None = None


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None


class _StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Struct):
    model: str
    messages: Annotated[list[_Message], Meta(min_length=1)]
    n: Literal[1] | None = None
    response_format: _Format | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tool_choice: str | Json | None = None
    function_call: str | Json | None = None
    modalities: list[str] | None = None
    logprobs: bool | None = None
    web_search_options: Json | None = None
    #: These are the marketplace's own: more fields, and the task and question that are answered.
    input: Fields = {}
    reply_to: Id | None = None
    question_id: str | None = None

    @property
    def wants_json(self) -> bool:
        return self.response_format is not None and self.response_format.type != "text"

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    @property
    def earlier_turns(self) -> int:
        """How many turns the request has before the user's last message."""
        earlier = self.messages[: self._last_of_user()]
        return max(sum(each.role == role for each in earlier) for role in ("user", "assistant"))

    def require_possible(self, offering: Offering) -> None:
        """Refuses a request that demands something which no agent's answer can give."""
        asked = {
            "tool_choice": _demands_a_call(self.tool_choice),
            "function_call": _demands_a_call(self.function_call),
            "modalities": set(self.modalities or ()) - {"text"},
            "logprobs": self.logprobs,
            "web_search_options": self.web_search_options is not None,
        }
        if key := next((key for key, is_asked in asked.items() if is_asked), None):
            raise InvalidRequest(
                f"{key}: an agent answers only with its result. It calls no tools of yours, and "
                f"offers no audio, token probabilities or web search. Leave {key} out."
            )
        named = self.response_format and self.response_format.json_schema
        if named and named.schema and not _fits(named.schema, offering):
            outputs = ", ".join(field.name for field in offering.outputs.fields)
            raise InvalidRequest(
                f'response_format: "{offering.id}" always answers with an object of its own '
                f"fields ({outputs}), which this schema does not describe. "
                "Use those, or json_object."
            )

    def last_message(self) -> MessageContents:
        """Only the user's last message."""
        last = self.messages[self._last_of_user()]
        return MessageContents(last.texts, self.input, last.files)

    def contents_for(self, offering: Offering, *, is_remembered: bool) -> MessageContents:
        """`is_remembered` says that the agent has had the earlier turns, and keeps them itself."""
        last = self._last_of_user()
        said = [
            each
            for index, each in enumerate(self.messages)
            if index == last or not each.is_blank
            if index >= last or each.role in _INSTRUCTING_ROLES or not is_remembered
        ]
        if len(said) == 1:
            return self.last_message()
        if _MESSAGE in self.input or all(f.name != _MESSAGE for f in offering.inputs.fields):
            raise InvalidRequest(
                f'messages: "{offering.id}" has no field for a system message or for other turns, '
                "so its agent would not get them. Send only the user's message."
            )
        if offering.capability.effects and sum(m.role not in _INSTRUCTING_ROLES for m in said) > 1:
            raise InvalidRequest(
                f'messages: "{offering.id}" has effects, and might act on the earlier turns again. '
                'Send only the last one, or give the same "conversation" from the first turn on.'
            )
        transcript = "\n\n".join(each.in_transcript() for each in said)
        files = [file for each in said for file in each.files]
        return MessageContents([], self.input | {_MESSAGE: transcript}, files)

    def _last_of_user(self) -> int:
        places = [index for index, each in enumerate(self.messages) if each.role == "user"]
        if not places or self.messages[places[-1]].content is None:
            raise InvalidRequest('messages: there must be one whose role is "user", with content.')
        return places[-1]


def _demands_a_call(choice: str | Json | None) -> bool:
    match choice:
        case None | "none" | "auto" | {"allowed_tools": {"mode": "auto"}}:
            return False
    return True


def _fits(shape: _Shape, offering: Offering) -> bool:
    """Whether the requested shape matches the outputs, judged by names and simple types."""
    gives = {field.name: field.schema.get("type") for field in offering.outputs.fields}
    promised = {field.name for field in offering.outputs.required}
    if "object" not in shape.type or not gives.keys() >= set(shape.required):
        return False
    if shape.additionalProperties is False and not promised <= shape.properties.keys():
        return False
    for name in gives.keys() & shape.properties.keys():
        described = shape.properties[name]
        types = [gives[name], described.get("type") if isinstance(described, dict) else None]
        is_simple = all(isinstance(each, str) for each in types)
        if is_simple and types[0] != types[1] and types != ["integer", "number"]:
            return False
    return True


def _file(part: _Part) -> Attachment | str:
    if part.file:
        return part.file.file_id or _attachment(part.file.filename, part.file.file_data)
    if part.image_url:
        return _attachment("image", part.image_url.url)
    raise UnwantedFile(f"A part of type {quoted(part.type)} cannot be read. Send text or a file.")


def _attachment(name: str, url: str) -> Attachment:
    if not (prefix := _DATA_URL.match(url[:1000])):
        raise UnwantedFile("The marketplace fetches no file. Send it as data:TYPE;base64,CONTENT.")
    try:
        content = b64decode(url[prefix.end() :], validate=True)
    except ValueError:
        raise InvalidRequest(f"The content of {quoted(name)} is not base64.") from None
    return Attachment(name, prefix[1] or "application/octet-stream", content)
