"""Reads A2A messages (parts, options and the skill), and writes tasks in A2A's format."""

from hashlib import sha256

from msgspec import json

from piecework_adapters.gateways.a2a import protocol
from piecework_adapters.gateways.a2a.data_parts import fits_data_part, with_integers
from piecework_adapters.gateways.a2a.protocol import Artifact, Message, Part, State, Status, Writer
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
STATES: dict[tasks.TaskStatus, State] = {
    "pending": "submitted",
    "planning": "working",
    "executing": "working",
    "verifying": "working",
    "input_required": "input-required",
    "completed": "completed",
    "partial": "failed",
    "failed": "failed",
    "cancelled": "canceled",
}


def metadata_of(message: Message, of_request: Json) -> Json:
    metadata = merge_options(of_request, message.metadata)
    for name in metadata.keys() & {"checks", "agree"}:
        metadata[name] = with_integers(metadata[name])
    return metadata


def digest_of(message: Message, idempotency_key: str | None) -> str:
    """Identifies a message. Some clients reuse one messageId, so the parts are hashed as well."""
    said = idempotency_key or [message.message_id, *map(Writer().part, message.parts)]
    return sha256(json.encode(said, order="sorted")).hexdigest()


def contents_of(message: Message, origin: str) -> MessageContents:
    contents = MessageContents()
    for part in message.parts:
        match part:
            case Part(text=str(text), media_type="application/json"):
                contents.fields |= _fields(json_object(text))
            case Part(text=str(text)):
                contents.texts.append(text)
            case Part(raw=bytes(raw), media_type=media_type):
                media_type = media_type or "application/octet-stream"
                contents.files.append(Attachment(part.filename or "file", media_type, raw))
            case Part(url=str(url)):
                contents.files.append(_file_id(url, origin))
            case _:
                contents.fields |= _fields(with_integers(part.data))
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


def _file_id(url: str, origin: str) -> str:
    if not (file_id := file_id_at(url, origin)):
        raise UnwantedFile(
            "The marketplace fetches no file. Send its bytes, or upload it to /v1/files "
            f"and give the url {file_url(origin, 'ID')}."
        )
    return file_id


async def a2a_task(
    task: Task, context: str, listing: ListingOfferings, backend: GatewayBackend, among: int = 1
) -> protocol.Task:
    """`among` is the number of tasks in the answer, which share its allowance of data values."""
    status, metadata = _status(task, context, backend), accounting_of(task)
    shown = protocol.Task(id=task.id, context_id=context, status=status, metadata=metadata)
    if task.output and task.finished_at:
        shown.artifacts.append(
            await _artifact(task, listing, backend, limits.A2A_MESSAGE_VALUES // among)
        )
    return shown


def _status(task: Task, context: str, backend: GatewayBackend) -> Status:
    message = Message(
        message_id=f"{task.id}-{len(task.steps[0].attempts)}-{task.status}",
        task_id=task.id,
        context_id=context,
        parts=_status_parts(task, backend),
    )
    return Status(STATES[task.status], message, task.finished_at or task.created_at)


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
    return Part(data=value, media_type="application/json")
