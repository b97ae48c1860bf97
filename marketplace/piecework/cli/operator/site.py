"""The `site` commands: the marketplace's name, contact and terms, and the first-run checklist."""

from typing import TYPE_CHECKING, Any

import click

from piecework.cli.api import connect, list_items_at, request, take
from piecework.cli.files import read_bytes, read_text
from piecework.cli.options import json_option, limit_option
from piecework.cli.output import print_details, print_done, print_json, print_list, printable

if TYPE_CHECKING:
    from piecework_schemas.site import Site


@click.group()
def site() -> None:
    """See or set the marketplace's name, contact and terms.

    \b
    Examples:
      piecework site show
      piecework site set --name Orchard --contact help@orchard.example --terms terms.md
    """


@site.command()
@json_option
def show(as_json: bool) -> None:
    """Show who runs the marketplace, and how to reach them.

    \b
    Examples:
      piecework site show
    """
    (print_json if as_json else _print_site)(connect().site())


@site.command("set")
@click.option("--name", help="What customers call the marketplace.")
@click.option("--contact", help="An email address, or the address of a help page.")
@click.option("--logo", metavar="FILE", help="A PNG, JPEG, WebP or GIF image.")
@click.option("--terms", metavar="FILE", help="The terms of service, in Markdown.")
@click.option("--privacy", metavar="FILE", help="The privacy policy, in Markdown.")
@click.option("--legal-name", help="The issuer of receipts and statements.")
@click.option("--address", multiple=True, metavar="LINE", help="Its postal address; repeatable.")
@click.option("--tax-id", help="Its tax id, such as a VAT number.")
@json_option
def set_site(address: tuple[str, ...], as_json: bool, **options: str | None) -> None:
    """Change the site, as the operator.

    What you leave out stays as it is, and "" removes it. Other terms or another privacy policy
    become a new version, which the web app asks every account to accept.

    \b
    Examples:
      piecework site set --name Orchard --contact help@orchard.example --logo logo.png
      piecework site set --terms terms.md --privacy privacy.md
      piecework site set --legal-name "Orchard Ltd" --address "1 Pear Lane" --address Leeds
    """
    options["address"] = "\n".join(address) if address else None
    given = {name: text for name, text in options.items() if text is not None}
    if not given:
        raise click.UsageError("Name something to change, such as --name or --terms.")
    changes: Any = {name: _value(name, text) if text else None for name, text in given.items()}
    (print_json if as_json else _print_site)(connect().update_site(**changes))


@site.command()
@json_option
def checklist(as_json: bool) -> None:
    """Show the operator's steps to the first outside customer.

    \b
    Examples:
      piecework site checklist
    """
    from piecework_schemas.site import SetupChecklist

    steps = request("GET", SetupChecklist, "site", "checklist").steps
    rows = [("done", s.title, None) if s.done else ("to do", s.title, s.advice) for s in steps]
    print_list(steps, as_json, ("STATE", "STEP", "HOW"), rows, "There are no steps.")


@site.command()
@click.argument("version", type=click.IntRange(min=1), required=False)
@json_option
def terms(version: int | None, as_json: bool) -> None:
    """Print the terms and the privacy policy in force, or an older VERSION.

    \b
    Examples:
      piecework site terms
      piecework site terms 1
    """
    from piecework_schemas.site import Terms

    if not (version := version or connect().site().terms_version):
        return print_done("No terms are published.", {"version": 0}, as_json)
    found = request("GET", Terms, "site", "terms", str(version))
    if as_json:
        return print_json(found)
    parts = (f"Version {version}, of {found.published_at:%F}", found.terms, found.privacy)
    return click.echo(printable("\n\n".join(filter(None, parts))))


@site.command()
@click.argument("version", type=click.IntRange(min=1))
@json_option
def accept(version: int, as_json: bool) -> None:
    """Accept the terms in force, whose VERSION `piecework site terms` prints.

    \b
    Examples:
      piecework site accept 2
    """
    connect().accept_terms(version)
    print_done(f"You have accepted version {version}.", {"terms_version": version}, as_json)


@site.command()
@click.option("--account", metavar="NAME", help="Another account, for the operator.")
@limit_option
@json_option
def consents(account: str | None, limit: int | None, as_json: bool) -> None:
    """List the versions of the terms that an account has accepted.

    \b
    Examples:
      piecework site consents --account acme
    """
    from piecework_schemas.site import Consent

    found = take(list_items_at(Consent, "consents", account=account), limit)
    rows = [(each.terms_version, each.accepted_at, each.source) for each in found]
    print_list(found, as_json, ("VERSION", "ACCEPTED", "SOURCE"), rows, "None is accepted.")


def _value(name: str, text: str) -> str | bytes:
    from piecework_schemas import limits

    if name == "logo":
        return read_bytes(text, limits.ICON_BYTES)
    return read_text(text, limits.SITE_BYTES) if name in ("terms", "privacy") else text


def _print_site(shown: "Site") -> None:
    version = f"version {shown.terms_version}"
    print_details(
        {
            "Name": shown.name,
            "Contact": shown.contact,
            "Logo": shown.logo_path,
            "Legal name": shown.legal_name,
            "Address": shown.address and ", ".join(shown.address.splitlines()),
            "Tax id": shown.tax_id,
            "Terms": shown.terms and f"{version}, at /terms",
            "Privacy": shown.privacy and f"{version}, at /privacy",
        }
    )
