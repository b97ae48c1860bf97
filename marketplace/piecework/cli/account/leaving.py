"""Commands for exporting one's account, and closing it."""

import click

from piecework.cli.api import connect
from piecework.cli.options import FILE, json_option, yes_option
from piecework.cli.output import print_done
from piecework.cli.terminal import confirm


@click.command()
@click.argument("file", type=FILE)
@json_option
def export(file: str, as_json: bool) -> None:
    """Save all your account's data as a ZIP archive.

    \b
    Examples:
      piecework export my-data.zip
    """
    from piecework.cli import transfers

    transfers.download(file, as_json, "account", "export")


@click.command("close-account")
@click.option(
    "--forfeit", default="0", metavar="AMOUNT", help="The most money or credit to give up."
)
@yes_option
@json_option
def close_account(forfeit: str, yes: bool, as_json: bool) -> None:
    """Close your account for good, and erase its data.

    \b
    Examples:
      piecework close-account
    """
    name = connect().account().name
    confirm(f"Close {name} for good? Its data is erased.", yes)
    connect().close_account(forfeit=forfeit)
    print_done(f"Closed {name}.", {"account": name}, as_json)
