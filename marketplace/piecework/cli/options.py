"""The options and argument types that several commands share."""

from collections.abc import Callable
from functools import reduce
from glob import escape, glob
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., object])

#: A path that the shell completes. The code that opens the file reports any error.
FILE = click.Path(readable=False, allow_dash=True)

_DEFAULT_LIMIT = 50
_ALL = f"{__name__}.all"


def complete_input(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    """Complete the path in `name=@file`."""
    name, at, start = typed.partition("@")
    paths = sorted(glob(f"{escape(start)}*")) if at else []  # noqa: PTH207  It may be absolute.
    return [f"{name}@{path}{'/' * Path(path).is_dir()}" for path in paths]


def combine_options(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which help lists in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _record_all(context: click.Context, _: click.Parameter, wants_all: bool) -> None:
    context.meta[_ALL] = wants_all


def _limit(context: click.Context, _: click.Parameter, limit: int | None) -> int | None:
    if not context.meta.get(_ALL):
        return limit or _DEFAULT_LIMIT
    if limit:
        raise click.UsageError("Give --limit or --all, not both.")
    return None


def _labels(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    if not texts:
        return None
    from piecework_schemas.labels import parse_labels

    return parse_labels(texts)


def split_label(label: str) -> tuple[str, str | None]:
    """Reads `KEY` or `KEY=VALUE`."""
    key, equals, value = label.partition("=")
    return key, value if equals else None


def metadata_option(help: str) -> Callable[[F], F]:
    return click.option(
        "--metadata", "-m", multiple=True, metavar="KEY=VALUE", callback=_labels, help=help
    )


period_option = click.option(
    "--period",
    type=click.Choice(["day", "month", "total"]),
    default="month",
    help="What the budget is for. By default, a month.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Go ahead without being asked.")
idempotency_option = click.option(
    "--idempotency-key", metavar="KEY", help="A repeat with this key does nothing more."
)
account_option = click.option("--account", metavar="NAME", help="As the operator: whose.")
#: The command gets `limit`, which is None for all.
limit_option = combine_options(
    click.option(
        "--limit",
        type=click.IntRange(1, 1_000_000),
        callback=_limit,
        metavar="N",
        help=f"How many to list at most. {_DEFAULT_LIMIT} by default.",
    ),
    click.option(
        "--all",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_record_all,
        help="List them all.",
    ),
)
