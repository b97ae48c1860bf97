"""Reads TOML with the standard parser, and finds the lines that it does not keep."""

import re
import tomllib
from collections.abc import Iterator
from datetime import date, time
from typing import Any, NamedTuple

from piecework_schemas import limits
from piecework_schemas.document_trees import (
    COMMA_IN_NUMBER,
    Budget,
    DocumentFault,
    Node,
    Path,
    number_in,
    require_shallow,
)
from piecework_schemas.errors import quoted

# A string's closing quotes are optional here, so that an unclosed one is passed over only once.
_WORD = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+|[\w-]++|[^ \t]",
    re.DOTALL,
)
_PLACE = re.compile(r"(?P<cause>.*) \(at (?:line (?P<line>\d+), column \d+|end of document)\)")
_REPEATED = ("Cannot overwrite", "Cannot declare", "Cannot redefine", "Duplicate")


class _Statement(NamedTuple):
    line: int
    words: list[str]


class _Float(NamedTuple):
    spelling: str


def read_toml(text: str) -> Node:
    lines = _lines_by_path(_statements(text))
    try:
        table = tomllib.loads(text, parse_float=_Float)
    except tomllib.TOMLDecodeError as fault:
        raise _syntax_fault(str(fault), text, lines) from None
    except ValueError:
        raise DocumentFault(1, (), "a number in this document has too many digits.") from None
    first_lines = dict(reversed(lines))
    return _node(table, (), 1, first_lines, Budget())


def _statements(text: str) -> Iterator[_Statement]:
    budget, statement = Budget(), _Statement(1, [])
    for word, line, depth in _words(text):
        if word != "\n":
            statement.words.append(word)
        elif depth <= 0:
            if statement.words:
                budget.spend(statement.line)
                yield statement
            statement = _Statement(line, [])
        if word == ",":
            budget.spend(line)


def _words(text: str) -> Iterator[tuple[str, int, int]]:
    """Refuses deep nesting early: the parser takes quadratic time over a long dotted key."""
    line, depth, dots = 1, 0, 0
    for word in (match[0] for match in _WORD.finditer(text + "\n") if match[0][0] != "#"):
        line += word.count("\n")
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        dots = 0 if word in ("=", ",", "\n") else dots + (word == ".")
        require_shallow(line, max(depth - 1, dots))
        yield word, line, depth


def _lines_by_path(statements: Iterator[_Statement]) -> list[tuple[Path, int]]:
    """The path that each header and each assignment names, with its line."""
    lines: list[tuple[Path, int]] = []
    table: Path = ()
    lengths: dict[Path, int] = {}
    for line, words in statements:
        if words[0] == "[":
            table = _table(_keys(words), lengths, appends=words[:2] == ["[", "["])
        path = table if words[0] == "[" else (*table, *_keys(words))
        require_shallow(line, len(path))
        lines.append((path, line))
    return lines


def _keys(words: list[str]) -> list[str]:
    named = words[: words.index("=")] if "=" in words else words
    keys = [word.strip("\"'") for word in named if word not in ("[", "]", ".")]
    return keys[: limits.NESTING_DEPTH]


def _table(keys: list[str], lengths: dict[Path, int], *, appends: bool) -> Path:
    """A header's path. Within an array of tables it means the latest one."""
    path: Path = ()
    for position, key in enumerate(keys, 1):
        path = (*path, key)
        if appends and position == len(keys):
            lengths[path] = lengths.get(path, 0) + 1
        if path in lengths:
            path = (*path, lengths[path] - 1)
    return path


def _syntax_fault(message: str, text: str, lines: list[tuple[Path, int]]) -> DocumentFault:
    place, rows = _PLACE.fullmatch(message), text.split("\n")
    line = int(place["line"]) if place and place["line"] else len(rows)
    path = next((path for path, start in reversed(lines) if start <= line), ())
    if message.startswith(_REPEATED):
        return DocumentFault(line, path, "a key or a table is repeated here. Keep one.")
    if re.search(r"= *\d+,\d", rows[line - 1]):
        return DocumentFault(line, path, COMMA_IN_NUMBER)
    cause = (place["cause"] if place else message)[:100]
    hint = ". Put any text in straight quotes" if '"' not in rows[line - 1] else ""
    return DocumentFault(line, (), f"{quoted(rows[line - 1])} is not TOML: {cause}{hint}.")


def _node(value: Any, path: Path, line: int, lines: dict[Path, int], budget: Budget) -> Node:
    line = lines.get(path, line)
    budget.spend(line, len(path))
    if isinstance(value, dict):
        return Node({k: _node(v, (*path, k), line, lines, budget) for k, v in value.items()}, line)
    if isinstance(value, list):
        return Node([_node(v, (*path, i), line, lines, budget) for i, v in enumerate(value)], line)
    return _scalar(value, path, line)


def _scalar(value: Any, path: Path, line: int) -> Node:
    if isinstance(value, str | date | time):
        return Node(value if isinstance(value, str) else value.isoformat(), line)
    if isinstance(value, bool):
        return Node(value, line, str(value).lower(), is_typed=True)
    if isinstance(value, int) and value.bit_length() <= 64:
        return Node(value, line, str(value), is_typed=True)
    spelling = value.spelling.replace("_", "") if isinstance(value, _Float) else ""
    if (number := number_in(spelling)) is None:
        raise DocumentFault(line, path, "this number is too large, or is not finite.")
    return Node(number, line, spelling, is_typed=True)
