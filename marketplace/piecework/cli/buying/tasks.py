"""Commands for the tasks that have been ordered."""

import re
from typing import Any

import click

from piecework.cli.api import connect, request, take
from piecework.cli.billing.refunds import refund
from piecework.cli.options import (
    complete_input,
    json_option,
    limit_option,
    metadata_option,
    yes_option,
)
from piecework.cli.output import one_line, print_done, print_json, print_list
from piecework.cli.terminal import confirm

_ASSIGNMENT = re.compile(r"[a-z][a-z0-9_]*=")


@click.group(commands=[refund])
def tasks() -> None:
    """Follow, answer, cancel and look into your tasks.

    \b
    Examples:
      piecework tasks list --limit 5
      piecework tasks reply TASK_ID "The blue one"
      piecework tasks why TASK_ID
    """


@tasks.command("list")
@click.argument("words", nargs=-1)
@metadata_option("Only tasks with this label. Repeat for more.")
@click.option("--status", multiple=True, help="Only tasks with this status. Repeat for more.")
@click.option("--capability", metavar="ID", help="Only tasks that used it.")
@click.option("--agent", metavar="LISTING", help="Only tasks in which it had a step.")
@click.option("--key", metavar="KEY_ID", help="Only tasks that this key ordered.")
@click.option("--conversation", metavar="NAME", help="Only its turns.")
@click.option("--from", "since", metavar="YYYY-MM-DD", help="The first day, or a time.")
@click.option("--to", "until", metavar="YYYY-MM-DD", help="The last day, or a time.")
@limit_option
@json_option
def list_tasks(words: tuple[str, ...], limit: int | None, as_json: bool, **filters: Any) -> None:
    """List your latest tasks, or search their input and labels for words.

    \b
    Examples:
      piecework tasks list --limit 5
      piecework tasks list --metadata user=alice --status failed
      piecework tasks list tide mill --from 2027-07-01
    """
    found = take(connect().tasks(" ".join(words), **filters), limit)
    rows = [(t.id, t.created_at, t.status, t.charge.total, t.capabilities) for t in found]
    print_list(
        found, as_json, ("ID", "CREATED", "STATUS", "CHARGE", "CAPABILITIES"), rows, "No tasks."
    )


@tasks.command()
@click.argument("task_id")
@json_option
def show(task_id: str, as_json: bool) -> None:
    """Print a task's output and receipt.

    \b
    Examples:
      piecework tasks show TASK_ID
    """
    from piecework.cli.buying.receipts import print_task

    (print_json if as_json else print_task)(connect().task(task_id))


@tasks.command("request")
@click.argument("task_id")
@json_option
def show_request(task_id: str, as_json: bool) -> None:
    """Show the input and the options that a task ran with.

    \b
    Examples:
      piecework tasks request TASK_ID --json
    """
    from piecework.cli.buying.receipts import print_request
    from piecework_schemas.requests import TaskRequest

    found = request("GET", TaskRequest, "tasks", task_id, "request")
    (print_json if as_json else print_request)(found)


@tasks.command()
@click.argument("task_id")
@json_option
def receipt(task_id: str, as_json: bool) -> None:
    """Show what each step of a task used and cost, with its ledger entries.

    \b
    Examples:
      piecework tasks receipt TASK_ID
    """
    from piecework.cli.billing.reports import print_itemised
    from piecework_schemas.statements import Receipt

    found = request("GET", Receipt, "tasks", task_id, "receipt")
    (print_json if as_json else print_itemised)(found)


@tasks.command()
@click.argument("task_id")
@json_option
def watch(task_id: str, as_json: bool) -> None:
    """Follow a task's steps until it finishes or asks.

    \b
    Examples:
      piecework tasks watch TASK_ID
    """
    from piecework.cli.buying.following import follow_task

    follow_task(connect().task(task_id), as_json)


@tasks.command()
@click.argument("task_id")
@click.argument(
    "words",
    nargs=-1,
    shell_complete=complete_input,
    metavar="[MESSAGE] [NAME=VALUE | NAME=@FILE]...",
)
@click.option("--step", metavar="NAME", help="Which step this answers, where several are asking.")
@click.option("--question", metavar="ID", help="Reply only if this question is still open.")
@json_option
def reply(
    task_id: str, words: tuple[str, ...], step: str | None, question: str | None, as_json: bool
) -> None:
    """Answer a task's question, and follow the task.

    \b
    Examples:
      piecework tasks reply TASK_ID "The blue one"
      piecework tasks reply TASK_ID page_url=https://example.com/ --step read
    """
    from piecework.cli.buying.following import follow_task
    from piecework.cli.buying.inputs import read_input, targets_of

    message = " ".join(word for word in words if not _ASSIGNMENT.match(word))
    given = [word for word in words if _ASSIGNMENT.match(word)]
    input = read_input(given, connect(), targets_of(connect().task(task_id)) if given else ())
    task = connect().reply(task_id, message, input, step=step, question=question, wait=False)
    follow_task(task, as_json)


@tasks.command()
@click.argument("task_id")
@json_option
def cancel(task_id: str, as_json: bool) -> None:
    """Stop a task. A step that was already sent costs what it has run up.

    A step with effects gets a few seconds to finish first.

    \b
    Examples:
      piecework tasks cancel TASK_ID
    """
    from piecework.cli.buying.receipts import print_task

    (print_json if as_json else print_task)(connect().cancel(task_id))


@tasks.command()
@click.argument("task_id")
@yes_option
@json_option
def erase(task_id: str, yes: bool, as_json: bool) -> None:
    """Erase a finished task's input and output for good.

    You can then no longer contest it. An agent may still remember it as part of a conversation,
    which piecework memory erase --conversation erases.

    \b
    Examples:
      piecework tasks erase TASK_ID
    """
    from piecework.cli.buying.receipts import print_receipt
    from piecework_schemas.tasks import Task

    confirm(f"Erase the input and output of {task_id} for good, and waive contesting it?", yes)
    (print_json if as_json else print_receipt)(request("POST", Task, "tasks", task_id, "erase"))


@tasks.command()
@click.argument("task_id")
@json_option
def trace(task_id: str, as_json: bool) -> None:
    """Show each attempt's input, output, time and outcome.

    A seller sees the attempts that their agents made. Long values are whole only with --json.

    \b
    Examples:
      piecework tasks trace TASK_ID
    """
    from piecework.cli.buying.receipts import print_trace

    (print_json if as_json else print_trace)(connect().trace(task_id))


@tasks.command()
@click.argument("task_id")
@json_option
def why(task_id: str, as_json: bool) -> None:
    """Show why each agent won or lost each step.

    \b
    Examples:
      piecework tasks why TASK_ID
    """
    from piecework.cli.buying.receipts import print_routing

    (print_json if as_json else print_routing)(connect().routing(task_id))


@tasks.command()
@click.argument("task_id")
@click.argument("stars", type=click.IntRange(1, 5), required=False)
@json_option
def rate(task_id: str, stars: int | None, as_json: bool) -> None:
    """Give a paid task 1 to 5 stars, once; or show how many it has.

    \b
    Examples:
      piecework tasks rate TASK_ID 5
      piecework tasks rate TASK_ID
    """
    if stars is None:
        given = request("GET", dict, "tasks", task_id, "rating")
        return print_done(f"Rated {given['stars']} of 5.", given, as_json)
    rating = connect().rate(task_id, stars)
    if as_json:
        return print_json(rating)
    return click.echo(f"Rated {rating.stars} of 5. It counts for: {one_line(rating.agents)}")
