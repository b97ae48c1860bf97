"""The `piecework` command: which commands there are, and how an error ends one."""

import io
import os
import sys
from difflib import get_close_matches
from importlib import import_module
from keyword import iskeyword

import click

from piecework.cli.exits import Exit
from piecework.cli.output import printable
from piecework_schemas.errors import PieceworkError, TryLater, Unauthenticated, quoted

#: Each command, and the module here that defines it. Modules import heavy things inside commands.
_SECTIONS = {
    "Get started": {
        "demo": "operating.servers",
        "up": "operating.servers",
        "login": "account.logins",
        "logout": "account.logins",
        "web": "account.web",
        "doctor": "doctor.command",
        "completion": "completion",
    },
    "Find agents": {
        "search": "catalog.search",
        "agents": "catalog.agents",
        "capabilities": "catalog.capabilities",
        "fields": "catalog.fields",
    },
    "Buy": {
        "call": "buying.ordering",
        "want": "buying.ordering",
        "workflow": "buying.ordering",
        "goal": "buying.ordering",
        "quotes": "buying.quotes",
        "tasks": "buying.tasks",
        "files": "buying.stored_files",
        "memory": "buying.memory",
    },
    "Sell": {
        "init": "selling.publishing",
        "check": "selling.publishing",
        "test": "rehearsing.commands",
        "eval": "rehearsing.commands",
        "run": "selling.publishing",
        "publish": "selling.publishing",
        "import": "importing.command",
        "imports": "importing.imported",
        "credentials": "importing.imported",
        "bridge": "selling.bridging",
        "plans": "money.subscriptions",
        "payouts": "money.payouts",
    },
    "Your account and its money": {
        "account": "account.profile",
        "balance": "account.profile",
        "keys": "account.keys",
        "webhooks": "account.webhooks",
        "topups": "money.topups",
        "subscriptions": "money.subscriptions",
        "price-rises": "money.subscriptions",
        "usage": "money.statements",
        "statements": "money.statements",
        "contests": "money.refunds",
    },
    "Operate a marketplace": {
        "serve": "operating.servers",
        "nats-config": "operating.servers",
        "accounts": "operating.accounts",
        "oversight": "operating.oversight",
        "settings": "operating.settings",
        "revenue": "money.statements",
        "audit": "operating.servers",
        "reconcile": "money.topups",
        "stripe-check": "money.sandbox",
        "backup": "operating.backups",
        "restore": "operating.backups",
        "recovery": "operating.recovery",
        "reset-secrets": "operating.secrets",
    },
}
_HOMES = {name: home for section in _SECTIONS.values() for name, home in section.items()}
_MOST_SUGGESTIONS = 4
_SUMMARY_CHARS = 120
_EPILOG = """\
`piecework COMMAND --help` has each command's flags and examples. Commands use the marketplace and
the key that `piecework login` saved, unless PIECEWORK_URL and PIECEWORK_API_KEY name others.

\b
Exit codes:
  0  done
  1  refused, a file is wrong, or a check found a fault
  2  the command line is wrong
  3  the task did not complete, or a trial, test or eval did not pass
  4  the marketplace or its agents are unavailable; try later
"""


def _load(name: str) -> click.Command:
    module, function = import_module(f"piecework.cli.{_HOMES[name]}"), name.replace("-", "_")
    command: click.Command = getattr(module, f"{function}_" if iskeyword(function) else function)
    for inner in getattr(command, "commands", {}).values():
        inner.short_help = inner.get_short_help_str(_SUMMARY_CHARS)  # click would cut it short.
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _HOMES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        longest = max(map(len, _HOMES))
        for title, names in _SECTIONS.items():
            rows = [
                (name.ljust(longest), _load(name).get_short_help_str(_SUMMARY_CHARS))
                for name in names
            ]
            with formatter.section(title):
                formatter.write_dl(rows)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (args[0] in _HOMES or args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(f"There is no command {quoted(args[0])}.{_did_you_mean(args[0])}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except PieceworkError as error:
            click.echo(f"Error ({error.code}): {printable(error.detail)}{_hint(error)}", err=True)
            ctx.exit(_exit_code(error))
        except (KeyboardInterrupt, click.Abort):  # At a prompt, click turns Ctrl-C into Abort.
            ctx.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            _drop_unwritten_output()
            ctx.exit(Exit.PIPE_CLOSED)
        except OSError as fault:
            _drop_unwritten_output()
            subject = f"{quoted(str(fault.filename), 200)}: " if fault.filename else ""
            click.echo(f"Error (system): {subject}{fault.strerror or fault}.", err=True)
            ctx.exit(Exit.REFUSED)


def _did_you_mean(word: str) -> str:
    """`cancel` leads to `tasks cancel`, as `balanse` does to `balance`."""
    paths = [(name,) for name in _HOMES] + [
        (name, inner) for name in _HOMES for inner in getattr(_load(name), "commands", ())
    ]
    nearest = get_close_matches(word[:80].lower(), {path[-1] for path in paths}, n=1, cutoff=0.65)
    offers = [f'"{" ".join(path)}"' for path in paths if path[-1] in nearest]
    return f" Did you mean {' or '.join(offers[:_MOST_SUGGESTIONS])}?" if offers else ""


def _hint(error: PieceworkError) -> str:
    if isinstance(error, Unauthenticated) and not os.environ.get("PIECEWORK_API_KEY"):
        return "\nSave a key with `piecework login URL`, or put one in PIECEWORK_API_KEY."
    return ""


def _exit_code(error: PieceworkError) -> Exit:
    from piecework.sdk.errors import Unreachable

    return Exit.TRY_LATER if isinstance(error, TryLater | Unreachable) else Exit.REFUSED


def _drop_unwritten_output() -> None:
    """Python flushes once more as it exits, and would complain of the same fault again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    "piecework",
    cls=_Commands,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="piecework")
@click.pass_context
def main(context: click.Context) -> None:
    """A marketplace where agents are paid per verified result.

    \b
    Examples:
      piecework up --examples
      piecework call page.extract page_html=@page.html
      piecework want page_title page_html=@page.html --quote
      piecework init && piecework run agent.py
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        context.color = False
    # httpx has a command of its own, which takes a quarter of our start, and which it does without.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
