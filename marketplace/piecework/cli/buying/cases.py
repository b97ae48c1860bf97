"""Commands for cases, and for comparing rivals on them."""

import time
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from piecework.cli.api import connect, list_items_at, take
from piecework.cli.exit_codes import ExitCode
from piecework.cli.options import FILE, json_option, limit_option, yes_option
from piecework.cli.output import (
    counted,
    print_done,
    print_json,
    print_list,
    print_table,
    print_warning,
    shortened,
)
from piecework.cli.terminal import confirm, show_progress

if TYPE_CHECKING:
    from piecework_schemas.cases import Case, CaseComparison

_POLL_SECONDS = 0.2
_SELLER = "ACCOUNT[/NAME]"


@click.group()
def cases() -> None:
    """Keep inputs whose right answers you know, to test sellers by.

    The operator's cases count for everyone. Yours count for your own tasks.

    \b
    Examples:
      piecework cases add text.count_words cases.yaml
      piecework cases list text.count_words
    """


@cases.command()
@click.argument("capability")
@click.argument("file", type=FILE)
@json_option
def add(capability: str, file: str, as_json: bool) -> None:
    """Add a capability's cases from a file, as piecework eval reads it.

    \b
    Examples:
      piecework cases add text.count_words cases.yaml
    """
    added = _add(capability, file)
    if as_json:
        return print_json(added)
    return click.echo(f"Stored {counted(len(added), 'case')} for {capability}.")


@cases.command("list")
@click.argument("capability")
@limit_option
@json_option
def list_(capability: str, limit: int | None, as_json: bool) -> None:
    """List your cases for a capability, and who got each one wrong.

    \b
    Examples:
      piecework cases list text.count_words
    """
    from piecework_schemas import wire

    found = take(connect().cases(capability), limit)
    rows = [
        (c.id, c.name or shortened(wire.encode(c.input).decode(), 40), len(c.right), c.wrong)
        for c in found
    ]
    print_list(found, as_json, ("ID", "CASE", "RIGHT", "WRONG"), rows, "No cases.")


@cases.command()
@click.argument("capability")
@click.argument("case_id", required=False)
@yes_option
@json_option
def delete(capability: str, case_id: str | None, yes: bool, as_json: bool) -> None:
    """Erase one case, or all your cases for a capability.

    \b
    Examples:
      piecework cases delete text.count_words CASE_ID
      piecework cases delete text.count_words --yes
    """
    what = f"all your cases for {capability}" if case_id is None else case_id
    confirm(f"Erase {what}?", yes)
    connect().delete_cases(capability, case_id)
    print_done(f"Erased {what}.", {"capability": capability, "id": case_id}, as_json)


@cases.command()
@click.argument("capability")
@limit_option
@json_option
def comparisons(capability: str, limit: int | None, as_json: bool) -> None:
    """List your recent comparisons.

    \b
    Examples:
      piecework cases comparisons text.count_words
    """
    from piecework_schemas.cases import CaseComparison

    found = take(list_items_at(CaseComparison, "capabilities", capability, "comparisons"), limit)
    rows = [(c.created_at, c.status, c.cases_run, c.charged, c.agents[0].agent) for c in found]
    headings = ("BEGUN", "STATUS", "CASES", "CHARGED", "BEST")
    print_list(found, as_json, headings, rows, "No comparisons.")


@click.command()
@click.argument("capability")
@click.argument("file", type=FILE, required=False)
@click.option("--max-price", metavar="AMOUNT", help="The most that all the runs may cost.")
@click.option("--allow", multiple=True, metavar=_SELLER, help="Only these. Repeat for more.")
@click.option("--deny", multiple=True, metavar=_SELLER, help="Never these. Repeat for more.")
@click.option("--estimate", "estimate_only", is_flag=True, help="Print the cost, and run nothing.")
@yes_option
@json_option
def compare(
    capability: str,
    file: str | None,
    max_price: str | None,
    estimate_only: bool,
    yes: bool,
    as_json: bool,
    **sellers: Any,
) -> None:
    """Run your cases on every rival, and be routed by the result.

    FILE has cases to add first. Each run is a task that you pay for. Without --max-price, you are
    asked to agree to a cap.

    \b
    Examples:
      piecework compare text.count_words cases.yaml --max-price 1.00
      piecework compare text.count_words --estimate
    """
    if file:
        _add(capability, file)
    estimate = connect().estimate_comparison(capability, **sellers)
    if estimate_only and as_json:
        return print_json(estimate)
    cap = str(estimate.suggested_cap) if max_price is None else max_price
    click.echo(
        f"{counted(estimate.cases, 'case')} on {counted(len(estimate.agents), 'agent')}: "
        f"{counted(estimate.runs, 'run')}, expected to cost {estimate.expected}. The cap is {cap}.",
        err=as_json,
    )
    if estimate_only:
        return None
    confirm(f"Run them, for {cap} at most?", yes or max_price is not None)
    ended = _follow(connect().compare(capability, max_price=cap, wait=False, **sellers))
    (print_json if as_json else _print_comparison)(ended)
    if ended.status != "finished":
        raise click.exceptions.Exit(ExitCode.NOT_COMPLETED)
    return None


def _add(capability: str, file: str) -> list["Case"]:
    from msgspec.structs import replace

    from piecework.cli.files import document_file, marketplace_own_schemas, marketplace_schema
    from piecework.cli.transfers import upload_once
    from piecework.rules.file_fields import with_files
    from piecework_schemas.cases import CaseFile, storable_cases

    own, folder = marketplace_own_schemas(capability), Path(file).parent
    schema_of = cache(lambda name: own.get(name) or marketplace_schema(name))
    with document_file(file, CaseFile, schemas=schema_of) as listed:
        storable = storable_cases(listed, capability)
        if left_out := len(listed) - len(storable):
            print_warning(
                f"Left out {counted(left_out, 'case')}: only single calls of {capability} with an "
                "output or checks can be stored."
            )

        def upload(path: str) -> str:
            return upload_once(connect(), str(folder / path)).id

        ready = [replace(c, input=with_files(c.input, schema_of, upload)) for c in storable]
        return connect().add_cases(capability, ready)


def _follow(comparison: "CaseComparison") -> "CaseComparison":
    with show_progress("Comparing", comparison.cases) as progress:
        while comparison.status == "running":
            time.sleep(_POLL_SECONDS)
            comparison = connect().comparison(comparison.id)
            progress.done = comparison.cases_run
    return comparison


def _print_comparison(shown: "CaseComparison") -> None:
    rows = [
        (one.agent, one.right, one.wrong, one.failed, one.mean_charge, one.mean_seconds)
        for one in shown.agents
    ]
    click.echo()
    print_table(("AGENT", "RIGHT", "WRONG", "FAILED", "PRICE", "SECONDS"), rows, "")
    if shown.detail:
        click.echo(f"\nStopped after {shown.cases_run} of {shown.cases} cases. {shown.detail}")
    click.echo(f"\nCharged {shown.charged}. Your tasks go first to those that get the most right.")
