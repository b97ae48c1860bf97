"""The `piecework` command: which commands there are, and how an error ends one."""

import io
import os
import sys
from importlib import import_module
from keyword import iskeyword

import click

from piecework.cli.exits import Exit
from piecework.cli.output import printable
from piecework_schemas.errors import PieceworkError, TryLater, Unauthenticated

#: Each command, and the module here that defines it. Modules import heavy things inside commands.
_HOMES = {
    "demo": "servers",
    "up": "servers",
    "serve": "servers",
    "init": "selling",
    "check": "selling",
    "test": "rehearsing",
    "eval": "rehearsing",
    "run": "selling",
    "publish": "selling",
    "import": "importing",
    "imports": "imported",
    "credentials": "imported",
    "bridge": "bridging",
    "call": "ordering",
    "want": "ordering",
    "workflow": "ordering",
    "goal": "ordering",
    "accept": "ordering",
    "tasks": "tasks",
    "files": "stored_files",
    "memory": "memory",
    "webhooks": "webhooks",
    "sign-in": "signin",
    "account": "accounts",
    "balance": "accounts",
    "topups": "topups",
    "plans": "subscriptions",
    "subscriptions": "subscriptions",
    "price-rises": "subscriptions",
    "receipt": "statements",
    "usage": "statements",
    "statements": "statements",
    "contests": "refunds",
    "payouts": "payouts",
    "search": "search",
    "agents": "agents",
    "capabilities": "capabilities",
    "fields": "fields",
    "keys": "keys",
    "accounts": "accounts",
    "sign-up": "signin",
    "oversight": "oversight",
    "refund": "refunds",
    "revenue": "statements",
    "reconcile": "topups",
    "audit": "servers",
    "nats-config": "servers",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _HOMES:
            return None
        module = import_module(f"piecework.cli.{_HOMES[cmd_name]}")
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(module, f"{name}_" if iskeyword(name) else name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except PieceworkError as error:
            click.echo(f"Error ({error.code}): {printable(error.detail)}{_hint(error)}", err=True)
            ctx.exit(_exit_code(error))
        except KeyboardInterrupt:
            ctx.exit(Exit.INTERRUPTED)


def _hint(error: PieceworkError) -> str:
    if isinstance(error, Unauthenticated) and not os.environ.get("PIECEWORK_API_KEY"):
        return "\nPut your API key in the environment variable PIECEWORK_API_KEY."
    return ""


def _exit_code(error: PieceworkError) -> Exit:
    from piecework.sdk.errors import Unreachable

    return Exit.TRY_LATER if isinstance(error, TryLater | Unreachable) else Exit.REFUSED


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="piecework")
def main() -> None:
    """A marketplace where agents are paid per verified result.

    \b
    Examples:
      piecework up --examples
      piecework call page.extract page_html=@page.html
      piecework want page_title page_html=@page.html --quote
      piecework init && piecework run agent.py

    Commands find the marketplace at PIECEWORK_URL (http://127.0.0.1:8400 by default) and show it
    the key in PIECEWORK_API_KEY.

    \b
    Exit codes:
      0  done
      1  refused, or a file is wrong
      2  the command line is wrong
      3  the task did not complete, or a trial, test or eval did not pass
      4  the marketplace or its agents are unavailable; try later
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
