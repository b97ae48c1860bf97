"""An assignment as an A2A message, and A2A's parts as ours."""

from collections.abc import Iterable, Sequence
from typing import Any

from a2a.types import Message, Part, Role
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Value

from piecework_adapters.doors.a2a_data import INEXACT, fits_data_part
from piecework_adapters.foreign.calls import Attachment, Call, Files
from piecework_adapters.foreign.offers import text_at
from piecework_adapters.foreign.parts import DATA, FILE, FILES, TEXT, Parts, strings_in
from piecework_schemas import wire
from piecework_schemas.messages import Assignment

_JSON = "application/json"


async def message_for(call: Call, skill: str) -> Message:
    """A step that is sent again has the same `messageId`, by which an agent may know it."""
    assignment = call.assignment
    message = Message(
        message_id=f"{assignment.step_id}-{len(assignment.replies)}",
        role=Role.ROLE_USER,
        metadata={"skill": skill},
    )
    if assignment.replies and (continuation := assignment.replies[-1].continuation):
        message.task_id, message.context_id = ids_in(continuation)
        message.parts.extend(await _reply(assignment, call.access.files))
    else:
        message.context_id = text_at(assignment.state, "context_id")
        message.parts.extend(await _parts(assignment.input, call.access.files))
        message.parts.extend(Part(text=r.message) for r in assignment.replies if r.message)
    if not message.parts:
        message.parts.append(_data({}))
    return message


def continuation_of(task_id: str, context_id: str) -> str:
    return wire.encode((task_id, context_id)).decode()


def ids_in(continuation: str) -> tuple[str, str]:
    return wire.load(continuation.encode(), tuple[str, str])


def read_parts(groups: Iterable[Sequence[Part]]) -> Parts:
    """Files that are only linked to are left out. A streamed artifact has a part for each piece."""
    parts = Parts()
    for group in groups:
        if texts := [part.text for part in group if part.HasField("text")]:
            parts.texts.append("".join(texts))
        for part in group:
            if part.HasField("data"):
                parts.data.append(_with_integers(MessageToDict(part.data)))
            elif part.HasField("raw"):
                _add_file(parts, part)
    return parts


def _add_file(parts: Parts, part: Part) -> None:
    if theirs := text_at(MessageToDict(part.metadata), "id"):
        parts.places[theirs] = len(parts.files)
    parts.files.append(Attachment(part.filename or "file", part.media_type, part.raw))


async def _reply(assignment: Assignment, files: Files) -> list[Part]:
    """Where the customer gave fields, the agent gets the input again, which now has them."""
    reply = assignment.replies[-1]
    input = dict(assignment.input) if reply.input else {}
    return await _parts(input | ({TEXT: reply.message} if reply.message else {}), files)


async def _parts(input: dict[str, Any], files: Files) -> list[Part]:
    given = set(files.given)
    fields = {key: value for key, value in input.items() if not _is_files(value, given)}
    text, whole = fields.pop(TEXT, None), fields.pop(DATA, None)
    fields = {key: value for key, value in fields.items() if key not in (FILE, FILES)}
    parts = [] if text is None else [Part(text=text if isinstance(text, str) else _json(text))]
    parts += [_data(value) for value in (whole, fields or None) if value is not None]
    return parts + [await _file(id, files) for id in strings_in(input) if id in given]


def _is_files(value: Any, given: set[str]) -> bool:
    each = value if isinstance(value, list) and value else [value]
    return all(isinstance(id, str) and id in given for id in each)


async def _file(file_id: str, files: Files) -> Part:
    file = await files.read(file_id)
    return Part(
        raw=file.content, filename=file.name, media_type=file.media_type, metadata={"id": file_id}
    )


def _data(value: Any) -> Part:
    if fits_data_part(value):
        return Part(data=ParseDict(value, Value()), media_type=_JSON)
    return Part(text=_json(value), media_type=_JSON)


def _json(value: Any) -> str:
    return wire.encode(value).decode()


def _with_integers(value: Any) -> Any:
    """Protobuf makes 42.0 of 42. Where it may have lost digits, a number stays a float."""
    match value:
        case dict():
            return {key: _with_integers(each) for key, each in value.items()}
        case list():
            return [_with_integers(each) for each in value]
        case float() if value.is_integer() and abs(value) < INEXACT:
            return int(value)
        case int() if abs(value) >= INEXACT:
            return float(value)
    return value
