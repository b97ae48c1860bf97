"""The `agents` commands that move a listing's tasks between its versions."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, listing_name
from piecework.cli.options import json_option, yes_option
from piecework.cli.output import print_json, print_table
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.listings import Listing


@click.command()
@click.argument("listing")
@click.argument("version", required=False)
@json_option
def rollback(listing: str, version: str | None, as_json: bool) -> None:
    """Give a listing's tasks back to its previous version, or to VERSION.

    Start that version first. This is refused if it is not running while the serving one is.

    \b
    Examples:
      piecework agents rollback page-reader
      piecework agents rollback page-reader 1.0.0
    """
    _show(connect().rollback(listing_name(listing), version), as_json)


@click.command()
@click.argument("listing")
@click.argument("version", required=False)
@json_option
def promote(listing: str, version: str | None, as_json: bool) -> None:
    """Give all of a listing's tasks to its newest version, or to VERSION.

    \b
    Examples:
      piecework agents promote page-reader
    """
    _show(connect().promote(listing_name(listing), version), as_json)


@click.command()
@click.argument("listing")
@click.argument("percent", type=click.IntRange(0, 99))
@json_option
def canary(listing: str, percent: int, as_json: bool) -> None:
    """Have each new version take PERCENT of the tasks until it is promoted.

    With 0, a new version takes them all once it is ready.

    \b
    Examples:
      piecework agents canary page-reader 10
    """
    _show(connect().set_canary(listing_name(listing), percent), as_json)


@click.command()
@click.argument("listing")
@click.argument("version")
@yes_option
@json_option
def retire(listing: str, version: str, yes: bool, as_json: bool) -> None:
    """Stop new tasks from reaching an earlier version, even by a pin.

    \b
    Examples:
      piecework agents retire page-reader 1.0.0
    """
    confirm(f"Refuse the tasks of customers who pin {version}?", yes)
    _show(connect().retire(listing_name(listing), version), as_json)


def _show(listing: "Listing", as_json: bool) -> None:
    if as_json:
        print_json(listing)
        return
    rows = [(each.version, each.state, f"{each.share}%", each.reason) for each in listing.releases]
    print_table(("VERSION", "STATE", "SHARE", "REASON"), rows, "No versions.")
    if percent := listing.canary_percent:
        click.echo(f"\nA new version takes {percent}% of the tasks until it is promoted.")


COMMANDS = (rollback, promote, canary, retire)
