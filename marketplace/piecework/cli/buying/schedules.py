"""Commands for schedules."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from piecework.cli.api import connect, take
from piecework.cli.buying.orders import task_options
from piecework.cli.exit_codes import ExitCode
from piecework.cli.options import (
    FILE,
    combine_options,
    complete_input,
    idempotency_option,
    json_option,
    limit_option,
    period_option,
    yes_option,
)
from piecework.cli.output import print_details, print_done, print_json, print_list, print_table
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.accounts import BudgetPeriod
    from piecework_schemas.schedules import Schedule, ScheduleRun

_RUN_HEADINGS = ("DUE", "STATUS", "ORDER", "CHARGE", "NOTE")
_WAYS = {"want", "workflow", "goal"}
_id_argument = click.argument("schedule_id")
_order_options = combine_options(
    click.argument(
        "words", nargs=-1, shell_complete=complete_input, metavar="[CAPABILITY] [NAME=VALUE]..."
    ),
    click.option("--want", multiple=True, metavar="FIELD", help="A field to get in each run."),
    click.option("--workflow", type=FILE, help="A file with the steps to run."),
    click.option("--goal", metavar="TEXT", help="What to do. It needs --max-price."),
    click.option("--batch", type=FILE, help="Run a batch of this file's rows, as they are now."),
    click.option("--max-price", metavar="AMOUNT", help="The most that one run may cost."),
    task_options,
    click.option("--conversation", metavar="NAME", help="Runs that share it share a memory."),
    json_option,
)


@click.group()
def schedules() -> None:
    """Have a task or a batch run by itself, on a cron line.

    \b
    Examples:
      piecework schedules create nightly "0 2 * * *" text.count_words text=a --budget 5.00
      piecework schedules runs SCHEDULE_ID
    """


@schedules.command()
@click.argument("name")
@click.argument("cron")
@click.option("--budget", metavar="AMOUNT", required=True, help="The most that its runs may cost.")
@period_option
@_order_options
def create(
    name: str,
    cron: str,
    budget: str,
    period: "BudgetPeriod",
    words: tuple[str, ...],
    as_json: bool,
    **terms: Any,
) -> None:
    """Make a schedule.

    CRON is the minute, hour, day, month and weekday, in your account's time zone. The capability
    and its input are written as for `call`. Files are read once, now.

    \b
    Examples:
      piecework schedules create nightly "0 2 * * *" text.count_words text=a --budget 5.00
      piecework schedules create weekly @weekly --want word_count --batch rows.csv \\
        --max-price 1.00 --budget 5.00
    """
    work = _work(words, terms)
    _print(connect().create_schedule(name, cron, budget=budget, period=period, **work), as_json)


@schedules.command()
@_id_argument
@click.option("--name", metavar="NAME", help="A new name.")
@click.option("--cron", metavar="LINE", help="A new cron line.")
@click.option("--budget", metavar="AMOUNT", help="The most that its runs may cost.")
@click.option(
    "--period", type=click.Choice(["day", "month", "total"]), help="What the budget is for."
)
@_order_options
def edit(schedule_id: str, words: tuple[str, ...], as_json: bool, **terms: Any) -> None:
    """Change a schedule. To change what it orders, write the whole order again, as for `create`.

    \b
    Examples:
      piecework schedules edit SCHEDULE_ID --cron "0 8 * * MON" --budget 10.00
      piecework schedules edit SCHEDULE_ID text.count_words text=b
    """
    own = {name: terms.pop(name) for name in ("name", "cron", "budget", "period")}
    changes = {name: value for name, value in own.items() if value is not None}
    source_of = click.get_current_context().get_parameter_source
    if words or any(source_of(name) is ParameterSource.COMMANDLINE for name in terms):
        changes |= _work(words, terms)
    _print(connect().edit_schedule(schedule_id, **changes), as_json)


@schedules.command("list")
@limit_option
@json_option
def list_schedules(limit: int | None, as_json: bool) -> None:
    """List your schedules.

    \b
    Examples:
      piecework schedules list
    """
    found = take(connect().schedules(), limit)
    rows = [(s.id, s.status, s.cron, _next_times(s)[:1], s.budget.left, s.name) for s in found]
    headings = ("ID", "STATUS", "CRON", "NEXT", "LEFT", "NAME")
    print_list(found, as_json, headings, rows, "No schedules.")


@schedules.command()
@_id_argument
@json_option
def show(schedule_id: str, as_json: bool) -> None:
    """Show a schedule, its next times and what it orders.

    \b
    Examples:
      piecework schedules show SCHEDULE_ID
    """
    from piecework.cli.buying.receipts import print_request

    _print(found := connect().schedule(schedule_id), as_json)
    if not as_json and (order := found.task or found.batch):
        click.echo()
        print_request(order)


@schedules.command()
@_id_argument
@limit_option
@json_option
def runs(schedule_id: str, limit: int | None, as_json: bool) -> None:
    """List a schedule's latest runs.

    \b
    Examples:
      piecework schedules runs SCHEDULE_ID --limit 5
    """
    found = take(connect().schedule_runs(schedule_id), limit)
    print_list(found, as_json, _RUN_HEADINGS, map(_run_row, found), "It has not run yet.")


@schedules.command()
@_id_argument
@idempotency_option
@json_option
def run(schedule_id: str, idempotency_key: str | None, as_json: bool) -> None:
    """Start one more run, now.

    \b
    Examples:
      piecework schedules run SCHEDULE_ID
    """
    started = connect().run_schedule(schedule_id, idempotency_key=idempotency_key)
    if as_json:
        print_json(started)
    else:
        print_table(_RUN_HEADINGS, [_run_row(started)], "")
    if started.status == "refused":
        raise click.exceptions.Exit(ExitCode.REFUSED)


@schedules.command()
@_id_argument
@json_option
def pause(schedule_id: str, as_json: bool) -> None:
    """Stop further runs. One that has begun goes on.

    \b
    Examples:
      piecework schedules pause SCHEDULE_ID
    """
    _print(connect().pause_schedule(schedule_id), as_json)


@schedules.command()
@_id_argument
@json_option
def resume(schedule_id: str, as_json: bool) -> None:
    """Let a paused schedule go on from its next time.

    \b
    Examples:
      piecework schedules resume SCHEDULE_ID
    """
    _print(connect().resume_schedule(schedule_id), as_json)


@schedules.command()
@_id_argument
@yes_option
@json_option
def delete(schedule_id: str, yes: bool, as_json: bool) -> None:
    """Delete a schedule, and cancel its running batch. Its tasks stay.

    \b
    Examples:
      piecework schedules delete SCHEDULE_ID
    """
    confirm(f"Delete {schedule_id} and its list of runs?", yes)
    connect().delete_schedule(schedule_id)
    print_done(f"Deleted {schedule_id}.", {"id": schedule_id, "deleted": True}, as_json)


def _work(words: Sequence[str], terms: dict[str, Any]) -> dict[str, Any]:
    """The schedule's `task` or `batch`."""
    from piecework.cli.buying.orders import read_workflow, task_request
    from piecework.cli.transfers import read_upload
    from piecework_schemas import wire

    rows_file, given = terms.pop("batch"), list(words)
    if not any(terms[way] for way in _WAYS):
        if not given or "=" in given[0]:
            raise click.UsageError("Name a capability, or give --want, --workflow or --goal.")
        terms["capability"] = given.pop(0)
    if terms["workflow"]:
        with read_workflow(terms["workflow"]) as steps:
            terms["workflow"] = steps
    request = task_request(given, terms)
    if not rows_file:
        return {"task": request}
    return {
        "batch": wire.to_plain(request) | {"file": connect().upload(*read_upload(rows_file)).id}
    }


def _print(schedule: "Schedule", as_json: bool) -> None:
    if as_json:
        return print_json(schedule)
    budget, last = schedule.budget, schedule.last_run
    period = "in all" if budget.period == "total" else f"a {budget.period}"
    return print_details(
        {
            "Id": schedule.id,
            "Name": schedule.name,
            "Status": schedule.status,
            "Reason": schedule.reason and schedule.reason.detail,
            "When": f"{schedule.description} ({schedule.cron}), in {schedule.time_zone}",
            "Next": _next_times(schedule),
            "Budget": f"{budget.left} left of {budget.amount} {period}",
            "Last run": last and [last.due_at, last.status],
        }
    )


def _next_times(schedule: "Schedule") -> list[str]:
    """As the account's clocks will show them."""
    return [f"{moment:%a %Y-%m-%d %H:%M}" for moment in schedule.next_times]


def _run_row(run: "ScheduleRun") -> tuple[object, ...]:
    note = run.error.detail if run.error else "By hand" if run.by_hand else None
    return (run.due_at, run.status, run.task_id or run.batch_id, run.charge, note)
