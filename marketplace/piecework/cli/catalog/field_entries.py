"""A field of the dictionary, for people."""

import json

import click

from piecework.cli.output import print_details, print_table, shortened
from piecework_schemas.fields import Field, Proposal


def print_field(field: Field) -> None:
    print_details(
        {
            "Field": field.name,
            "Status": field.status,
            "Replaced by": field.replaced_by,
            "Reason": field.reason,
            "Description": field.description,
            "Schema": json.dumps(field.schema, ensure_ascii=False),
            "Unit": field.unit,
            "Aliases": field.aliases,
        }
    )


def print_proposal(proposal: Proposal) -> None:
    print_field(proposal)
    click.echo()
    rows = [
        (near.name, near.status, near.alike_in, shortened(near.description))
        for near in proposal.near_duplicates
    ]
    print_table(
        ("NEAR-DUPLICATE", "STATUS", "ALIKE IN", "DESCRIPTION"), rows, "No near-duplicates."
    )
    if proposal.status == "proposed":
        click.echo(
            f"\nIt can be used once the operator runs: piecework fields approve {proposal.name}"
        )
