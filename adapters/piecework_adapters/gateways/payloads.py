"""Converts a protocol's message into a task's input, and a task into the parts of an answer.

The gateways see only what the task's customer may see.
"""

from collections.abc import Sequence

import msgspec

from piecework_adapters.gateways.backend import Attachment, FieldSet, FileAccessor, Json, Offering
from piecework_schemas import limits, wire
from piecework_schemas.accuracy import checks_label
from piecework_schemas.errors import (
    InvalidInput,
    NoAgentAvailable,
    PieceworkError,
    RateLimited,
    TooLarge,
)
from piecework_schemas.fields import Field
from piecework_schemas.tasks import FINISHED, Problem, Task


class UnwantedFile(InvalidInput):
    """The capability has no field for a file that came with the message."""


class MessageContents(msgspec.Struct):
    texts: list[str] = []
    fields: Json = {}
    #: Each is new, or the id of a file that the account has.
    files: list[Attachment | str] = []

    @property
    def text(self) -> str:
        return "\n".join(self.texts)


async def input_for(offering: Offering, contents: MessageContents, files: FileAccessor) -> Json:
    given = await with_files(offering.inputs, contents, files)
    missing = [field for field in offering.inputs.required if field.name not in given]
    if not contents.texts:
        return given
    if is_single_text(missing, files):
        return given | {missing[0].name: contents.text}
    if (written := json_object(contents.text)) is not None:
        return written | given
    if missing:
        raise InvalidInput(
            f'"{offering.id}" takes more than one text. Send a JSON object that has '
            f"{', '.join(field.name for field in missing)}."
        )
    unset = [field for field in offering.inputs.optional if field.name not in given]
    if not contents.fields and is_single_text(unset, files):
        return given | {unset[0].name: contents.text}
    if contents.text.strip():
        raise InvalidInput(
            f'"{offering.id}" has no field left for the text of the message, so its agent would '
            "not get it. Leave the text empty, or make it a JSON object of fields."
        )
    return given


async def with_files(side: FieldSet, contents: MessageContents, files: FileAccessor) -> Json:
    """The files fill the empty file fields in order. A list takes all that are left."""
    if len(contents.files) > limits.FILES_PER_STEP:
        raise TooLarge(f"A message may have {limits.FILES_PER_STEP} files. Upload them instead.")
    given, left = dict(contents.fields), list(contents.files)
    empty = [field for field in side.fields if field.name not in given and files.is_file(field)]
    if len(left) > len(empty) and not any(map(_is_list, empty)):
        raise UnwantedFile(
            f"The message has more files ({len(left)}) than there are fields for ({len(empty)}). "
            "Send fewer, or choose a capability that takes them."
        )
    ids = [each if isinstance(each, str) else await files.keep(each) for each in left]
    for field in sorted(empty, key=_is_list):
        if ids:
            given[field.name], ids = (ids, []) if _is_list(field) else (ids[0], ids[1:])
    return given


def file_url(origin: str, file_id: str) -> str:
    return f"{origin}/v1/files/{file_id}/content"


def file_id_at(url: str, origin: str) -> str | None:
    """None for any address but that of a file of this marketplace."""
    file_id = url.removesuffix("/content").rpartition("/")[2]
    return file_id if url == file_url(origin, file_id) else None


def is_single_text(fields: Sequence[Field], files: FileAccessor) -> bool:
    """Whether there is exactly one field, and it is a text."""
    is_one_string = len(fields) == 1 and fields[0].schema.get("type") == "string"
    return is_one_string and not files.is_file(fields[0])


def json_object(text: str) -> Json | None:
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError):
        return None


def _is_list(field: Field) -> bool:
    return field.schema.get("type") == "array"


def has_result(task: Task) -> bool:
    return task.status == "completed" and not task.erased_at


def receipt_of(task: Task) -> Json:
    """The task without its output."""
    rest = {name: getattr(task, name) for name in Task.__struct_fields__ if name != "output"}
    receipt: Json = wire.to_plain(rest)
    return receipt


def accounting_of(task: Task) -> Json:
    """The receipt and, by step, what each result was checked by in plain words."""
    checks = {step.name: checks_label(step.checked_by) for step in task.steps if step.checked_by}
    return {"receipt": receipt_of(task), "checks": checks}


def output_text(output: Json, promised: FieldSet, files: FileAccessor) -> str | None:
    """The capability's only text output, or its `reply`. None if the output needs JSON."""
    name = text_field(promised, files)
    return output.get(name) if name else None


def text_field(promised: FieldSet, files: FileAccessor) -> str | None:
    replies = [field for field in promised.required if field.name == "reply"]
    fields = replies or promised.fields
    return fields[0].name if is_single_text(fields, files) else None


def as_json(value: object) -> str:
    return wire.encode(value).decode()


def question_of(task: Task) -> str:
    return "\n".join(question.text for question in task.questions)


def why_no_result(task: Task) -> Problem:
    if task.erased_at:
        detail = f"{task.id} ended as {task.status}, and its input and output were erased since."
        return Problem("erased", detail)
    if task.status == "input_required":
        return Problem("input_required", f"The agent of {task.id} asks: {question_of(task)}")
    if task.status not in FINISHED:
        detail = f"{task.id} is still running, and is charged for if its result is accepted."
        return Problem("unfinished", detail)
    return task.error or Problem(task.status, f"The task ended as {task.status}.")


def is_retryable(error: PieceworkError) -> bool:
    """These errors always come before a task is accepted, so a retry cannot pay twice."""
    return isinstance(error, RateLimited | NoAgentAvailable)
