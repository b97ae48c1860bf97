"""Commands for API keys."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, request, take
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import print_details, print_done, print_json, print_list
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.accounts import Budget, Key, Scope


@click.group()
def keys() -> None:
    """Create, list and revoke your API keys.

    \b
    Examples:
      piecework keys create production --scope sell --scope read
      piecework keys create intern --budget 5.00 --period day
      piecework keys revoke KEY_ID
    """


@keys.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(["read", "buy", "sell", "manage"]),
    multiple=True,
    help="What the key may do. Repeat for more. By default, all that your key may.",
)
@click.option("--budget", metavar="AMOUNT", help="The most that its tasks may cost.")
@click.option(
    "--period",
    type=click.Choice(["day", "month", "total"]),
    help="What the budget is for. By default, a month.",
)
@json_option
def create(
    name: str, scopes: "tuple[Scope, ...]", budget: str | None, period: str | None, as_json: bool
) -> None:
    """Make a key, and print its secret.

    \b
    Examples:
      piecework keys create production --scope sell --scope read
      piecework keys create intern --budget 5.00 --period day
    """
    from piecework_schemas.accounts import NewKey

    if period and budget is None:
        raise click.UsageError("--period needs --budget.")
    limit = None if budget is None else {"amount": budget, "period": period or "month"}
    key = request(
        "POST", NewKey, "keys", body={"name": name, "scopes": scopes or None, "budget": limit}
    )
    if as_json:
        return print_json(key)
    details = {"Id": key.id, "Name": key.name, "Scopes": key.scopes, "Budget": _budget(key)}
    print_details(details | {"API key": key.api_key})
    return click.echo("Keep the key now. It is not shown again.")


@keys.command("list")
@limit_option
@json_option
def list_keys(limit: int | None, as_json: bool) -> None:
    """List your keys, without their secrets.

    \b
    Examples:
      piecework keys list
    """
    found = take(connect().keys(), limit)
    rows = [(key.id, key.created_at, key.scopes, _budget(key), key.name) for key in found]
    print_list(found, as_json, ("ID", "CREATED", "SCOPES", "BUDGET", "NAME"), rows, "No keys.")


@keys.command()
@json_option
def current(as_json: bool) -> None:
    """Show the id, the scopes and any budget of the key in use.

    \b
    Examples:
      piecework keys current
    """
    from piecework_schemas.accounts import OwnKey

    key = request("GET", OwnKey, "key")
    if as_json:
        return print_json(key)
    budget = key.budget and f"{key.budget.amount} {_period(key.budget)}"
    return print_details({"Id": key.id, "Scopes": key.scopes, "Budget": budget})


@keys.command()
@click.argument("key_id")
@yes_option
@json_option
def revoke(key_id: str, yes: bool, as_json: bool) -> None:
    """End a key, with its web sessions. Its tasks run on.

    The keys and webhooks that it made end too, unless you are using that key or one of those.

    \b
    Examples:
      piecework keys revoke KEY_ID
    """
    confirm(f"Revoke {key_id} for good? The keys and webhooks that it made may end too.", yes)
    connect().revoke_key(key_id)
    print_done(f"Revoked {key_id}.", {"id": key_id, "revoked": True}, as_json)


def _budget(key: "Key") -> str | None:
    budget = key.budget
    return f"{budget.left} left of {budget.amount} {_period(budget)}" if budget else None


def _period(budget: "Budget") -> str:
    return "in all" if budget.period == "total" else f"a {budget.period}"
