"""Commands for reading the books."""

from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

import click

from piecework.cli.marketplace import connect, request
from piecework.cli.output import json_option, limit_option, print_json, print_table

F = TypeVar("F", bound=Callable[..., None])

_account_option = click.option("--account", metavar="NAME", help="For the operator: whose books.")
_book_option = click.option(
    "--earnings",
    "book",
    flag_value="earnings",
    default="wallet",
    help="What you earned as a developer, in place of your wallet.",
)


def _day_options(command: F) -> F:
    month = click.option("--month", metavar="YYYY-MM", help="This month by default.")
    first = click.option("--from", metavar="YYYY-MM-DD", help="The first day, in place of a month.")
    last = click.option("--to", metavar="YYYY-MM-DD", help="The last day. Today by default.")
    return month(first(last(command)))


@click.group()
def statements() -> None:
    """Read and save monthly statements, and list ledger entries.

    \b
    Examples:
      piecework statements show
      piecework statements show 2027-07 --earnings
      piecework statements download 2027-07 july.pdf
    """


@statements.command("list")
@_account_option
@limit_option
@json_option
def list_statements(account: str | None, limit: int, as_json: bool) -> None:
    """List the latest closed statements."""
    from piecework.sdk.paging import items
    from piecework_schemas.statements import StatementSummary

    found = list(
        islice(items(connect(), "/v1/statements", StatementSummary, account=account), limit)
    )
    if as_json:
        return print_json(found)
    rows = [
        (s.month, s.book, s.number, s.entries, s.opening_balance, s.closing_balance) for s in found
    ]
    empty = "No month has closed yet. For this month so far, run: piecework statements show"
    return print_table(("MONTH", "BOOK", "NUMBER", "ENTRIES", "OPENING", "CLOSING"), rows, empty)


@statements.command()
@click.argument("month", default="current")
@_book_option
@_account_option
@json_option
def show(month: str, book: str, account: str | None, as_json: bool) -> None:
    """Show the statement for MONTH, like 2027-07. By default, this month's draft."""
    from piecework.cli.reports import print_statement
    from piecework_schemas.statements import Statement

    found = request("GET", Statement, "statements", book, month, account=account)
    (print_json if as_json else print_statement)(found)


@statements.command()
@click.argument("month")
@click.argument("path")
@_book_option
@_account_option
def download(month: str, path: str, book: str, account: str | None) -> None:
    """Save a statement as PATH, which ends in .csv or .pdf. "-" prints the CSV."""
    from piecework.cli import downloads

    form = "csv" if path == "-" else path.rpartition(".")[2].lower()
    if form not in ("csv", "pdf"):
        raise click.UsageError("PATH must end in .csv or .pdf.")
    downloads.download(path, "statements", book, month, form, account=account)


@statements.command()
@click.option("--book", metavar="BOOK", help="wallet (the default), earnings, or the platform's.")
@_day_options
@_account_option
@limit_option
@json_option
def entries(limit: int, as_json: bool, **asked: object) -> None:
    """List a book's latest ledger entries."""
    from piecework.cli.reports import print_lines
    from piecework.sdk.paging import items
    from piecework_schemas.statements import Line

    found = list(islice(items(connect(), "/v1/entries", Line, **asked), limit))
    (print_json if as_json else print_lines)(found)


@statements.command()
@json_option
def close(as_json: bool) -> None:
    """Close every month that is over, without waiting for the hour. For the operator."""
    from piecework_schemas.statements import Closing

    closing = request("POST", Closing, "statements", "close")
    if as_json:
        return print_json(closing)
    return click.echo(f"Statements closed: {closing.closed:,}")


@click.command()
@click.option("--by", metavar="FACET", help="day (the default), key, capability or agent.")
@click.option("--daily", is_flag=True, help="Split each key, capability or agent by day.")
@_book_option
@_day_options
@_account_option
@json_option
def usage(as_json: bool, **asked: Any) -> None:
    """Show what you spent or earned on steps.

    \b
    Examples:
      piecework usage --by key
      piecework usage --earnings --by agent --from 2027-07-01 --to 2027-09-30
    """
    from piecework.cli.reports import print_usage
    from piecework_schemas.statements import Usage

    (print_json if as_json else print_usage)(request("GET", Usage, "usage", **asked))


@click.command()
@click.argument("task_id")
@json_option
def receipt(task_id: str, as_json: bool) -> None:
    """Show what each step of a task used and cost, with its ledger entries.

    \b
    Example:
      piecework receipt TASK_ID
    """
    from piecework.cli.reports import print_itemised
    from piecework_schemas.statements import Receipt

    found = request("GET", Receipt, "tasks", task_id, "receipt")
    (print_json if as_json else print_itemised)(found)


@click.command()
@_day_options
@json_option
def revenue(as_json: bool, **asked: Any) -> None:
    """Show revenue, compensation, refunds, fees and liabilities. For the operator.

    \b
    Example:
      piecework revenue --month 2027-07
    """
    from piecework.cli.reports import print_revenue
    from piecework_schemas.revenue import RevenueReport

    (print_json if as_json else print_revenue)(request("GET", RevenueReport, "revenue", **asked))
