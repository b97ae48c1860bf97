"""Commands for API keys."""

from typing import TYPE_CHECKING

import click

from piecework.cli.marketplace import connect, request
from piecework.cli.output import json_option, print_done, print_facts, print_json, print_table

if TYPE_CHECKING:
    from piecework_schemas.accounts import Key, Scope


@click.group()
def keys() -> None:
    """Create, list and revoke your API keys.

    \b
    Examples:
      piecework keys create production --scope sell --scope read
      piecework keys create intern --budget 5.00 --per day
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
    "--per",
    type=click.Choice(["day", "month", "total"]),
    help="What the budget is for. By default, a month.",
)
@json_option
def create(
    name: str, scopes: "tuple[Scope, ...]", budget: str | None, per: str | None, as_json: bool
) -> None:
    """Make a key, and print its secret."""
    from piecework_schemas.accounts import NewKey

    if per and budget is None:
        raise click.UsageError("--per needs --budget.")
    limit = None if budget is None else {"amount": budget, "period": per or "month"}
    key = request(
        "POST", NewKey, "keys", body={"name": name, "scopes": scopes or None, "budget": limit}
    )
    if as_json:
        return print_json(key)
    facts = {"Name": key.name, "Id": key.id, "Scopes": key.scopes, "Budget": _budget(key)}
    print_facts(facts | {"API key": key.api_key})
    return click.echo("Keep the key now. It is not shown again.")


@keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List your keys, without their secrets."""
    found = list(connect().keys())
    if as_json:
        return print_json(found)
    rows = [(key.id, key.created_at, key.scopes, _budget(key), key.name) for key in found]
    return print_table(("ID", "CREATED", "SCOPES", "BUDGET", "NAME"), rows, "No keys.")


@keys.command()
@click.argument("key_id")
@json_option
def revoke(key_id: str, as_json: bool) -> None:
    """End a key. Its tasks run on."""
    connect().revoke_key(key_id)
    print_done(f"Revoked {key_id}.", {"id": key_id, "revoked": True}, as_json)


def _budget(key: "Key") -> str | None:
    if not (budget := key.budget):
        return None
    period = "in all" if budget.period == "total" else f"a {budget.period}"
    return f"{budget.left} left of {budget.amount} {period}"
