"""The operator's commands for everyone's accounts."""

import click

from piecework.cli.account.profile import print_account, print_balance
from piecework.cli.marketplace import connect, first, listed, request
from piecework.cli.options import idempotency_option, json_option, limit_option
from piecework.cli.output import print_facts, print_json, print_table


@click.group()
def accounts() -> None:
    """Open, find and credit accounts, as the operator.

    \b
    Examples:
      piecework accounts create acme
      piecework accounts credit acme 25.00 --reason "Invoice 17"
    """


@accounts.command()
@click.argument("name")
@click.option("--waiting", is_flag=True, help="Do not admit it as a seller yet.")
@json_option
def create(name: str, waiting: bool, as_json: bool) -> None:
    """Open an account, and print its first API key.

    \b
    Examples:
      piecework accounts create acme
    """
    from piecework_schemas.accounts import NewAccount

    account = request("POST", NewAccount, "accounts", body={"name": name, "admitted": not waiting})
    if as_json:
        return print_json(account)
    print_facts({"Account": account.name, "Id": account.id, "API key": account.api_key})
    return click.echo("Keep the key now. It is not shown again.")


@accounts.command("list")
@click.argument("name", required=False, metavar="[PART_OF_NAME]")
@click.option("--waiting", is_flag=True, help="Only the sellers who wait to be admitted.")
@limit_option
@json_option
def list_accounts(limit: int | None, as_json: bool, **filters: object) -> None:
    """List or find accounts, newest first.

    \b
    Examples:
      piecework accounts list acme
      piecework accounts list --waiting --all
    """
    from piecework_schemas.accounts import Account

    found = first(listed(Account, "accounts", **filters), limit)
    if as_json:
        return print_json(found)
    rows = [(a.name, a.created_at, a.admitted, a.operator, a.suspension) for a in found]
    headings = ("ACCOUNT", "CREATED", "ADMITTED", "OPERATOR", "SUSPENDED FOR")
    return print_table(headings, rows, "No accounts.")


@accounts.command()
@click.argument("account")
@click.argument("amount")
@click.option("--reason", default="Granted by the operator", help="Why, for the books.")
@idempotency_option
@json_option
def credit(
    account: str, amount: str, reason: str, idempotency_key: str | None, as_json: bool
) -> None:
    """Grant money to an account, and print its balance.

    \b
    Examples:
      piecework accounts credit acme 25.00 --reason "Invoice 17"
    """
    after = connect().credit(account, amount, reason, idempotency_key=idempotency_key)
    (print_json if as_json else print_balance)(after)


@accounts.command()
@click.argument("account")
@click.argument("amount")
@click.option("--reason", required=True, help="Why. It shows on the account's statement.")
@idempotency_option
@json_option
def debit(
    account: str, amount: str, reason: str, idempotency_key: str | None, as_json: bool
) -> None:
    """Take back credit that is neither spent nor held, and print the balance.

    \b
    Examples:
      piecework accounts debit acme 225.00 --reason "Invoice 17 was for 25.00"
    """
    after = connect().debit(account, amount, reason, idempotency_key=idempotency_key)
    (print_json if as_json else print_balance)(after)


@accounts.command("take-rate")
@click.argument("account")
@click.argument("percent")
@json_option
def take_rate(account: str, percent: str, as_json: bool) -> None:
    """Set your cut of one seller's earnings. PERCENT is a number, or `usual`.

    \b
    Examples:
      piecework accounts take-rate acme 10
      piecework accounts take-rate acme usual
    """
    from piecework_schemas.accounts import Account

    rate = {"take_percent": None if percent == "usual" else percent.removesuffix("%")}
    changed = request("PUT", Account, "accounts", account, "take-rate", body=rate)
    (print_json if as_json else print_account)(changed)
