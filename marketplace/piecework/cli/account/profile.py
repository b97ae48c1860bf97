"""Commands for one's own account and its balance."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, request
from piecework.cli.options import account_option, json_option
from piecework.cli.output import print_details, print_json

if TYPE_CHECKING:
    from piecework_schemas.accounts import Account, Balance


@click.command()
@account_option
@json_option
def balance(account: str | None, as_json: bool) -> None:
    """Show what you can spend, and what you have earned.

    \b
    Examples:
      piecework balance
      piecework balance --account acme
    """
    from piecework_schemas.accounts import Balance

    owner = () if account is None else ("accounts", account)
    (print_json if as_json else print_balance)(request("GET", Balance, *owner, "balance"))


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
    (print_json if as_json else print_account)(mine)


def print_account(shown: "Account") -> None:
    print_details(
        {
            "Account": shown.name,
            "Id": shown.id,
            "Admitted": shown.admitted,
            "Suspended for": shown.suspension,
            "Time zone": shown.time_zone,
            "Low balance": shown.low_balance,
            "Take rate": None if shown.take_percent is None else f"{shown.take_percent}%",
        }
    )


def print_balance(amounts: "Balance") -> None:
    details = {"Available": amounts.available, "Held": amounts.held, "Earnings": amounts.earnings}
    if amounts.debt:
        details["Debt"] = amounts.debt
    print_details({name: f"{amount} {amounts.currency}" for name, amount in details.items()})
