"""An audit, for people."""

import click

from piecework.cli.output import one_line, print_details
from piecework_schemas.accounts import Audit


def print_audit(books: Audit) -> None:
    print_details(
        {
            "Credited": books.credited,
            **({"+ topped up": books.topped_up} if books.topped_up else {}),
            "= in wallets": f"{books.wallets} ({books.held} of it held)",
            "+ earned by sellers": books.earnings,
            **({"+ paid out or pending": books.paid_out} if books.paid_out else {}),
            "+ the platform's cut": books.platform,
        },
        indent="  ",
    )
    for problem in books.problems:
        click.echo(f"  {click.style('Difference:', fg='red')} {one_line(problem)}")
    if books.ok:
        click.secho("The books balance.", fg="green")
    else:
        click.secho("The books do not balance.", fg="red")
