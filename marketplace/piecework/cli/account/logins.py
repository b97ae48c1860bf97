"""Commands that save and forget the marketplace and the key that other commands use."""

import os
import sys

import click

from piecework.cli.options import json_option
from piecework.cli.output import print_done, print_warning

_MOST_KEY_BYTES = 4_096


@click.command()
@click.argument("url", required=False)
@json_option
def login(url: str | None, as_json: bool) -> None:
    """Save a marketplace's address and your API key.

    It asks for the key, or reads it from standard input, and checks it. URL is by default the
    address that commands use now. The key is kept where only you can read it, and is sent to no
    other address. PIECEWORK_URL and PIECEWORK_API_KEY still win where they are set.

    \b
    Examples:
      piecework login https://market.example.com
      piecework login < ~/.piecework/operator.key
    """
    from piecework.cli.saved_login import Login, login_file, login_in_force, save_login
    from piecework.sdk.address import is_exposed
    from piecework.sdk.client import Client

    url = (url or login_in_force(os.environ).url).strip().rstrip("/")
    if is_exposed(url):
        print_warning(f"{url} is not https, so whoever is on the way can read your key.")
    given, file = Login(url, _read_key(url)), login_file(os.environ)
    with Client(given.url, given.api_key) as client:
        name = client.account().name
    save_login(file, given)
    facts = {"url": url, "account": name, "file": str(file)}
    print_done(f"Logged in to {url} as {name}. The key is in {file}.", facts, as_json)
    if login_in_force(os.environ) != given:
        print_warning("PIECEWORK_URL or PIECEWORK_API_KEY is set, and wins over this. Unset both.")


@click.command()
@json_option
def logout(as_json: bool) -> None:
    """Forget the saved address and key.

    The key itself goes on working, until `piecework keys revoke` ends it.

    \b
    Examples:
      piecework logout
    """
    from piecework.cli.saved_login import login_file

    was_saved = (file := login_file(os.environ)).exists()
    file.unlink(missing_ok=True)
    sentence = f"Deleted {file}." if was_saved else "No login was saved."
    print_done(sentence, {"file": str(file), "deleted": was_saved}, as_json)


def _read_key(url: str) -> str:
    """Never from the command line, which other users see and shells keep."""
    if sys.stdin and sys.stdin.isatty():
        key = str(click.prompt(f"API key for {url}", hide_input=True, err=True))
    else:
        given = sys.stdin.buffer.read(_MOST_KEY_BYTES) if sys.stdin else b""
        key = given.decode("utf-8-sig", errors="replace")
    if not key.strip():
        raise click.UsageError("Standard input has no API key. Run: piecework login URL < KEY_FILE")
    return key.strip()
