"""Commands for API keys."""

from typing import TYPE_CHECKING

import click

from piecework.cli.marketplace import connect
from piecework.cli.output import json_option, print_done, print_facts, print_json, print_table

if TYPE_CHECKING:
    from piecework_schemas.accounts import Scope


@click.group()
def keys() -> None:
    """Create, list and revoke your API keys.

    \b
    Examples:
      piecework keys create production --scope sell --scope read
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
@json_option
def create(name: str, scopes: "tuple[Scope, ...]", as_json: bool) -> None:
    """Make a key, and print its secret."""
    key = connect().create_key(name, scopes=scopes or None)
    if as_json:
        return print_json(key)
    print_facts({"Name": key.name, "Id": key.id, "Scopes": key.scopes, "API key": key.api_key})
    return click.echo("Keep the key now. It is not shown again.")


@keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List your keys, without their secrets."""
    found = list(connect().keys())
    if as_json:
        return print_json(found)
    rows = [(key.id, key.created_at, key.scopes, key.name) for key in found]
    return print_table(("ID", "CREATED", "SCOPES", "NAME"), rows, "No keys.")


@keys.command()
@click.argument("key_id")
@json_option
def revoke(key_id: str, as_json: bool) -> None:
    """End a key. Its tasks run on."""
    connect().revoke_key(key_id)
    print_done(f"Revoked {key_id}.", {"id": key_id, "revoked": True}, as_json)
