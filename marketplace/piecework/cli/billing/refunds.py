"""Commands for refunds and contests."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import list_items_at, post_once, request, take
from piecework.cli.options import idempotency_option, json_option, limit_option
from piecework.cli.output import print_details, print_json, print_list, print_table, shortened

if TYPE_CHECKING:
    from piecework_schemas.refunds import Contest

_reason_option = click.option("--reason", required=True, help="Why. The other side reads it.")
_amount_option = click.option(
    "--amount", metavar="AMOUNT", help="How much. By default, all that is left."
)
_step_option = click.option("--step", metavar="NAME", help="The one step to refund.")


@click.command()
@click.argument("task_id")
@_reason_option
@_amount_option
@_step_option
@idempotency_option
@json_option
def refund(task_id: str, idempotency_key: str | None, as_json: bool, **asked: str | None) -> None:
    """Give back what a finished task cost, as the operator.

    \b
    Examples:
      piecework tasks refund TASK_ID --reason "The summary was of another page"
      piecework tasks refund TASK_ID --amount 0.05 --step summarise --reason "Half was usable"
    """
    from piecework_schemas.refunds import Refund

    made = post_once(
        Refund, "tasks", task_id, "refunds", body=asked, idempotency_key=idempotency_key
    )
    if as_json:
        return print_json(made)
    click.echo(f"Refunded {made.amount}.")
    rows = [(step.step_id, step.amount, step.seller, step.platform) for step in made.steps]
    return print_table(("STEP", "AMOUNT", "FROM THE SELLER", "FROM THE PLATFORM"), rows, "")


@click.group()
def contests() -> None:
    """Contest what a task cost or, as the operator, decide.

    \b
    Examples:
      piecework contests create TASK_ID --reason "The summary is of another page"
      piecework contests uphold CONTEST_ID --amount 0.05 --reason "Half was usable"
    """


@contests.command()
@click.argument("task_id")
@_reason_option
@json_option
def create(task_id: str, reason: str, as_json: bool) -> None:
    """Ask the operator to refund a task of yours.

    \b
    Examples:
      piecework contests create TASK_ID --reason "The summary is of another page"
    """
    _post(as_json, "tasks", task_id, "contest", body={"reason": reason})


@contests.command("list")
@click.option("--status", type=click.Choice(["open", "upheld", "rejected"]), help="Only these.")
@click.option("--task", metavar="TASK_ID", help="Only this task's.")
@limit_option
@json_option
def list_contests(limit: int | None, as_json: bool, **filters: str | None) -> None:
    """List your contests, newest first. The operator sees everyone's.

    \b
    Examples:
      piecework contests list --status open
    """
    from piecework_schemas.refunds import Contest

    found = take(list_items_at(Contest, "contests", **filters), limit)
    rows = [(c.id, c.task_id, c.account, c.status, c.charged, shortened(c.reason)) for c in found]
    headings = ("ID", "TASK", "ACCOUNT", "STATUS", "CHARGED", "REASON")
    print_list(found, as_json, headings, rows, "No contests.")


@contests.command()
@click.argument("contest_id")
@_reason_option
@_amount_option
@_step_option
@json_option
def uphold(contest_id: str, as_json: bool, **asked: str | None) -> None:
    """End a contest with a refund, as the operator.

    \b
    Examples:
      piecework contests uphold CONTEST_ID --amount 0.05 --reason "Half was usable"
    """
    _post(as_json, "contests", contest_id, "uphold", body=asked)


@contests.command()
@click.argument("contest_id")
@_reason_option
@json_option
def reject(contest_id: str, reason: str, as_json: bool) -> None:
    """End a contest with no refund, as the operator.

    \b
    Examples:
      piecework contests reject CONTEST_ID --reason "The summary fits the page"
    """
    _post(as_json, "contests", contest_id, "reject", body={"reason": reason})


def _post(as_json: bool, *segments: str, body: object) -> None:
    from piecework_schemas.refunds import Contest

    (print_json if as_json else _print_contest)(request("POST", Contest, *segments, body=body))


def _print_contest(contest: "Contest") -> None:
    details = {"Id": contest.id, "Task": contest.task_id, "Status": contest.status}
    print_details(details | {"Charged": contest.charged, "Refunded": contest.refunded})
