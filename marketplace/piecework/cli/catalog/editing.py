"""The `agents` commands that change a listing with no new version, and the one that deletes it."""

import click

from piecework.cli.api import connect, list_items_at, listing_name, listing_segments
from piecework.cli.options import FILE, json_option, yes_option
from piecework.cli.output import one_line, print_details, print_json
from piecework.cli.terminal import confirm
from piecework_schemas import limits

_KEYS = ("title", "readme", "icon", "categories")


@click.command()
@click.argument("listing")
@click.option("--title", metavar="TEXT", help="The name that the store shows.")
@click.option("--readme", type=FILE, metavar="FILE", help="A file in Markdown.")
@click.option("--icon", type=FILE, metavar="FILE", help="A PNG, JPEG, WebP or GIF image.")
@click.option("--category", "categories", metavar="NAME", multiple=True, help="Repeat for several.")
@click.option("--remove", type=click.Choice(_KEYS), multiple=True, help="Remove one of those.")
@click.option(
    "--free-calls", type=click.IntRange(0), metavar="N", help="For each customer; 0 for none."
)
@click.option(
    "--free-per-day", type=click.IntRange(1), metavar="N", help="For all customers together."
)
@json_option
def edit(
    listing: str,
    remove: tuple[str, ...],
    free_calls: int | None,
    free_per_day: int | None,
    as_json: bool,
    **given: str,
) -> None:
    """Change how a listing of yours is shown, or its free calls.

    \b
    Examples:
      piecework agents edit page-reader --title "Page reader" --category web
      piecework agents edit page-reader --readme README.md --icon icon.png
      piecework agents edit page-reader --free-calls 5 --free-per-day 200
    """
    from piecework.cli.catalog.listings import print_listing

    changes = dict.fromkeys(remove) | _with_files_read(given)
    if not changes and free_calls is None and not free_per_day:
        raise click.UsageError("Give something to change, such as --title.")
    name = listing_name(listing)
    if free_calls is not None or free_per_day:
        changes["free_calls"] = _free_calls(name, free_calls, free_per_day)
    (print_json if as_json else print_listing)(connect().edit_listing(name, **changes))


def _with_files_read(given: dict[str, str]) -> dict[str, object]:
    from piecework.cli.files import read_bytes, read_text
    from piecework_schemas.presentation import encode_icon

    changes: dict[str, object] = {key: value for key, value in given.items() if value}
    if given["readme"]:
        changes["readme"] = read_text(given["readme"], limits.DOCUMENT_BYTES)
    if given["icon"]:
        changes["icon"] = encode_icon(read_bytes(given["icon"], limits.ICON_BYTES))
    return changes


def _free_calls(name: str, per_customer: int | None, per_day: int | None) -> dict[str, int] | None:
    """The number that is not given stays as it is."""
    if per_customer == 0:
        return None
    if present := connect().listing(name).free_calls:
        per_customer, per_day = per_customer or present.per_customer, per_day or present.per_day
    if not per_customer:
        raise click.UsageError("--free-per-day needs --free-calls.")
    return {"per_customer": per_customer} | ({"per_day": per_day} if per_day else {})


@click.command()
@click.argument("listing")
@click.argument("base", required=False)
@click.option("--capability", metavar="ID", help="Needed if the listing has several.")
@click.option("--per-second", metavar="AMOUNT", help="For each second beyond the included ones.")
@click.option("--per-tool-call", metavar="AMOUNT", help="For each call beyond the included ones.")
@click.option("--meter", "meters", metavar="NAME=AMOUNT", multiple=True, help="A meter's price.")
@json_option
def price(
    listing: str, capability: str | None, meters: tuple[str, ...], as_json: bool, **rates: str
) -> None:
    """Change the BASE fee or a rate of a listing of yours, while its agent keeps running.

    A lower price applies at once. A higher one waits until recent customers have had notice.

    \b
    Examples:
      piecework agents price page-reader 0.02
      piecework agents price page-reader --capability page.extract --per-second 0.001
    """
    from piecework.cli.catalog.listings import print_price

    parts: dict[str, object] = {name: amount for name, amount in rates.items() if amount}
    if meters:
        parts["meters"] = dict(each.partition("=")[::2] for each in meters)
    if not parts:
        raise click.UsageError("Give a BASE fee, or a rate such as --per-second.")
    name = listing_name(listing)
    id = capability or _only_capability(name)
    changed = connect().set_price(name, id, **parts)
    return print_json(changed) if as_json else print_price(changed, id)


def _only_capability(name: str) -> str:
    first, *others = (each.id for each in connect().listing(name).capabilities)
    if others:
        raise click.UsageError(f"It offers several. Choose one, as with --capability {first}")
    return first


@click.command()
@click.argument("listing")
@click.option("--capability", metavar="ID", help="By default, the listing's first.")
@json_option
def examples(listing: str, capability: str | None, as_json: bool) -> None:
    """Show a listing's example outputs, and whether each was really produced.

    \b
    Examples:
      piecework agents examples acme/page-reader
    """
    from piecework_schemas.presentation import ShownExample

    segments = listing_segments(listing)
    found = list(list_items_at(ShownExample, *segments, "examples", capability=capability))
    if as_json:
        return print_json(found)
    for each in found:
        at = each.produced_at
        click.secho(f"Produced at {one_line(at)}" if at else "Written by the seller", bold=True)
        print_details({"Input": each.input, "Output": each.output}, indent="  ")
    return None if found else click.echo("No example outputs.")


@click.command()
@click.argument("listing")
@yes_option
@json_option
def delete(listing: str, yes: bool, as_json: bool) -> None:
    """Delete a listing of yours. Running tasks finish, and subscribers are refunded.

    \b
    Examples:
      piecework agents delete page-reader
    """
    confirm(f"Delete {listing} for good, with its scores, and refund its subscribers?", yes)
    connect().delete_listing(name := listing_name(listing))
    return print_json({"deleted": name}) if as_json else click.echo(f"Deleted {name}.")


COMMANDS = (edit, price, examples, delete)
