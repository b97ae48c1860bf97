"""Commands for capability ids and their contracts."""

from typing import TYPE_CHECKING

import click

from piecework.cli.marketplace import first, listed, request
from piecework.cli.options import FILE, json_option, limit_option
from piecework.cli.output import print_facts, print_json, print_table, shortened

if TYPE_CHECKING:
    from piecework_schemas.capabilities import CapabilityDetail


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
    from piecework_schemas.capabilities import CapabilitySummary

    found = first(listed(CapabilitySummary, "capabilities"), limit)
    if as_json:
        return print_json(found)
    rows = [(c.id, c.listings, c.contract.inputs, c.contract.outputs) for c in found]
    return print_table(("CAPABILITY", "LISTINGS", "INPUTS", "OUTPUTS"), rows, "No capabilities.")


@capabilities.command()
@click.argument("capability")
@json_option
def show(capability: str, as_json: bool) -> None:
    """Show a capability's contract and its rivals.

    \b
    Examples:
      piecework capabilities show page.extract
    """
    from piecework_schemas.capabilities import CapabilityDetail

    detail = request("GET", CapabilityDetail, "capabilities", capability)
    (print_json if as_json else _print_detail)(detail)


@capabilities.command("set")
@click.argument("capability")
@click.argument("file", type=FILE)
@json_option
def set_contract(capability: str, file: str, as_json: bool) -> None:
    """Correct a contract or reserve an id, as the operator.

    FILE is YAML, JSON or TOML with inputs and outputs, and any of optional_inputs,
    optional_outputs, requires, effects and reserved_for (a list of accounts).

    \b
    Examples:
      piecework capabilities set page.extract contract.yaml
    """
    from piecework.cli.files import read_document_file
    from piecework_schemas.capabilities import CapabilityDetail, ContractTerms

    terms = read_document_file(file, ContractTerms)
    detail = request("PUT", CapabilityDetail, "capabilities", capability, body=terms)
    (print_json if as_json else _print_detail)(detail)


def _print_detail(detail: "CapabilityDetail") -> None:
    from piecework.cli.catalog.listings import contract_facts

    reserved_for = detail.contract.reserved_for
    print_facts(
        {
            "Capability": detail.id,
            **contract_facts(detail.contract),
            "Set by": "the operator" if detail.set_by_operator else "its first manifest",
            "Reserved for": None if reserved_for is None else reserved_for or "nobody",
        }
    )
    click.echo()
    headings = ("LISTING", "VERSION", "AVAILABLE", "BASE", "CEILING", "DESCRIPTION")
    rows = [
        (r.agent, r.version, r.available, r.base, r.ceiling, shortened(r.description))
        for r in detail.rivals
    ]
    print_table(headings, rows, "No listing offers it.")
