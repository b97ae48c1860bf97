"""The manual's page on the command."""

import re
from pathlib import Path

import click

from piecework.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_on_the_command_names_every_command():
    page, context = (DOCS / "cli.md").read_text(), click.Context(main)
    for name in main.list_commands(context):
        assert f"`{name}" in page
        for inner in getattr(main.get_command(context, name), "commands", ()):
            assert re.search(f"`{name} (?:[^;|]*`)?{inner}`", page), (name, inner)
