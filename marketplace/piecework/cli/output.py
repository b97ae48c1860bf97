"""Printing for people and for programs. No stranger's text can steer the terminal."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    default=20,
    metavar="N",
    help="How many to list at most. 20 by default.",
)

#: Control characters other than tab and line feed, and those that break or reorder a line.
_STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text, with whatever a terminal would obey spelt out as JSON spells it."""
    return _STEERING.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def one_line(value: object) -> str:
    """A value as it stands in a table."""
    match value:
        case None | "" | [] | ():
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.3f}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}Z"
        case list() | tuple():
            return ", ".join(map(one_line, value))
    return printable(" ".join(str(value).split()))


def shortened(text: str, most_chars: int = 70) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most_chars else f"{line[: most_chars - 1]}…"


def print_json(value: object) -> None:
    from msgspec import json

    from piecework_schemas import wire

    text = json.format(wire.encode(value), indent=2).decode()
    click.echo(printable(text).encode())


def print_done(sentence: str, facts: Mapping[str, object], as_json: bool) -> None:
    """For a command whose route answers with no body."""
    if as_json:
        return print_json(facts)
    return click.echo(one_line(sentence))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Aligned columns, one row a line and never wrapped, so that ids can be copied and grepped."""
    cells = [[one_line(value) for value in row] for row in rows]
    if not cells:
        click.echo(empty)
        return
    heading, *lines = _aligned([list(headings), *cells])
    click.secho(heading, bold=True)
    click.echo("\n".join(lines))


def print_facts(facts: Mapping[str, object], indent: str = "") -> None:
    """A name and a value a line. What has no value is left out."""
    rows = [[name, one_line(value)] for name, value in facts.items() if value not in (None, (), [])]
    for line in _aligned(rows):
        click.echo(indent + line)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
