"""The options in which a publisher says how to import, and gives a credential."""

import os
from collections.abc import Iterable
from typing import Any

import click

from piecework.cli.options import together
from piecework.cli.terminal import has_terminal


def _repeated(*names: str, metavar: str, help: str) -> Any:
    return click.option(*names, multiple=True, metavar=metavar, help=f"{help} Repeat for more.")


choice_options = together(
    click.option("--name", help="The listing's name. By default, the agent's own."),
    click.option(
        "--visibility",
        type=click.Choice(["public", "unlisted", "private"]),
        help="Who may find it. By default public, or private if it has a credential.",
    ),
    click.option("--key-header", metavar="NAME", help="For a key that is no bearer token."),
    click.option("--price", metavar="AMOUNT", help="The fee for a call. 0.01 by default."),
    click.option("--per-second", metavar="AMOUNT", help="For each second beyond 30."),
    _repeated("--meter", "meters", metavar="NAME=PRICE/UNITS", help="As tokens=0.002/1000."),
    _repeated("--only", metavar="OPERATION", help='Import just these. "*" is a wildcard.'),
    _repeated("--include", metavar="OPERATION", help="Add one that is left out by default."),
    _repeated("--exclude", metavar="OPERATION", help="Leave it out."),
    _repeated("--read-only", metavar="OPERATION", help="It changes nothing, so may be retried."),
    _repeated("--as", "offer_as", metavar="OPERATION=CAPABILITY", help="Compete under an id."),
    _repeated("--accept", metavar="[OPERATION:]NAME", help="Take its likeliest match."),
    _repeated("--map", "fields", metavar="[OPERATION:]NAME=FIELD", help="Use this field."),
)


#: Never the credential itself, for other users see a command line, and shells keep it.
credential_options = together(
    click.option(
        "--credential-env", metavar="VARIABLE", help="The variable that holds the agent's key."
    ),
    click.option("--ask-credential", is_flag=True, help="Ask for the agent's key."),
)


def choices_from(
    meters: tuple[str, ...], offer_as: tuple[str, ...], fields: tuple[str, ...], **plain: object
) -> dict[str, object]:
    """`Choices`, in plain values."""
    rates = {name: rate.partition("/") for name, rate in _pairs("--meter", meters).items()}
    return plain | {
        "meters": {
            name: {"price": price, "per": int(per) if per.isdecimal() else per or 1}
            for name, (price, _, per) in rates.items()
        },
        "offer_as": _pairs("--as", offer_as),
        "fields": _pairs("--map", fields),
    }


def read_credential(variable: str | None, asks: bool) -> str | None:
    if variable is not None:
        if not (credential := os.environ.get(variable, "").strip()):
            # What was given may be the credential itself, so it is not repeated.
            raise click.UsageError("--credential-env must name a variable that is set.")
        return credential
    if asks and not has_terminal():
        raise click.UsageError("There is no terminal to ask at. Use --credential-env VARIABLE.")
    return str(click.prompt("Credential", hide_input=True, err=True)).strip() if asks else None


def _pairs(option: str, given: Iterable[str]) -> dict[str, str]:
    pairs = [each.rpartition("=") for each in given]
    if not all(key and value for key, _, value in pairs):
        raise click.BadParameter('write it with "=", as --help shows', param_hint=option)
    return {key: value for key, _, value in pairs}
