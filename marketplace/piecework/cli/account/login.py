"""Commands for logging in: `login` and `logout` for the command, and `web` for the web app."""

import os
import sys

import click

from piecework.cli.api import request
from piecework.cli.options import json_option
from piecework.cli.output import one_line, print_done, print_json, print_warning

_MAX_KEY_BYTES = 4_096


@click.command()
@click.argument("url", required=False)
@click.option("--sign-up", "new_name", metavar="NAME", help="Open a new account, and use its key.")
@json_option
def login(url: str | None, new_name: str | None, as_json: bool) -> None:
    """Save a marketplace's address and your API key.

    It asks for the key, or reads it from standard input, and checks it. URL is by default the
    address that commands use now. The key is kept where only you can read it, and is sent to no
    other address. PIECEWORK_URL and PIECEWORK_API_KEY still win where they are set.

    \b
    Examples:
      piecework login https://market.example.com
      piecework login https://market.example.com --sign-up north
      piecework login < ~/.piecework/operator.key
    """
    from piecework.sdk.client.config import is_unencrypted
    from piecework.sdk.client.saved_login import Login, effective_login, login_file, save_login
    from piecework.sdk.client.sync_client import Client

    url = (url or effective_login(os.environ).url).strip().rstrip("/")
    if is_unencrypted(url):
        print_warning(f"{url} is not https, so whoever is on the way can read your key.")
    file = login_file(os.environ)
    if new_name and file.exists():
        raise click.UsageError(f"{file} has a key, which would be lost. Keep it, then log out.")
    given = Login(url, _sign_up(url, new_name) if new_name else _read_key(url))
    try:
        with Client(given.url, given.api_key) as client:
            name = client.account().name
        save_login(file, given)
    except BaseException:
        if new_name:
            print_warning(f"The account was opened. Keep its only key: {given.api_key}")
        raise
    details = {"url": url, "account": name, "file": str(file)}
    print_done(f"Logged in to {url} as {name}. The key is in {file}.", details, as_json)
    if effective_login(os.environ) != given:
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
    from piecework.sdk.client.saved_login import login_file

    was_saved = (file := login_file(os.environ)).exists()
    file.unlink(missing_ok=True)
    sentence = f"Deleted {file}." if was_saved else "No login was saved."
    print_done(sentence, {"file": str(file), "deleted": was_saved}, as_json)


def _sign_up(url: str, name: str) -> str:
    from piecework.sdk.client.sync_client import Client
    from piecework_schemas.accounts import NewAccount

    with Client(url, "") as client:
        site = client.site()
        if site.needs_consent:
            pages = [f"{url}/{page}" for page in ("terms", "privacy") if getattr(site, page)]
            click.echo(f"Signing up accepts {' and '.join(pages)}", err=True)
        asked = {"name": name, "terms_version": site.terms_version}
        return client.request("POST", "/v1/sign-up", NewAccount, body=asked).api_key


def _read_key(url: str) -> str:
    """The key is never an argument, because other users see those and shells keep them."""
    if sys.stdin and sys.stdin.isatty():
        key = str(click.prompt(f"API key for {url}", hide_input=True, err=True))
    else:
        given = sys.stdin.buffer.read(_MAX_KEY_BYTES) if sys.stdin else b""
        key = given.decode("utf-8-sig", errors="replace")
    if not key.strip():
        raise click.UsageError("Standard input has no API key. Run: piecework login URL < KEY_FILE")
    return key.strip()


@click.group()
def web() -> None:
    """Get into the web app, or say who else may.

    \b
    Examples:
      piecework web link
      piecework web sign-up closed
    """


@web.command()
@click.argument("account", required=False)
@json_option
def link(account: str | None, as_json: bool) -> None:
    """Print a link that signs a browser in, once.

    The operator may name any account, or a member as ACCOUNT/NAME, whose password is forgotten.
    Only the operator's links can set a password without the current one.

    \b
    Examples:
      piecework web link
      piecework web link alice
    """
    from piecework_schemas.accounts import SignInLink

    name, _, member = (account or "").partition("/")
    body = {"account": name or None, "member": member or None}
    made = request("POST", SignInLink, "sign-in-links", body=body)
    if as_json:
        return print_json(made)
    click.echo(one_line(made.url))
    return click.echo(f"It signs in as {made.account}, once, until {one_line(made.expires_at)}.")


@web.command("sign-up")
@click.argument("state", type=click.Choice(["open", "closed"]), required=False)
@json_option
def sign_up(state: str | None, as_json: bool) -> None:
    """Show whether anyone may open an account. The operator may set it.

    \b
    Examples:
      piecework web sign-up
      piecework web sign-up closed
    """
    from piecework_schemas.accounts import SignUp

    if state:
        shown = request("PUT", SignUp, "sign-up", body={"open": state == "open"})
    else:
        shown = request("GET", SignUp, "sign-up")
    if as_json:
        return print_json(shown)
    return click.echo(f"Sign-up is {'open' if shown.open else 'closed'}.")
