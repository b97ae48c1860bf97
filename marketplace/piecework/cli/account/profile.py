"""Commands for one's own account and its balance."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, request
from piecework.cli.options import account_option, json_option
from piecework.cli.output import print_details, print_json
from piecework_schemas.errors import InvalidRequest, quoted

if TYPE_CHECKING:
    from piecework_schemas.accounts import Account, Balance
    from piecework_schemas.requests import Preference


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
@click.option("--block", multiple=True, metavar="ACCOUNT[/NAME]", help="Never send it your tasks.")
@click.option("--unblock", multiple=True, metavar="ACCOUNT[/NAME]", help="Take a block back.")
@click.option("--prefer", metavar="WHAT", help="The preference of tasks that give none; or off.")
@click.option("--max-price", metavar="AMOUNT", help="The cap of tasks that give none; or off.")
@json_option
def account(
    block: tuple[str, ...], unblock: tuple[str, ...], as_json: bool, **settings: str | None
) -> None:
    """Show your account, or change it.

    \b
    Examples:
      piecework account
      piecework account --time-zone Asia/Tokyo --low-balance 5.00
      piecework account --block acme --prefer quality --max-price 0.50
    """
    from piecework.cli.buying.orders import preference
    from piecework_schemas.accounts import Account

    given = {name: text for name, text in settings.items() if text is not None}
    changes: dict[str, object] = {n: None if text == "off" else text for n, text in given.items()}
    if changes.get("prefer"):
        changes["prefer"] = preference(given["prefer"])
    if block or unblock:
        changes["deny"] = _blocked(connect().account().deny, block, unblock)
    mine = request("PATCH", Account, "account", body=changes) if changes else connect().account()
    (print_json if as_json else print_account)(mine)


def _blocked(
    before: tuple[str, ...], block: tuple[str, ...], unblock: tuple[str, ...]
) -> list[str]:
    for name in unblock:
        if name not in before:
            blocked = ", ".join(before) or "nobody"
            raise InvalidRequest(f"{quoted(name)} is not blocked. You have blocked {blocked}.")
    return [name for name in (*before, *block) if name not in unblock]


def print_account(shown: "Account") -> None:
    print_details(
        {
            "Account": shown.name,
            "Id": shown.id,
            "Admitted": shown.admitted,
            "Suspended for": shown.suspension,
            "Time zone": shown.time_zone,
            "Low balance": shown.low_balance,
            "Blocked": shown.deny,
            "Prefer": _as_typed(shown.prefer),
            "Max price": shown.max_price,
            "Take rate": None if shown.take_percent is None else f"{shown.take_percent}%",
        }
    )


def _as_typed(prefer: "Preference | None") -> str | None:
    if prefer is None or isinstance(prefer, str):
        return prefer
    return f"speed={prefer.speed:g},quality={prefer.quality:g},cost={prefer.cost:g}"


def print_balance(amounts: "Balance") -> None:
    details = {"Available": amounts.available, "Held": amounts.held, "Earnings": amounts.earnings}
    if amounts.debt:
        details["Debt"] = amounts.debt
    print_details({name: f"{amount} {amounts.currency}" for name, amount in details.items()})
