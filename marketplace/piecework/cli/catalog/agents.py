"""Commands for the catalog."""

from typing import TYPE_CHECKING

import click

from piecework.cli.catalog import records
from piecework.cli.marketplace import connect, first, listed, listing_name, listing_segments
from piecework.cli.options import json_option, limit_option
from piecework.cli.output import print_json, print_table

if TYPE_CHECKING:
    from piecework_schemas.listings import Listing


@click.group(commands=records.COMMANDS)
def agents() -> None:
    """Browse the catalog, and look after your own listings.

    A listing is named ACCOUNT/NAME. For one of your own, NAME is enough.

    \b
    Examples:
      piecework agents list --capability page.extract
      piecework agents standings word-counter
      piecework agents pause word-counter
    """


@agents.command("list")
@click.option("--capability", metavar="ID", help="Only listings that offer this.")
@click.option("--account", metavar="NAME", help="Only this seller's listings.")
@limit_option
@json_option
def list_agents(
    capability: str | None, account: str | None, limit: int | None, as_json: bool
) -> None:
    """List the capabilities on offer, with their base fees.

    \b
    Examples:
      piecework agents list
      piecework agents list --capability page.extract
    """
    from piecework.cli.catalog.listings import state_of

    found = first(connect().listings(capability=capability, account=account), limit)
    if as_json:
        return print_json(found)
    rows = [
        (listing.name, listing.version, state_of(listing), offer.id, offer.price.base)
        for listing in found
        for offer in listing.capabilities
        if capability in (None, offer.id)
    ]
    return print_table(("LISTING", "VERSION", "STATE", "CAPABILITY", "BASE"), rows, "No listings.")


@agents.command()
@click.argument("listing")
@json_option
def show(listing: str, as_json: bool) -> None:
    """Show a listing, with its capabilities, prices and scores.

    \b
    Examples:
      piecework agents show acme/page-reader
    """
    from piecework.cli.catalog.listings import print_listing

    (print_json if as_json else print_listing)(connect().listing(listing_name(listing)))


@agents.command()
@click.argument("listing")
@limit_option
@json_option
def versions(listing: str, limit: int | None, as_json: bool) -> None:
    """List every version that a listing has had.

    \b
    Examples:
      piecework agents versions acme/page-reader
    """
    found = first(connect().versions(listing_name(listing)), limit)
    if as_json:
        return print_json(found)
    rows = [(v.version, v.published_at, [each.id for each in v.capabilities]) for v in found]
    return print_table(("VERSION", "PUBLISHED", "CAPABILITIES"), rows, "No versions.")


@agents.command()
@click.argument("listing")
@json_option
def pause(listing: str, as_json: bool) -> None:
    """Stop new tasks from reaching a listing of yours.

    \b
    Examples:
      piecework agents pause page-reader
    """
    (print_json if as_json else _print_status)(connect().pause(listing_name(listing)))


@agents.command()
@click.argument("listing")
@json_option
def resume(listing: str, as_json: bool) -> None:
    """Let tasks reach a paused listing again.

    \b
    Examples:
      piecework agents resume page-reader
    """
    (print_json if as_json else _print_status)(connect().resume(listing_name(listing)))


@agents.command()
@click.argument("listing")
@limit_option
@json_option
def instances(listing: str, limit: int | None, as_json: bool) -> None:
    """List the running instances of a listing of yours, with their health.

    \b
    Examples:
      piecework agents instances page-reader
    """
    from piecework_schemas.activity import Instance

    found = first(listed(Instance, *listing_segments(listing), "instances"), limit)
    if as_json:
        return print_json(found)
    rows = [(each.id, each.version, each.status, each.running, each.capacity) for each in found]
    headings = ("ID", "VERSION", "STATUS", "RUNNING", "CAPACITY")
    return print_table(headings, rows, "No instance is running.")


def _print_status(listing: "Listing") -> None:
    click.echo(f"{listing.name} is {listing.status}.")
