"""A task, as the doors tell of it. They see only what its customer may see."""

from piecework_adapters.doors.counter import Files
from piecework_adapters.doors.inputs import takes_words
from piecework_adapters.doors.offerings import Json, Side
from piecework_schemas import wire
from piecework_schemas.errors import NoAgentAvailable, PieceworkError, RateLimited
from piecework_schemas.tasks import FINISHED, Problem, Task


def is_at_rest(task: Task) -> bool:
    return task.status in FINISHED or task.status == "input_required"


def has_result(task: Task) -> bool:
    return task.status == "completed" and not task.erased_at


def receipt_of(task: Task) -> Json:
    """The task without its output."""
    rest = {name: getattr(task, name) for name in Task.__struct_fields__ if name != "output"}
    receipt: Json = wire.to_plain(rest)
    return receipt


def words_of(output: Json, promised: Side, files: Files) -> str | None:
    """The one text that a capability gives, or its reply. None where only JSON says it all."""
    replies = [field for field in promised.required if field.name == "reply"]
    fields = replies or promised.fields
    return output.get(fields[0].name) if takes_words(fields, files) else None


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
        detail = f"{task.id} is still running, and is charged for if its result is verified."
        return Problem("unfinished", detail)
    return task.error or Problem(task.status, f"The task ended as {task.status}.")


def is_retryable(error: PieceworkError) -> bool:
    """Only these surely come before a task is accepted, so that a retry cannot pay twice."""
    return isinstance(error, RateLimited | NoAgentAvailable)
