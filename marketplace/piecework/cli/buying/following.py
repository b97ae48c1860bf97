"""Following a task: showing its progress, relaying its questions, and printing the result."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import click

from piecework.cli.api import connect
from piecework.cli.buying.inputs import read_input, targets_of
from piecework.cli.buying.receipts import coloured, print_task
from piecework.cli.exit_codes import ExitCode
from piecework.cli.live_output import LiveOutput
from piecework.cli.output import one_line, print_json
from piecework.cli.terminal import has_terminal
from piecework_schemas.errors import Conflict, InvalidInput, InvalidRequest, NotFound, TooLarge
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import FINISHED, Event, Question, Task

_TRIES = 3
#: A task that ends within this time shows only what its agents send.
_QUIET_SECONDS = 1


def run_task(request: TaskRequest, idempotency_key: str | None, as_json: bool) -> None:
    with _on_interrupt("The task may have started. To find and cancel it: piecework tasks list"):
        wait_seconds = _QUIET_SECONDS if as_json else 0
        task = connect().submit(request, idempotency_key=idempotency_key, wait_seconds=wait_seconds)
    follow_task(task, as_json)


def follow_task(task: Task, as_json: bool) -> None:
    """Follow the task as far as it goes, print it, and exit by how it ended."""
    if task.status not in FINISHED:
        with _on_interrupt(f"The task runs on. To stop it: piecework tasks cancel {task.id}"):
            task = connect().wait(task.id) if as_json else _watch(task)
    (print_json if as_json else print_task)(task)
    if task.status != "completed":
        raise click.exceptions.Exit(ExitCode.NOT_COMPLETED)


def _watch(task: Task) -> Task:
    live = LiveOutput()
    with live.quiet_for(_QUIET_SECONDS), closing(connect().events(task.id)) as events:
        live.line(f"Following {task.id}")
        for event in events:
            is_question = (event.type, event.status) == ("step", "input_required")
            if is_question or event.type == "progress":
                live.release()
            if event.text:
                live.piece(f"{one_line(event.step)}.{one_line(event.field)}", event.text)
            elif line := _progress_line(event):
                seconds = (event.at - task.created_at).total_seconds()
                live.line(f"{seconds:7.1f} s  {line}")
            if is_question and not _is_answered(task.id, event.step):
                break
    live.line("")
    return connect().task(task.id)


def _progress_line(event: Event) -> str | None:
    """A line of progress, or None if the next event will say the same."""
    match event.type, event.status:
        case "task", "planning":
            return "looking for another route"
        case ("task", _) | ("attempt", "verified" | "input_required" | "cancelled"):
            return None
        case "progress", _:
            return f"{one_line(event.step)}: {one_line(event.message)}"
        case "reset", _:
            return f"{one_line(event.step)}: the text above is withdrawn"
        case "attempt", _:
            return f"{one_line(event.step)}: {one_line(event.agent)}: {coloured(event.status)}"
    agent = f" ({one_line(event.agent)})" if event.agent else ""
    return f"{one_line(event.step)}: {coloured(event.status)}{agent}"


def _is_answered(task_id: str, step: str | None) -> bool:
    """Events are replayed from the start, so the question may have been answered long ago."""
    questions = [each for each in connect().task(task_id).questions if each.step == step]
    return all(has_terminal() and ask_user(task_id, question) for question in questions)


@contextmanager
def _on_interrupt(advice: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, click.Abort):  # At a prompt, click turns Ctrl-C into Abort.
        click.echo(f"\n{advice}", err=True)
        raise KeyboardInterrupt from None


def ask_user(task_id: str, question: Question) -> bool:
    """Ask until a reply is accepted. Returns whether the question is no longer open."""
    click.echo(f"\nStep {one_line(question.step)} asks: {one_line(question.text)}", err=True)
    for _ in range(_TRIES):
        try:
            _prompt_and_reply(task_id, question)
        except (InvalidInput, InvalidRequest, NotFound, TooLarge) as refusal:
            click.echo(one_line(refusal.detail), err=True)
            continue
        except Conflict as conflict:
            click.echo(one_line(conflict.detail), err=True)
        return True
    return False


def _prompt_and_reply(task_id: str, question: Question) -> None:
    """Prompt for each field, or for a message if there are no fields or all are left empty."""
    typed = {name: _prompt(one_line(name), default="") for name in dict.fromkeys(question.fields)}
    input = read_input(
        [f"{name}={text}" for name, text in typed.items() if text],
        connect(),
        targets_of(connect().task(task_id)),
    )
    message = "" if input else _prompt("Your reply")
    connect().reply(task_id, message, input, step=question.step, question=question.id, wait=False)


def _prompt(label: str, default: str | None = None) -> str:
    return str(click.prompt(label, default=default, show_default=False, err=True))
