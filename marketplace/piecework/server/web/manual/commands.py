"""The reference to every command, written from what `--help` prints."""

import inspect
import re
from collections.abc import Iterator
from textwrap import dedent

import click

from piecework.cli.main import main
from piecework.server.web.manual.prose import as_prose


def commands_reference() -> Iterator[str]:
    root = click.Context(main, info_name="piecework")
    for inner in _subcommands(root):
        yield from _command(inner, "##")


def _subcommands(context: click.Context) -> Iterator[click.Context]:
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            if (command := group.get_command(context, name)) and not command.hidden:
                yield click.Context(command, parent=context, info_name=name)


def _command(context: click.Context, level: str) -> Iterator[str]:
    command = context.command
    yield f"{level} {context.command_path}"
    yield f"`{' '.join([context.command_path, *command.collect_usage_pieces(context)])}`"
    for text in filter(None, (command.help, command.epilog)):
        yield from map(_paragraph, inspect.cleandoc(text).split("\n\n"))
    options = (each for each in command.params if isinstance(each, click.Option))
    if records := list(filter(None, (each.get_help_record(context) for each in options))):
        yield "\n".join(f"- `{flags}`: {as_prose(text)}" for flags, text in records)
    for inner in _subcommands(context):
        yield from _command(inner, f"{level}#")


def _paragraph(text: str) -> str:
    """click keeps the lines of a paragraph that starts with a backspace."""
    if not text.startswith("\b"):
        return as_prose(text)
    lines = re.sub(r"^\x08\n(Examples?:\n)?", "", text)
    return f"```\n{dedent(lines)}\n```"
