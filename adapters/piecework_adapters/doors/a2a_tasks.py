"""A task in A2A's terms."""

from a2a.types import Artifact, Message, Part, Role, TaskState, TaskStatus
from a2a.types import Task as A2aTask
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value

from piecework_adapters.doors.a2a_data import fits_data_part
from piecework_adapters.doors.a2a_messages import file_url
from piecework_adapters.doors.counter import Counter
from piecework_adapters.doors.offerings import Json, Listed, Side
from piecework_adapters.doors.results import (
    as_json,
    question_of,
    receipt_of,
    why_no_result,
    words_of,
)
from piecework_schemas import limits, tasks
from piecework_schemas.tasks import Task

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


async def a2a_task(
    task: Task, context: str, listing: Listed, counter: Counter, among: int = 1
) -> A2aTask:
    """`among` is the number of tasks in the answer, which share its allowance of data values."""
    shown = A2aTask(id=task.id, context_id=context, status=_status(task, context, counter))
    shown.metadata.update({"receipt": receipt_of(task)})
    if task.output and task.finished_at:
        shown.artifacts.append(
            await _artifact(task, listing, counter, limits.A2A_MESSAGE_VALUES // among)
        )
    return shown


def _status(task: Task, context: str, counter: Counter) -> TaskStatus:
    status = TaskStatus(state=STATES[task.status])
    status.timestamp.FromDatetime(task.finished_at or task.created_at)
    if parts := _remarks(task, counter):
        said_id = f"{task.id}-{len(task.steps[0].attempts)}-{task.status}"
        status.message.CopyFrom(
            Message(
                message_id=said_id,
                task_id=task.id,
                context_id=context,
                role=Role.ROLE_AGENT,
                parts=parts,
            )
        )
    return status


def _remarks(task: Task, counter: Counter) -> list[Part]:
    if task.error or task.erased_at:
        problem = why_no_result(task)
        return [Part(text=f"{problem.code}: {problem.detail}")]
    if not task.questions:
        return []
    asked = Side(counter.display.fields(task.questions[0].fields))
    schemas = [{"inputSchema": asked.schema()}] if asked.fields else []
    return [Part(text=question_of(task)), *map(_data, filter(fits_data_part, schemas))]


async def _artifact(task: Task, listing: Listed, counter: Counter, most_values: int) -> Artifact:
    """Many clients show only the first part, so what a person would want leads."""
    skill, output = task.steps[0].capability, task.output
    promised = next((each.outputs for each in listing.offerings if each.id == skill), Side())
    words = words_of(output, promised, counter.files)
    parts = await _file_parts(output, counter) + _field_parts(output, words, most_values)
    return Artifact(artifact_id=task.steps[0].id, name=skill, parts=parts)


def _field_parts(output: Json, words: str | None, most_values: int) -> list[Part]:
    is_data = fits_data_part(output, most_values)
    if is_data and words is not None:
        return [Part(text=words, media_type="text/plain"), _data(output)]
    written = Part(text=as_json(output), media_type="application/json")
    return [_data(output), written] if is_data else [written]


async def _file_parts(output: Json, counter: Counter) -> list[Part]:
    parts, room_bytes = [], limits.INLINE_FILE_BYTES
    for file in await counter.files.named_in(output):
        part = Part(filename=file.name, media_type=file.media_type, metadata={"id": file.id})
        if file.size <= room_bytes:
            part.raw, room_bytes = await counter.files.read(file), room_bytes - file.size
        else:
            part.url = file_url(counter.origin, file.id)
        parts.append(part)
    return parts


def _data(value: Json) -> Part:
    return Part(data=ParseDict(value, Value()), media_type="application/json")
