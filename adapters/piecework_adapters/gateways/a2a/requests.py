"""Reads the A2A gateway's JSON-RPC requests, of version 1.0 or 0.3."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from piecework_adapters.connectors.a2a.answers import camel_keys, part_in
from piecework_adapters.gateways.a2a.data_parts import SEND_AS_TEXT, is_too_large
from piecework_adapters.gateways.a2a.messages import STATES
from piecework_adapters.gateways.a2a.protocol import (
    OLDER_METHODS,
    A2aError,
    Code,
    Json,
    Message,
    Part,
    newer_state,
)
from piecework_adapters.gateways.backend import ThreadQuery
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest

T = TypeVar("T")

_TASKS_WITH_ARTIFACTS_PER_PAGE = 10
#: The levels of JSON above a data part's value: params, message, parts, the part and data.
_LEVELS_ABOVE_DATA = 5
_NEWER_METHODS = {older: newer for newer, older in OLDER_METHODS.items()}
_STREAMING = ("SendStreamingMessage", "SubscribeToTask")
_STATES_BY_NUMBER = (
    *("unspecified", "submitted", "working", "completed", "failed", "canceled"),
    *("input-required", "rejected", "auth-required"),
)
_Filled = Annotated[str, Meta(min_length=1)]
_Length = Annotated[int, Meta(ge=0)]


class _Envelope(Struct):
    jsonrpc: Literal["2.0"]
    method: _Filled
    id: str | int | None = None
    params: Any = None


class _Message(Struct, rename="camel"):
    message_id: _Filled
    role: Literal["ROLE_USER", "ROLE_AGENT", "user", "agent", 1, 2]
    parts: Annotated[list[Json], Meta(min_length=1)]
    task_id: str = ""
    context_id: str = ""
    metadata: Json = {}


class _Configuration(Struct, rename="camel"):
    return_immediately: bool = False
    blocking: bool = True
    task_push_notification_config: Json | None = None
    push_notification_config: Json | None = None


class _Sending(Struct):
    message: Json
    configuration: Json = {}
    metadata: Json = {}


class _Named(Struct, rename="camel"):
    id: _Filled
    history_length: _Length = 0


class _Listing(Struct, rename="camel"):
    context_id: str = ""
    status: str | Annotated[int, Meta(ge=0, lt=len(_STATES_BY_NUMBER))] = 0
    page_size: Annotated[int, Meta(ge=1, le=limits.A2A_PAGE_TASKS)] = 50
    page_token: str = ""
    history_length: _Length = 0
    status_timestamp_after: datetime | None = None
    include_artifacts: bool = False


class Sent(Struct, frozen=True):
    message: Message
    #: The request's own, beside the message's.
    metadata: Json
    waits: bool


class Request:
    """The rest of it may be used once `read` has returned."""

    id: str | int | None = None
    is_older = False
    #: A client of 0.3 that asks for a stream reads no other kind of answer.
    wants_errors_as_events = False

    def read(self, body: bytes, media_type: str, version: str) -> None:
        self.whole = _decoded(body, media_type)
        if isinstance(self.whole, dict) and type(self.whole.get("id")) in (str, int):
            self.id = self.whole["id"]
        try:
            envelope = wire.convert(self.whole, _Envelope)
        except InvalidRequest as fault:
            raise A2aError(Code.INVALID_REQUEST, fault.detail) from None
        self.is_older = envelope.method in _NEWER_METHODS
        #: Under its name in version 1.0.
        self.method = _NEWER_METHODS.get(envelope.method, envelope.method)
        self.wants_errors_as_events = self.is_older and self.method in _STREAMING
        self._params = envelope.params or {}
        if self.method not in OLDER_METHODS and self.method != "ListTasks":
            raise A2aError(Code.METHOD_NOT_FOUND, "There is no such method in A2A 1.0 or 0.3.")
        own = "0.3" if self.is_older else "1.0"
        if (version or "0.3").partition(".")[0] != own[0]:
            detail = f"This method is of version {own}. Send the header A2A-Version: {own}."
            raise A2aError(Code.VERSION_NOT_SUPPORTED, detail)

    def task_id(self) -> str:
        return _as(_Named, self._params).id

    def sent(self) -> Sent:
        sending = _as(_Sending, self._params)
        written, how = _as(_Message, sending.message), _as(_Configuration, sending.configuration)
        if how.task_push_notification_config or how.push_notification_config:
            raise no_push()
        message = Message(
            parts=[*map(_part, written.parts)],
            message_id=written.message_id,
            task_id=written.task_id,
            context_id=_checked_context(written.context_id),
            metadata=written.metadata,
        )
        return Sent(message, sending.metadata, how.blocking and not how.return_immediately)

    def query(self, listing: str) -> ThreadQuery:
        asked = _as(_Listing, self._params)
        if not asked.page_token.isprintable():
            raise InvalidRequest("pageToken must be the nextPageToken of the page before.")
        state = asked.status
        state = state if isinstance(state, str) else newer_state(_STATES_BY_NUMBER[state])
        statuses = tuple(ours for ours, its in STATES.items() if newer_state(its) == state)
        since, size = asked.status_timestamp_after, asked.page_size
        return ThreadQuery(
            listing=listing,
            context=_checked_context(asked.context_id) or None,
            statuses=None if state == newer_state("unspecified") else statuses,
            changed_since=since and since.replace(tzinfo=since.tzinfo or UTC),
            with_output=asked.include_artifacts,
            cursor=asked.page_token or None,
            limit=min(size, _TASKS_WITH_ARTIFACTS_PER_PAGE) if asked.include_artifacts else size,
        )


def no_push() -> A2aError:
    detail = "Push notifications are not supported. Subscribe to the task, or add a webhook."
    return A2aError(Code.PUSH_NOTIFICATION_NOT_SUPPORTED, detail)


def _checked_context(context: str) -> str:
    if len(context) > limits.CONTEXT_CHARS or not context.isprintable():
        raise InvalidRequest(
            f"contextId must be one line of at most {limits.CONTEXT_CHARS} characters."
        )
    return context


def _as(kind: type[T], written: object) -> T:
    """Protobuf's JSON may have a key in snake case, null for an unset one, and "5" for 5."""
    keyed = camel_keys(written) if isinstance(written, dict) else written
    return wire.convert(keyed, kind, strict=False)


def _part(written: Json) -> Part:
    try:
        part = part_in(written)
    except ValueError:
        raise InvalidRequest("A part's text must be a string, and its bytes Base64.") from None
    if not part:
        raise InvalidRequest("A part needs one of text, data, raw and url.")
    return part


def _decoded(body: bytes, media_type: str) -> object:
    try:
        value = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as fault:
        if "json" not in media_type.lower():
            detail = "Send JSON, as Content-Type: application/json."
            raise A2aError(Code.CONTENT_TYPE_NOT_SUPPORTED, detail) from None
        raise A2aError(Code.PARSE_ERROR, f"The body is not JSON in UTF-8: {fault}.") from None
    if is_too_large(value, _LEVELS_ABOVE_DATA, limits.A2A_MESSAGE_VALUES):
        raise A2aError(
            Code.INVALID_REQUEST,
            f"A request may have {limits.A2A_MESSAGE_VALUES:,} JSON values, "
            f"and its data may nest {limits.A2A_DATA_DEPTH} deep. {SEND_AS_TEXT}",
        )
    return value
