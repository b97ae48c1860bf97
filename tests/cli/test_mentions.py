"""Every command that a message, a page or the manual names exists, with the flags that it names."""

import re
from pathlib import Path

import click
import pytest

from piecework.cli.main import main

ROOT = Path(__file__).parents[2]
FOLDERS = ("adapters", "deploy", "docs", "marketplace", "metering", "routing", "schemas")
SUFFIXES = {".py", ".html", ".js", ".md", ".yaml", ".service"}
#: Not an import, a path, a label in bytes, a database's owner, or the package in a sentence.
_START = r'(?<![\w./-])(?<!from )(?<!b")(?<!--owner )piecework (?!and )'
MENTION = re.compile(_START + r"((?:[a-z]|--)(?:(?!\\n| -- )[^`<|&;)\n])*)")


def texts():
    found = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*")]
    for path in [*ROOT.glob("*.md"), *(each for each in found if each.suffix in SUFFIXES)]:
        text = path.read_text(encoding="utf-8")
        yield path.relative_to(ROOT), re.sub(r'"\n *f?"|\\+\n', "", text)


def unknown_in(mention):
    command, words = main, mention.split()
    while isinstance(command, click.Group) and words:
        if not (name := re.match(r"[a-z][a-z-]*", words[0])):
            break
        if not (command := command.get_command(None, name[0])):
            return [name[0]]
        words = words[1:] if name[0] == words[0] else []
    flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    named = re.findall(r"(?<!\S)--[a-z][a-z-]*", " ".join(words))
    return [flag for flag in named if flag not in {*flags, "--help"}]


def test_every_command_and_flag_that_is_named_exists():
    mentions = [(str(path), each) for path, text in texts() for each in MENTION.findall(text)]
    assert {Path(path).suffix for path, _ in mentions} >= {".py", ".html", ".md"}
    assert [(path, each, wrong) for path, each in mentions if (wrong := unknown_in(each))] == []


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ("To see it, run: piecework earnings", ["earnings"]),
        ("<code>piecework tasks explain ID</code>", ["explain"]),
        ("`piecework call a.b --cap 1 --json`", ["--cap"]),
    ],
)
def test_a_stale_name_is_noticed(text, unknown):
    assert [unknown_in(each) for each in MENTION.findall(text)] == [unknown]
