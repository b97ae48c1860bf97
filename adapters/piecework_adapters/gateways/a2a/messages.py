"""Reads A2A messages (parts, options and the skill), and writes tasks in A2A's format."""

from hashlib import sha256

from a2a.types import Artifact, Message, Part, Role, SendMessageRequest, TaskState, TaskStatus
from a2a.types import Task as A2aTask
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Value
from msgspec import json

from piecework_adapters.gateways.a2a.data_parts import fits_data_part, with_integers
from piecework_adapters.gateways.backend import (
    Attachment,
    FieldSet,
    FileAccessor,
    GatewayBackend,
    Json,
    ListingOfferings,
    Offering,
)
from piecework_adapters.gateways.options import OptionLayout, merge_options
from piecework_adapters.gateways.payloads import (
    MessageContents,
    UnwantedFile,
    accounting_of,
    as_json,
    file_id_at,
    file_url,
    is_single_text,
    json_object,
    output_text,
    question_of,
    why_no_result,
)
from piecework_schemas import limits, tasks
from piecework_schemas.errors import InvalidInput, InvalidRequest, did_you_mean, quoted
from piecework_schemas.tasks import Task

#: A2A has no field for the skill, and clients spell it in these ways.
_SKILL_KEYS = ("skill", "skillId", "skill_id")
_SKILLS_NAMED = 20
LAYOUT = OptionLayout(
    homes=(("params", "metadata"), ("params", "message", "metadata")),
    home_name="in the message's metadata",
    others=(*_SKILL_KEYS, "question_id"),
    data=(("params", "message", "parts", "data"),),
)
STATES: dict[tasks.TaskStatus, TaskState] = {
    "pending": TaskState.TASK_STATE_SUBMITTED,
    "planning": TaskState.TASK_STATE_WORKING,
    "executing": TaskState.TASK_STATE_WORKING,
    "verifying": TaskState.TASK_STATE_WORKING,
    "input_required": TaskState.TASK_STATE_INPUT_REQUIRED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "partial": TaskState.TASK_STATE_FAILED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}


def metadata_of(request: SendMessageRequest) -> Json:
    metadata = merge_options(
        MessageToDict(request.metadata), MessageToDict(request.message.metadata)
    )
    if checks := metadata.get("checks"):
        metadata["checks"] = with_integers(checks)
    return metadata


def digest_of(message: Message, idempotency_key: str | None) -> str:
    """Identifies a message. Some clients reuse one messageId, so the parts are hashed as well."""
    said = idempotency_key or [message.message_id, *map(MessageToDict, message.parts)]
    return sha256(json.encode(said, order="sorted")).hexdigest()


def contents_of(message: Message, origin: str) -> MessageContents:
    contents = MessageContents()
    for part in message.parts:
        match part.WhichOneof("content"):
            case "data":
                contents.fields |= _fields(with_integers(MessageToDict(part.data)))
            case "text" if part.media_type == "application/json":
                contents.fields |= _fields(json_object(part.text))
            case "text":
                contents.texts.append(part.text)
            case "raw":
                contents.files.append(_attachment(part))
            case "url":
                contents.files.append(_file_id(part.url, origin))
            case _:
                raise InvalidRequest("A part needs one of text, data, raw and url.")
    return contents


def skill_for(
    listing: ListingOfferings, metadata: Json, contents: MessageContents, files: FileAccessor
) -> Offering:
    """The skill that the metadata names, or else the only one that the message fits."""
    by_id = {offering.id: offering for offering in listing.offerings}
    if named := next((str(metadata[key]) for key in _SKILL_KEYS if metadata.get(key)), None):
        if named not in by_id:
            raise InvalidRequest(f"There is no skill {quoted(named)}.{did_you_mean(named, by_id)}")
        return by_id[named]
    given = {*contents.fields, *(json_object(contents.text) or ())}
    fitting = [each for each in listing.offerings if _fits(each, given, contents, files)]
    if len(choices := fitting or listing.offerings) > 1:
        ids = ", ".join(each.id for each in choices[:_SKILLS_NAMED])
        raise InvalidRequest(
            f'Name the skill in the message\'s metadata, as "skill": one of {ids}.'
        )
    return choices[0]


def _fits(
    offering: Offering, given: set[str], contents: MessageContents, files: FileAccessor
) -> bool:
    if not given <= {field.name for field in offering.inputs.fields}:
        return False
    missing = [field for field in offering.inputs.required if field.name not in given]
    if contents.files:
        if not any(map(files.is_file, offering.inputs.fields)):
            return False
        missing = [field for field in missing if not files.is_file(field)]
    return not missing or (bool(contents.texts) and is_single_text(missing, files))


def _fields(data: object) -> Json:
    if not isinstance(data, dict):
        raise InvalidInput("A part with data or JSON must be an object of the skill's fields.")
    return data


def _attachment(part: Part) -> Attachment:
    media_type = part.media_type or "application/octet-stream"
    return Attachment(part.filename or "file", media_type, part.raw)


def _file_id(url: str, origin: str) -> str:
    if not (file_id := file_id_at(url, origin)):
        raise UnwantedFile(
            "The marketplace fetches no file. Send its bytes, or upload it to /v1/files "
            f"and give the url {file_url(origin, 'ID')}."
        )
    return file_id


async def a2a_task(
    task: Task, context: str, listing: ListingOfferings, backend: GatewayBackend, among: int = 1
) -> A2aTask:
    """`among` is the number of tasks in the answer, which share its allowance of data values."""
    shown = A2aTask(id=task.id, context_id=context, status=_status(task, context, backend))
    shown.metadata.update(accounting_of(task))
    if task.output and task.finished_at:
        shown.artifacts.append(
            await _artifact(task, listing, backend, limits.A2A_MESSAGE_VALUES // among)
        )
    return shown


def _status(task: Task, context: str, backend: GatewayBackend) -> TaskStatus:
    status = TaskStatus(state=STATES[task.status])
    status.timestamp.FromDatetime(task.finished_at or task.created_at)
    if parts := _status_parts(task, backend):
        message_id = f"{task.id}-{len(task.steps[0].attempts)}-{task.status}"
        status.message.CopyFrom(
            Message(
                message_id=message_id,
                task_id=task.id,
                context_id=context,
                role=Role.ROLE_AGENT,
                parts=parts,
            )
        )
    return status


def _status_parts(task: Task, backend: GatewayBackend) -> list[Part]:
    if task.error or task.erased_at:
        problem = why_no_result(task)
        return [Part(text=f"{problem.code}: {problem.detail}")]
    if not task.questions:
        return []
    asked = backend.catalog.asked(task, task.questions[:1])
    schemas = [{"inputSchema": asked.schema()}] if asked.fields else []
    return [Part(text=question_of(task)), *map(_data, filter(fits_data_part, schemas))]


async def _artifact(
    task: Task, listing: ListingOfferings, backend: GatewayBackend, most_values: int
) -> Artifact:
    """Many clients show only the first part, so the part that a person would want comes first."""
    skill, output = task.steps[0].capability, task.output
    promised = next((each.outputs for each in listing.offerings if each.id == skill), FieldSet())
    words = output_text(output, promised, backend.files)
    parts = await _file_parts(task, backend) + _field_parts(output, words, most_values)
    return Artifact(artifact_id=task.steps[0].id, name=skill, parts=parts)


def _field_parts(output: Json, words: str | None, most_values: int) -> list[Part]:
    is_data = fits_data_part(output, most_values)
    if is_data and words is not None:
        return [Part(text=words, media_type="text/plain"), _data(output)]
    written = Part(text=as_json(output), media_type="application/json")
    return [_data(output), written] if is_data else [written]


async def _file_parts(task: Task, backend: GatewayBackend) -> list[Part]:
    parts, room_bytes = [], limits.INLINE_FILE_BYTES
    for file in await backend.files.named_in(task):
        part = Part(filename=file.name, media_type=file.media_type, metadata={"id": file.id})
        if file.size <= room_bytes:
            part.raw, room_bytes = await backend.files.read(file), room_bytes - file.size
        else:
            part.url = file_url(backend.origin, file.id)
        parts.append(part)
    return parts


def _data(value: Json) -> Part:
    return Part(data=ParseDict(value, Value()), media_type="application/json")
