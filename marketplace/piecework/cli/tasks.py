"""Commands that run tasks and look at them."""

from itertools import islice
from typing import TYPE_CHECKING

import click

from piecework.cli.exits import Exit
from piecework.cli.marketplace import connect
from piecework.cli.output import json_option, print_json, print_table

if TYPE_CHECKING:
    from piecework.sdk.client import Client
    from piecework_schemas.requests import TaskRequest
    from piecework_schemas.tasks import Task

_QUIET_SECONDS = 2


@click.command()
@click.argument("capability")
@click.argument("fields", nargs=-1, metavar="[NAME=VALUE | NAME=@FILE]...")
@click.option("--max-price", metavar="AMOUNT", help="The most that the task may cost.")
@click.option(
    "--prefer",
    type=click.Choice(["balanced", "speed", "quality", "cost"]),
    default="balanced",
    help="What matters most in choosing among rival agents.",
)
@click.option("--agent", metavar="ACCOUNT/NAME", help="Use this listing and no other.")
@click.option("--idempotency-key", metavar="KEY", help="A repeat with this key pays nothing more.")
@json_option
def call(
    capability: str,
    fields: tuple[str, ...],
    idempotency_key: str | None,
    as_json: bool,
    **options: str | None,
) -> None:
    """Run a task, and print its output and receipt.

    A value is read as its field's type; lists and objects are written as JSON. @FILE reads a file
    in its own encoding, @- reads standard input, and @@ stands for a leading @. A file may have
    10 MiB, and the whole input 5 MiB as JSON.

    \b
    Examples:
      piecework call text.count_words text="one two three"
      piecework call page.extract page_html=@page.html --prefer quality
      cat page.html | piecework call page.extract page_html=@- --max-price 0.01 --json
    """
    from piecework.cli.inputs import read_input
    from piecework_schemas import wire
    from piecework_schemas.requests import TaskRequest

    client = connect()
    terms = {"capability": capability, "input": read_input(fields, client.field), **options}
    task = _run(client, wire.convert(terms, TaskRequest), idempotency_key)
    _print(task, as_json)
    if task.status != "completed":
        raise click.exceptions.Exit(Exit.NOT_COMPLETED)


def _run(client: "Client", request: "TaskRequest", idempotency_key: str | None) -> "Task":
    task = client.submit(request, idempotency_key=idempotency_key, wait_seconds=_QUIET_SECONDS)
    if task.finished_at:
        return task
    click.echo(f"Waiting for {task.id}", err=True)
    try:
        return client.wait(task.id)
    except KeyboardInterrupt:
        click.echo(f"\nThe task runs on. To stop it: piecework tasks cancel {task.id}", err=True)
        raise


@click.group()
def tasks() -> None:
    """List, show and cancel your tasks.

    \b
    Examples:
      piecework tasks list --limit 5
      piecework tasks show TASK_ID --json
    """


@tasks.command("list")
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=20, show_default=True)
@json_option
def list_tasks(limit: int, as_json: bool) -> None:
    """List your latest tasks."""
    found = list(islice(connect().tasks(), limit))
    if as_json:
        return print_json(found)
    rows = [(t.id, t.created_at, t.status, t.charge.total, t.capabilities) for t in found]
    return print_table(("TASK", "CREATED", "STATUS", "CHARGE", "CAPABILITIES"), rows, "No tasks.")


@tasks.command()
@click.argument("task_id")
@json_option
def show(task_id: str, as_json: bool) -> None:
    """Print a task's output and receipt."""
    _print(connect().task(task_id), as_json)


@tasks.command()
@click.argument("task_id")
@json_option
def cancel(task_id: str, as_json: bool) -> None:
    """Stop a task. A step that was already sent costs what it has run up."""
    _print(connect().cancel(task_id), as_json)


def _print(task: "Task", as_json: bool) -> None:
    from piecework.cli.receipts import print_task

    (print_json if as_json else print_task)(task)
