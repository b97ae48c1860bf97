"""Commands for capabilities: their contracts, and `search`."""

from typing import TYPE_CHECKING, Any

import click

from piecework.cli.api import connect, list_items_at, request, take
from piecework.cli.options import FILE, json_option, limit_option
from piecework.cli.output import print_details, print_json, print_list, print_table, shortened

if TYPE_CHECKING:
    from piecework_schemas.catalog import CapabilityDetail

_HEADINGS = (
    "CAPABILITY",
    "LISTING",
    "BASE",
    "QUALITY",
    "SPEED",
    "STARS",
    "STANDING",
    "DESCRIPTION",
)


@click.group()
def capabilities() -> None:
    """See what a capability takes and gives, and who offers it.

    \b
    Examples:
      piecework capabilities show page.extract
      piecework capabilities set page.extract contract.yaml
    """


@capabilities.command("list")
@limit_option
@json_option
def list_capabilities(limit: int | None, as_json: bool) -> None:
    """List the capabilities that are on offer or reserved.

    \b
    Examples:
      piecework capabilities list --all
    """
    from piecework_schemas.catalog import CapabilitySummary

    found = take(list_items_at(CapabilitySummary, "capabilities"), limit)
    rows = [(c.id, c.listings, c.contract.inputs, c.contract.outputs) for c in found]
    print_list(
        found, as_json, ("CAPABILITY", "LISTINGS", "INPUTS", "OUTPUTS"), rows, "No capabilities."
    )


@capabilities.command()
@click.argument("capability")
@json_option
def show(capability: str, as_json: bool) -> None:
    """Show a capability's contract and its rivals.

    \b
    Examples:
      piecework capabilities show page.extract
    """
    from piecework_schemas.catalog import CapabilityDetail

    detail = request("GET", CapabilityDetail, "capabilities", capability)
    (print_json if as_json else _print_detail)(detail)


@capabilities.command("set")
@click.argument("capability")
@click.argument("file", type=FILE)
@json_option
def set_contract(capability: str, file: str, as_json: bool) -> None:
    """Correct a contract or reserve an id, as the operator.

    FILE is YAML, JSON or TOML with inputs and outputs, and any of optional_inputs,
    optional_outputs, requires, effects, checker and reserved_for (a list of accounts).

    \b
    Examples:
      piecework capabilities set page.extract contract.yaml
    """
    from piecework.cli.files import read_document_file
    from piecework_schemas.catalog import CapabilityDetail, ContractTerms

    terms = read_document_file(file, ContractTerms)
    detail = request("PUT", CapabilityDetail, "capabilities", capability, body=terms)
    (print_json if as_json else _print_detail)(detail)


def _print_detail(detail: "CapabilityDetail") -> None:
    from piecework.cli.catalog.listings import contract_details

    reserved_for = detail.contract.reserved_for
    print_details(
        {
            "Capability": detail.id,
            **contract_details(detail.contract),
            "Set by": "the operator" if detail.set_by_operator else "its first manifest",
            "Reserved for": None if reserved_for is None else reserved_for or "nobody",
        }
    )
    click.echo()
    headings = ("LISTING", "VERSION", "AVAILABLE", "BASE", "CEILING", "STANDING", "DESCRIPTION")
    rows = [
        (r.agent, r.version, r.available, r.base, r.ceiling, r.standing, shortened(r.description))
        for r in detail.rivals
    ]
    print_table(headings, rows, "No listing offers it.")


@click.command()
@click.argument("words", nargs=-1)
@click.option("--capability", metavar="ID", help="Only this capability.")
@click.option("--input", metavar="FIELD", help="Only what takes this field.")
@click.option("--output", metavar="FIELD", help="Only what gives this field.")
@click.option("--account", metavar="NAME", help="Only this seller's listings.")
@click.option("--category", metavar="NAME", help="Only listings in this category.")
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
    from piecework.cli.catalog.listings import stars_of

    hits = take(connect().search(" ".join(words), **filters), limit)
    rows = [
        (
            hit.capability,
            hit.listing if hit.admitted else f"{hit.listing} (needs --agent)",
            hit.price.base,
            hit.scores.quality if hit.scores.samples else None,
            hit.scores.speed,
            stars_of(hit.scores),
            hit.scores.standing,
            shortened(hit.description),
        )
        for hit in hits
    ]
    print_list(hits, as_json, _HEADINGS, rows, "Nothing matches.")
