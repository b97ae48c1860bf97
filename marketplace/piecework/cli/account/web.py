"""Commands for getting into the web app."""

import click

from piecework.cli.marketplace import request
from piecework.cli.options import json_option
from piecework.cli.output import one_line, print_json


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

    The operator may name any account, such as one whose password is forgotten. Only the
    operator's links can set a password without the current one.

    \b
    Examples:
      piecework web link
      piecework web link alice
    """
    from piecework_schemas.signin import SignInLink

    made = request("POST", SignInLink, "sign-in-links", body={"account": account})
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
    from piecework_schemas.signin import SignUp

    if state:
        shown = request("PUT", SignUp, "sign-up", body={"open": state == "open"})
    else:
        shown = request("GET", SignUp, "sign-up")
    if as_json:
        return print_json(shown)
    return click.echo(f"Sign-up is {'open' if shown.open else 'closed'}.")
