"""Commands for getting into the web app."""

import click

from piecework.cli.marketplace import request
from piecework.cli.output import json_option, one_line, print_json


@click.command("sign-in")
@click.argument("account", required=False)
@json_option
def sign_in(account: str | None, as_json: bool) -> None:
    """Print a one-time link to the web app. The operator may name any account.

    \b
    Examples:
      piecework sign-in
      piecework sign-in alice    # for one who has forgotten their password
    """
    from piecework_schemas.signin import SignInLink

    link = request("POST", SignInLink, "sign-in-links", body={"account": account})
    if as_json:
        return print_json(link)
    click.echo(one_line(link.url))
    return click.echo(f"It signs in as {link.account}, once, until {one_line(link.expires_at)}.")


@click.command("sign-up")
@click.argument("state", type=click.Choice(["open", "closed"]), required=False)
@json_option
def sign_up(state: str | None, as_json: bool) -> None:
    """Show whether anyone may open an account in the web app; or, as the operator, set it.

    \b
    Example:
      piecework sign-up closed
    """
    from piecework_schemas.signin import SignUp

    if state:
        shown = request("PUT", SignUp, "sign-up", body={"open": state == "open"})
    else:
        shown = request("GET", SignUp, "sign-up")
    if as_json:
        return print_json(shown)
    return click.echo(f"Sign-up is {'open' if shown.open else 'closed'}.")
