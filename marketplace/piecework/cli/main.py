"""The entry point of the `piecework` command: its command table, error handling and completion.

Command modules are loaded on demand, and import heavy libraries inside their commands, so that the
command starts quickly.
"""

import io
import os
import re
import sys
from difflib import get_close_matches
from importlib import import_module
from keyword import iskeyword

import click

from piecework.cli.exit_codes import ExitCode
from piecework.cli.install import installed_version, require_full_install
from piecework.cli.output import printable
from piecework_schemas.errors import PieceworkError, TryLater, Unauthenticated, quoted

#: Each command by its section of the help, with the module of this package that defines it.
_SECTIONS = {
    "Get started": {
        "demo": "operator.servers",
        "up": "operator.servers",
        "login": "account.login",
        "logout": "account.login",
        "web": "account.login",
        "doctor": "doctor.command",
        "completion": "main",
    },
    "Find agents": {
        "search": "catalog.capabilities",
        "agents": "catalog.agents",
        "capabilities": "catalog.capabilities",
        "fields": "catalog.fields",
    },
    "Buy": {
        "call": "buying.orders",
        "want": "buying.orders",
        "workflow": "buying.orders",
        "goal": "buying.orders",
        "quotes": "buying.orders",
        "tasks": "buying.tasks",
        "batch": "buying.batches",
        "batches": "buying.batches",
        "schedules": "buying.schedules",
        "cases": "buying.cases",
        "compare": "buying.cases",
        "files": "buying.files",
        "memory": "buying.memory",
    },
    "Sell": {
        "init": "selling.commands",
        "check": "selling.commands",
        "test": "local_run.commands",
        "eval": "local_run.commands",
        "run": "selling.commands",
        "publish": "selling.commands",
        "import": "importing.commands",
        "imports": "importing.commands",
        "credentials": "importing.commands",
        "bridge": "selling.commands",
        "plans": "billing.subscriptions",
        "quarantines": "operator.quarantines",
        "payouts": "billing.payouts",
    },
    "Your account and its money": {
        "account": "account.profile",
        "balance": "account.profile",
        "keys": "account.keys",
        "members": "account.members",
        "webhooks": "account.webhooks",
        "topups": "billing.topups",
        "billing": "billing.details",
        "subscriptions": "billing.subscriptions",
        "price-rises": "billing.subscriptions",
        "usage": "billing.statements",
        "budgets": "billing.budgets",
        "statements": "billing.statements",
        "contests": "billing.refunds",
        "export": "account.leaving",
        "close-account": "account.leaving",
    },
    "Operate a marketplace": {
        "serve": "operator.servers",
        "nats-config": "operator.servers",
        "accounts": "operator.accounts",
        "oversight": "operator.accounts",
        "settings": "operator.settings",
        "site": "operator.site",
        "revenue": "billing.statements",
        "audit": "operator.servers",
        "reconcile": "billing.topups",
        "stripe-check": "billing.stripe_check",
        "backup": "operator.backups",
        "restore": "operator.backups",
        "recovery": "operator.backups",
        "reset-secrets": "operator.secrets",
    },
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}
_MAX_SUGGESTIONS = 4
_SUMMARY_CHARS = 120
_EPILOG = """\
`piecework COMMAND --help` has each command's flags and examples. Commands use the marketplace and
the key that `piecework login` saved, unless PIECEWORK_URL and PIECEWORK_API_KEY name others.

\b
Exit codes:
  0  done
  1  refused, a file is wrong, or a check found a fault
  2  the command line is wrong
  3  a task or a row did not complete, or a trial, test or eval did not pass
  4  the marketplace or its agents are unavailable; try later
"""


def _load(name: str) -> click.Command:
    module, function = import_module(f"piecework.cli.{_MODULES[name]}"), name.replace("-", "_")
    command: click.Command = getattr(module, f"{function}_" if iskeyword(function) else function)
    for inner in getattr(command, "commands", {}).values():
        inner.short_help = inner.get_short_help_str(_SUMMARY_CHARS)  # click would cut it short.
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        longest = max(map(len, _MODULES))
        for title, names in _SECTIONS.items():
            rows = [
                (name.ljust(longest), _load(name).get_short_help_str(_SUMMARY_CHARS))
                for name in names
            ]
            with formatter.section(title):
                formatter.write_dl(rows)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(ctx, formatter)
        formatter.write(f"\nThe manual is at {_manual_url()}, while that marketplace runs.\n")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (args[0] in _MODULES or args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(f"There is no command {quoted(args[0])}.{_did_you_mean(args[0])}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return self._invoke_if_installed(ctx)
        except PieceworkError as error:
            click.echo(f"Error ({error.code}): {printable(error.detail)}{_hint(error)}", err=True)
            ctx.exit(_exit_code(error))
        except (KeyboardInterrupt, click.Abort):  # At a prompt, click turns Ctrl-C into Abort.
            ctx.exit(ExitCode.INTERRUPTED)
        except BrokenPipeError:
            _drop_unwritten_output()
            ctx.exit(ExitCode.PIPE_CLOSED)
        except OSError as fault:
            _drop_unwritten_output()
            subject = f"{quoted(str(fault.filename), 200)}: " if fault.filename else ""
            click.echo(f"Error (system): {subject}{fault.strerror or fault}.", err=True)
            ctx.exit(ExitCode.REFUSED)

    def _invoke_if_installed(self, ctx: click.Context) -> object:
        """In the SDK distribution, a command that needs the server fails as it imports it."""
        try:
            return super().invoke(ctx)
        except ImportError:
            require_full_install(f"`piecework {ctx.invoked_subcommand}`")
            raise


def _did_you_mean(word: str) -> str:
    """Suggest `tasks cancel` for `cancel`, and `balance` for `balanse`."""
    paths = [(name,) for name in _MODULES] + [
        (name, inner) for name in _MODULES for inner in getattr(_load(name), "commands", ())
    ]
    nearest = get_close_matches(word[:80].lower(), {path[-1] for path in paths}, n=1, cutoff=0.65)
    suggestions = [f'"{" ".join(path)}"' for path in paths if path[-1] in nearest]
    return f" Did you mean {' or '.join(suggestions[:_MAX_SUGGESTIONS])}?" if suggestions else ""


def _manual_url() -> str:
    from piecework.sdk.client.saved_login import DEFAULT_URL, effective_login

    try:
        url = effective_login(os.environ).url
    except PieceworkError:  # Help must work when the saved login is damaged.
        url = DEFAULT_URL
    return re.sub(r"//[^/]*@", "//", url).rstrip("/") + "/docs"


def _hint(error: PieceworkError) -> str:
    if isinstance(error, Unauthenticated) and not os.environ.get("PIECEWORK_API_KEY"):
        return "\nSave a key with `piecework login URL`, or put one in PIECEWORK_API_KEY."
    return f"\nSee {error.help_url}" if error.help_url else ""


def _exit_code(error: PieceworkError) -> ExitCode:
    from piecework.sdk.errors import Unreachable

    return ExitCode.TRY_LATER if isinstance(error, TryLater | Unreachable) else ExitCode.REFUSED


def _drop_unwritten_output() -> None:
    """Python flushes again as it exits, and would report the same error a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_version(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given and not context.resilient_parsing:
        click.echo(f"{context.info_name}, version {installed_version()}")
        context.exit()


@click.group(
    "piecework",
    cls=_Commands,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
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
    # httpx imports its own command line if it can, which would take a quarter of our start-up time.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that makes a shell's Tab key complete.

    Put the line for your shell in ~/.bashrc, in ~/.zshrc after compinit, or in
    ~/.config/fish/config.fish.

    \b
    Examples:
      eval "$(piecework completion bash)"
      eval "$(piecework completion zsh)"
      piecework completion fish | source
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    program = "piecework"
    root = click.get_current_context().find_root().command
    click.echo(kind(root, {}, program, f"_{program.upper()}_COMPLETE").source())
