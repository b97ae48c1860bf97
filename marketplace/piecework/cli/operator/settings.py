"""The operator's commands for the settings that every server shares."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import request
from piecework.cli.options import json_option, yes_option
from piecework.cli.output import print_json, print_table
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.shared_settings import SharedSettings


@click.group()
def settings() -> None:
    """See and change the settings that move money, as the operator.

    \b
    Examples:
      piecework settings show
      piecework settings set take_percent 20 --reason "The new terms of March"
    """


@settings.command()
@json_option
def show(as_json: bool) -> None:
    """Show the settings that every server shares.

    \b
    Examples:
      piecework settings show
    """
    (print_json if as_json else _print_settings)(_current())


@settings.command("set")
@click.argument("name")
@click.argument("value")
@click.option("--reason", required=True, help="Why, for the record of decisions.")
@yes_option
@json_option
def set_setting(name: str, value: str, reason: str, yes: bool, as_json: bool) -> None:
    """Change a setting on every server at once.

    A shorter retention erases old tasks within a minute, so it asks first.

    \b
    Examples:
      piecework settings set take_percent 20 --reason "The new terms of March"
      piecework settings set payout_schedule weekly --reason "The first runs went well"
    """
    from piecework_schemas import wire
    from piecework_schemas.shared_settings import SettingsChange, SharedSettings, from_texts

    name = name.lower().replace("-", "_").removeprefix("piecework_")
    given = from_texts({name: value.removesuffix("%") if name.endswith("percent") else value})
    asked = wire.convert(given | {"reason": reason}, SettingsChange)
    if (days := asked.retention_days) and not 0 < _current().retention_days <= days:
        confirm(f"Erase, for good, the data of every task that is older than {days} days?", yes)
    changed = request("PATCH", SharedSettings, "settings", body=asked)
    (print_json if as_json else _print_settings)(changed)


def _current() -> "SharedSettings":
    from piecework_schemas.shared_settings import SharedSettings

    return request("GET", SharedSettings, "settings")


def _print_settings(current: "SharedSettings") -> None:
    from piecework_schemas.shared_settings import as_texts, descriptions

    meanings = descriptions()
    rows = [(name, text, meanings[name]) for name, text in as_texts(current).items()]
    print_table(("SETTING", "VALUE", "MEANING"), rows, "There are no settings.")
