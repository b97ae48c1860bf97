"""Printing tables, details and JSON. Terminal escape sequences in untrusted text are escaped."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from textwrap import wrap
from typing import TextIO
from unicodedata import combining, east_asian_width

import click

#: Control characters other than tab and line feed, and those that break or reorder a line.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_GAP = "  "
_NARROWEST_WRAPPED_COLUMNS = 24


def printable(text: str) -> str:
    """The text, with its control characters escaped as in JSON."""
    return _CONTROL_CHARACTERS.sub(
        lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n")
    )


def one_line(value: object) -> str:
    """Format a value for a table cell."""
    match value:
        case None | "" | [] | ():
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.3f}"
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
        case list() | tuple():
            return ", ".join(map(one_line, value))
    return printable(" ".join(str(value).split()))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str, max_chars: int = 70) -> str:
    line = " ".join(text.split())
    return line if len(line) <= max_chars else f"{line[: max_chars - 1]}…"


def terminal_width(stream: TextIO) -> int | None:
    """The terminal's width. A pipe or a file has none."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or None
    except (AttributeError, OSError, ValueError):
        return None


def print_json(value: object) -> None:
    """In UTF-8, whatever the locale."""
    from msgspec import json

    from piecework_schemas import wire

    text = json.format(wire.encode(value), indent=2).decode()
    click.echo(printable(text).encode())


def print_done(sentence: str, details: Mapping[str, object], as_json: bool) -> None:
    """Print a confirmation, for a command that has no other output."""
    if as_json:
        return print_json(details)
    return click.echo(one_line(sentence))


def print_warning(text: str) -> None:
    click.echo(f"Warning: {one_line(text)}", err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Print one row a line to a pipe, or fit the table to a terminal. Ids are never cut."""
    if not (values := list(rows)):
        return click.echo(empty)
    cells = [[one_line(value) for value in row] for row in values]
    numeric = [_is_numeric(column) for column in zip(*values, strict=True)]
    if not (lines := _fitted([list(headings), *cells], numeric, terminal_width(sys.stdout))):
        return _print_stacked(headings, cells)
    click.secho(lines[0], bold=True)
    return click.echo("\n".join(lines[1:]))


def print_list(
    items: object,
    as_json: bool,
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    empty: str,
) -> None:
    """Print a list command's items as JSON, or else their rows as a table."""
    if as_json:
        print_json(items)
    else:
        print_table(headings, rows, empty)


def print_details(details: Mapping[str, object], indent: str = "") -> None:
    """Print one name and value a line, leaving out empty values."""
    shown = {
        name: one_line(value) for name, value in details.items() if value not in (None, (), [])
    }
    name_columns, columns = max(map(_width, shown), default=0), terminal_width(sys.stdout)
    for name, value in shown.items():
        click.echo(
            hanging_indent(indent + _padded(name, name_columns, False) + _GAP, value, columns)
        )


def hanging_indent(lead: str, text: str, columns: int | None) -> str:
    """The text after its label, wrapped with a hanging indent if the terminal is too narrow."""
    margin = _width(click.unstyle(lead))
    if not columns or columns - margin < _NARROWEST_WRAPPED_COLUMNS:
        return lead + text
    lines = wrap(text, columns - margin, break_long_words=False, break_on_hyphens=False)
    return lead + f"\n{' ' * margin}".join(lines)


def _fitted(rows: list[list[str]], numeric: list[bool], columns: int | None) -> list[str] | None:
    """Fit the rows by wrapping the last column. Returns None if the terminal is too narrow."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    margin = sum(width + len(_GAP) for width in widths[:-1])
    if not columns or margin + widths[-1] <= columns:
        return [_GAP.join(map(_padded, row, widths, numeric)).rstrip() for row in rows]
    longest_word = max(_width(word) for row in rows for word in row[-1].split(" "))
    if columns - margin < max(longest_word, _NARROWEST_WRAPPED_COLUMNS):
        return None
    leads = (_GAP.join([*map(_padded, row[:-1], widths, numeric), ""]) for row in rows)
    return [hanging_indent(lead, row[-1], columns) for lead, row in zip(leads, rows, strict=True)]


def _print_stacked(headings: Sequence[str], rows: list[list[str]]) -> None:
    for number, row in enumerate(rows):
        click.echo("\n" if number else "", nl=False)
        print_details(dict(zip(headings, row, strict=True)))


def _is_numeric(column: Sequence[object]) -> bool:
    given = [value for value in column if value is not None]
    return bool(given) and all(isinstance(v, int | float) and type(v) is not bool for v in given)


def _padded(text: str, columns: int, to_the_right: bool) -> str:
    padding = " " * (columns - _width(text))
    return padding + text if to_the_right else text + padding


def _width(text: str) -> int:
    """A Chinese character or an emoji takes two of a terminal's columns, and an accent none."""
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(each) in "WF") for each in text if not combining(each))
