"""A request for a chat completion. Settings for sampling and tools mean nothing to a task."""

import re
from base64 import b64decode
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_adapters.doors.counter import Attachment
from piecework_adapters.doors.inputs import Contents, UnwantedFile
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.names import Id
from piecework_schemas.requests import Fields

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")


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


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]


class _StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Struct):
    model: str
    messages: Annotated[list[_Message], Meta(min_length=1)]
    n: Literal[1] | None = None
    response_format: _Format | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    #: These two are the marketplace's own: more fields, and the task whose question is answered.
    input: Fields = {}
    reply_to: Id | None = None

    @property
    def wants_json(self) -> bool:
        return self.response_format is not None and self.response_format.type != "text"

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def contents(self) -> Contents:
        """Of the user's last message. An agent remembers the earlier ones by `conversation`."""
        said = [message.content for message in self.messages if message.role == "user"]
        if not said or said[-1] is None:
            raise InvalidRequest('messages: there must be one whose role is "user", with content.')
        parts = [_Part("text", said[-1])] if isinstance(said[-1], str) else said[-1]
        texts = [part.text for part in parts if part.type == "text"]
        return Contents(texts, self.input, [_file(part) for part in parts if part.type != "text"])


def _file(part: _Part) -> Attachment | str:
    if part.file:
        return part.file.file_id or _attachment(part.file.filename, part.file.file_data)
    if part.image_url:
        return _attachment("image", part.image_url.url)
    raise UnwantedFile(f"A part of type {quoted(part.type)} cannot be read. Send text or a file.")


def _attachment(name: str, url: str) -> Attachment:
    if not (heading := _DATA_URL.match(url[:1000])):
        raise UnwantedFile("The marketplace fetches no file. Send it as data:TYPE;base64,CONTENT.")
    try:
        content = b64decode(url[heading.end() :], validate=True)
    except ValueError:
        raise InvalidRequest(f"The content of {quoted(name)} is not base64.") from None
    return Attachment(name, heading[1] or "application/octet-stream", content)
