"""Commands for accounts and their money."""

from typing import TYPE_CHECKING

import click

from piecework.cli.marketplace import connect, listed, request
from piecework.cli.output import json_option, print_facts, print_json, print_table

if TYPE_CHECKING:
    from piecework_schemas.accounts import Account, Balance


@click.command()
@json_option
def balance(as_json: bool) -> None:
    """Show what you can spend, and what you have earned."""
    (print_json if as_json else _print_balance)(connect().balance())


@click.command()
@click.option("--time-zone", metavar="ZONE", help="Where its days and months begin.")
@click.option("--low-balance", metavar="AMOUNT", help="Send balance.low below this; or off.")
@json_option
def account(time_zone: str | None, low_balance: str | None, as_json: bool) -> None:
    """Show your account, or change it.

    \b
    Examples:
      piecework account
      piecework account --time-zone Asia/Tokyo --low-balance 5.00
    """
    from piecework_schemas.accounts import Account

    changes: dict[str, str | None] = {} if time_zone is None else {"time_zone": time_zone}
    if low_balance is not None:
        changes["low_balance"] = None if low_balance == "off" else low_balance
    mine = request("PATCH", Account, "account", body=changes) if changes else connect().account()
    (print_json if as_json else _print_account)(mine)


@click.group()
def accounts() -> None:
    """Open, list and credit accounts, as the operator.

    \b
    Examples:
      piecework accounts create acme
      piecework accounts credit acme 25.00 --reason "Invoice 17"
    """


@accounts.command()
@click.argument("name")
@json_option
def create(name: str, as_json: bool) -> None:
    """Open an account, and print its first API key."""
    account = connect().create_account(name)
    if as_json:
        return print_json(account)
    print_facts({"Account": account.name, "Id": account.id, "API key": account.api_key})
    return click.echo("Keep the key now. It is not shown again.")


@accounts.command("list")
@json_option
def list_accounts(as_json: bool) -> None:
    """List every account."""
    from piecework_schemas.accounts import Account

    found = list(listed(Account, "accounts"))
    if as_json:
        return print_json(found)
    rows = [(a.name, a.id, a.created_at, a.admitted, a.operator, a.suspension) for a in found]
    headings = ("ACCOUNT", "ID", "CREATED", "ADMITTED", "OPERATOR", "SUSPENDED FOR")
    return print_table(headings, rows, "No accounts.")


@accounts.command()
@click.argument("name")
@click.argument("amount")
@click.option("--reason", default="Granted by the operator", help="Why, for the books.")
@click.option("--idempotency-key", metavar="KEY", help="A repeat with this key grants no more.")
@json_option
def credit(name: str, amount: str, reason: str, idempotency_key: str | None, as_json: bool) -> None:
    """Grant money to an account, and print its balance."""
    after = connect().credit(name, amount, reason, idempotency_key=idempotency_key)
    (print_json if as_json else _print_balance)(after)


@accounts.command("take-rate")
@click.argument("name")
@click.argument("percent")
@json_option
def take_rate(name: str, percent: str, as_json: bool) -> None:
    """Set your cut of one developer's earnings. PERCENT is a number, or `usual`."""
    from piecework_schemas.accounts import Account

    rate = {"take_percent": None if percent == "usual" else percent.removesuffix("%")}
    changed = request("PUT", Account, "accounts", name, "take-rate", body=rate)
    (print_json if as_json else _print_account)(changed)


def _print_account(shown: "Account") -> None:
    take = None if shown.take_percent is None else f"{shown.take_percent}%"
    facts: dict[str, object] = {"Account": shown.name, "Id": shown.id, "Admitted": shown.admitted}
    print_facts(
        facts | {"Time zone": shown.time_zone, "Low balance": shown.low_balance, "Take rate": take}
    )


def _print_balance(amounts: "Balance") -> None:
    facts = {"Available": amounts.available, "Held": amounts.held, "Earnings": amounts.earnings}
    if amounts.debt:
        facts["Debt"] = amounts.debt
    print_facts({name: f"{amount} {amounts.currency}" for name, amount in facts.items()})
