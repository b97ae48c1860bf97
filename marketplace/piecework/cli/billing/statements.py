"""Commands for statements, ledger entries, usage and revenue."""

from typing import Any

import click

from piecework.cli.api import connect, list_items_at, request, take
from piecework.cli.options import (
    FILE,
    account_option,
    combine_options,
    json_option,
    limit_option,
    split_label,
)
from piecework.cli.output import print_json, print_list
from piecework.cli.terminal import show_progress

_book_option = click.option(
    "--book",
    type=click.Choice(["wallet", "earnings"]),
    default="wallet",
    help="What you spent, which is the default, or what you earned.",
)
_day_options = combine_options(
    click.option("--month", metavar="YYYY-MM", help="This month by default."),
    click.option("--from", metavar="YYYY-MM-DD", help="The first day, in place of a month."),
    click.option("--to", metavar="YYYY-MM-DD", help="The last day. Today by default."),
)


@click.group()
def statements() -> None:
    """Read and save monthly statements, and list ledger entries.

    \b
    Examples:
      piecework statements show
      piecework statements show 2027-07 --book earnings
      piecework statements download 2027-07 july.pdf
    """


@statements.command("list")
@account_option
@limit_option
@json_option
def list_statements(account: str | None, limit: int | None, as_json: bool) -> None:
    """List the latest closed statements.

    \b
    Examples:
      piecework statements list
    """
    from piecework_schemas.statements import StatementSummary

    found = take(list_items_at(StatementSummary, "statements", account=account), limit)
    rows = [
        (s.month, s.book, s.number, s.entries, s.opening_balance, s.closing_balance) for s in found
    ]
    empty = "No month has closed yet. For this month so far, run: piecework statements show"
    print_list(
        found, as_json, ("MONTH", "BOOK", "NUMBER", "ENTRIES", "OPENING", "CLOSING"), rows, empty
    )


@statements.command()
@click.argument("month", default="current")
@_book_option
@account_option
@json_option
def show(month: str, book: str, account: str | None, as_json: bool) -> None:
    """Show the statement for MONTH, like 2027-07. By default, this month's draft.

    \b
    Examples:
      piecework statements show
      piecework statements show 2027-07 --book earnings
    """
    from piecework.cli.billing.reports import print_statement
    from piecework_schemas.statements import Statement

    found = request("GET", Statement, "statements", book, month, account=account)
    (print_json if as_json else print_statement)(found)


@statements.command()
@click.argument("month")
@click.argument("file", type=FILE)
@_book_option
@account_option
@json_option
def download(month: str, file: str, book: str, account: str | None, as_json: bool) -> None:
    """Save a statement as FILE, which ends in .csv or .pdf. "-" prints the CSV.

    \b
    Examples:
      piecework statements download 2027-07 july.pdf
      piecework statements download current -
    """
    from piecework.cli import transfers

    form = "csv" if file == "-" else file.rpartition(".")[2].lower()
    if form not in ("csv", "pdf"):
        raise click.UsageError("FILE must end in .csv or .pdf.")
    transfers.download(file, as_json, "statements", book, month, form, account=account)


@statements.command()
@click.option("--book", metavar="BOOK", help="wallet (the default), earnings, or the platform's.")
@_day_options
@account_option
@limit_option
@json_option
def entries(limit: int | None, as_json: bool, **asked: object) -> None:
    """List a book's latest ledger entries.

    \b
    Examples:
      piecework statements entries --month 2027-07 --all
    """
    from piecework.cli.billing.reports import print_lines
    from piecework_schemas.statements import Line

    found = take(list_items_at(Line, "entries", **asked), limit)
    (print_json if as_json else print_lines)(found)


@statements.command()
@json_option
def close(as_json: bool) -> None:
    """Close every month that is over, without waiting, as the operator.

    \b
    Examples:
      piecework statements close
    """
    from piecework_schemas.statements import Closing

    with show_progress("Closing"):
        closing = request("POST", Closing, "statements", "close")
    if as_json:
        return print_json(closing)
    return click.echo(f"Statements closed: {closing.closed:,}")


@click.command()
@click.option(
    "--by", type=click.Choice(["day", "key", "capability", "agent"]), help="By day by default."
)
@click.option("--label", metavar="KEY[=VALUE]", help="By the values of this key of metadata.")
@click.option("--daily", is_flag=True, help="Split each key, capability or agent by day.")
@_book_option
@_day_options
@account_option
@json_option
def usage(label: str | None, as_json: bool, **asked: Any) -> None:
    """Show what you spent or earned on steps.

    \b
    Examples:
      piecework usage --by key
      piecework usage --label user
      piecework usage --book earnings --by agent --from 2027-07-01 --to 2027-09-30
    """
    from piecework.cli.billing.reports import print_usage
    from piecework_schemas.statements import Usage

    if label is not None:
        return _usage_by_label(label, as_json, asked)
    return (print_json if as_json else print_usage)(request("GET", Usage, "usage", **asked))


def _usage_by_label(label: str, as_json: bool, asked: dict[str, Any]) -> None:
    from piecework.cli.billing.reports import print_label_usage

    if asked["by"] or asked["daily"] or asked["account"] or asked["book"] != "wallet":
        raise click.UsageError("--label goes only with --month, --from and --to.")
    found = connect().usage_by_label(
        *split_label(label), month=asked["month"], since=asked["from"], until=asked["to"]
    )
    (print_json if as_json else print_label_usage)(found)


@click.command()
@_day_options
@json_option
def revenue(as_json: bool, **asked: Any) -> None:
    """Show revenue, costs and liabilities, as the operator.

    \b
    Examples:
      piecework revenue --month 2027-07
    """
    from piecework.cli.billing.reports import print_revenue
    from piecework_schemas.statements import RevenueReport

    (print_json if as_json else print_revenue)(request("GET", RevenueReport, "revenue", **asked))
