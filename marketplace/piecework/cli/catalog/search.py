"""The command that searches the catalog."""

from typing import Any

import click

from piecework.cli.marketplace import connect, first
from piecework.cli.options import json_option, limit_option
from piecework.cli.output import print_json, print_table, shortened

_HEADINGS = ("CAPABILITY", "LISTING", "BASE", "QUALITY", "SPEED", "DESCRIPTION")


@click.command()
@click.argument("words", nargs=-1)
@click.option("--capability", metavar="ID", help="Only this capability.")
@click.option("--input", metavar="FIELD", help="Only what takes this field.")
@click.option("--output", metavar="FIELD", help="Only what gives this field.")
@click.option("--account", metavar="NAME", help="Only this seller's listings.")
@click.option("--max-price", metavar="AMOUNT", help="The highest base fee.")
@click.option("--min-quality", type=float, metavar="SCORE", help="The least quality, 0 to 1.")
@click.option("--min-speed", type=float, metavar="SCORE", help="The least speed, 0 to 1.")
@click.option(
    "--sort",
    type=click.Choice(["relevance", "price", "quality", "speed", "cost"]),
    default="relevance",
    help="The best by this come first.",
)
@limit_option
@json_option
def search(words: tuple[str, ...], limit: int | None, as_json: bool, **filters: Any) -> None:
    """Find capabilities by words, fields, price and score.

    \b
    Examples:
      piecework search read a web page
      piecework search --output page_title --max-price 0.01 --sort quality
    """
    hits = first(connect().search(" ".join(words), **filters), limit)
    if as_json:
        return print_json(hits)
    rows = [
        (
            hit.capability,
            hit.listing if hit.admitted else f"{hit.listing} (needs --agent)",
            hit.price.base,
            hit.scores.quality,
            hit.scores.speed,
            shortened(hit.description),
        )
        for hit in hits
    ]
    return print_table(_HEADINGS, rows, "Nothing matches.")
