"""A request's messages, in the same form for both APIs. The agent gets them all, or none."""

import re
from base64 import b64decode

from msgspec import Struct

from piecework_adapters.gateways.backend import Attachment, Json, Offering
from piecework_adapters.gateways.payloads import MessageContents, UnwantedFile
from piecework_schemas.errors import InvalidRequest, quoted

#: The dictionary's field for what is said to an agent in a chat.
MESSAGE = "message"
SEPARATOR = "\n\n"
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")


class Message(Struct):
    #: Empty for a text that is a transcript already.
    role: str
    texts: list[str]
    files: list[Attachment | str] = []
    name: str | None = None

    @property
    def is_blank(self) -> bool:
        return not self.files and all(text.isspace() or not text for text in self.texts)

    @property
    def instructs(self) -> bool:
        return self.role in ("system", "developer")

    def in_transcript(self) -> str:
        speaker = f"{self.role} ({self.name})" if self.name else self.role
        return (f"{speaker}: " if speaker else "") + "\n".join(self.texts)


class Messages:
    def __init__(
        self, key: str, messages: list[Message], fields: Json, first_new: int | None = None
    ) -> None:
        """`key` is their place in the request, and `fields` the input that came beside them.

        Earlier turns end at the index `first_new`, or else at the user's last message.
        """
        self._key, self._messages, self._fields = key, messages, fields
        places = [index for index, each in enumerate(messages) if each.role == "user"]
        if not places:
            raise no_user_message(key)
        self._last = places[-1]
        self._first_new = first_new or self._last

    @property
    def earlier_turns(self) -> int:
        """How many turns there are before the user's last message."""
        earlier = self._messages[: self._last]
        return max(sum(each.role == role for each in earlier) for role in ("user", "assistant"))

    def last(self) -> MessageContents:
        """Only the user's last message."""
        last = self._messages[self._last]
        return MessageContents(last.texts, self._fields, last.files)

    def contents_for(self, offering: Offering, *, is_remembered: bool) -> MessageContents:
        """`is_remembered` says that the agent has had the earlier turns, and keeps them itself."""
        said = self.said(is_remembered=is_remembered)
        if len(said) == 1:
            return self.last()
        if MESSAGE in self._fields or not takes_message(offering):
            raise InvalidRequest(
                f'{self._key}: "{offering.id}" has no field for a system message, instructions or '
                "other turns, so its agent would not get them. Send only the user's message."
            )
        if offering.capability.effects and sum(not each.instructs for each in said) > 1:
            raise InvalidRequest(
                f'{self._key}: "{offering.id}" has effects, and might act on the earlier turns '
                'again. Send only the last one, or give the same "conversation" from the first '
                "turn on."
            )
        transcript = SEPARATOR.join(each.in_transcript() for each in said)
        files = [file for each in said for file in each.files]
        return MessageContents([], self._fields | {MESSAGE: transcript}, files)

    def said(self, *, is_remembered: bool) -> list[Message]:
        """The messages that the agent is to get."""
        return [
            each
            for index, each in enumerate(self._messages)
            if index == self._last or not each.is_blank
            if index >= self._first_new or each.instructs or not is_remembered
        ]


def takes_message(offering: Offering) -> bool:
    return any(field.name == MESSAGE for field in offering.inputs.fields)


def no_user_message(key: str) -> InvalidRequest:
    return InvalidRequest(f'{key}: there must be a message whose role is "user", with content.')


def unreadable_part(kind: str) -> UnwantedFile:
    return UnwantedFile(f"A part of type {quoted(kind)} cannot be read. Send text or a file.")


def attachment(name: str, url: str) -> Attachment:
    if not (prefix := _DATA_URL.match(url[:1000])):
        raise UnwantedFile("The marketplace fetches no file. Send it as data:TYPE;base64,CONTENT.")
    try:
        content = b64decode(url[prefix.end() :], validate=True)
    except ValueError:
        raise InvalidRequest(f"The content of {quoted(name)} is not base64.") from None
    return Attachment(name, prefix[1] or "application/octet-stream", content)
