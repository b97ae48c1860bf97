"""Reads TOML with the standard parser, and finds the lines that it does not keep."""

import re
import tomllib
from collections.abc import Iterator
from datetime import date, time
from typing import Any, NamedTuple

from piecework_schemas.documents.tree import (
    COMMA_IN_NUMBER,
    CURLY_QUOTE_CHARS,
    CURLY_QUOTES,
    NO_BREAK_SPACE,
    DocumentFault,
    DocumentRules,
    Node,
    Path,
    SizeBudget,
    number_in,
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


class _Float(NamedTuple):
    spelling: str


def read_toml(text: str, rules: DocumentRules) -> Node:
    lines = _Layout(text, SizeBudget(rules)).lines
    try:
        table = tomllib.loads(text, parse_float=_Float)
    except tomllib.TOMLDecodeError as fault:
        raise _syntax_fault(str(fault), text, lines) from None
    except ValueError:
        raise DocumentFault(1, (), "a number in this document has too many digits.") from None
    first_lines = dict(reversed(lines))
    return _node(table, (), 1, first_lines, SizeBudget(rules))


def _words(text: str) -> Iterator[tuple[str, int]]:
    line = 1
    for match in _WORD.finditer(text + "\n"):
        if not match[0].startswith("#"):
            yield match[0], line
            line += match[0].count("\n")
    yield "", line


class _Layout:
    """The path of each header, key and item, with its line. Faults are left to the parser.

    It refuses deep nesting early: the parser takes quadratic time over a long dotted key.
    """

    def __init__(self, text: str, budget: SizeBudget) -> None:
        self.lines: list[tuple[Path, int]] = []
        self._words, self._budget = _words(text), budget
        self._word, self._line = next(self._words)
        #: How many tables each array of tables has so far.
        self._lengths: dict[Path, int] = {}
        table: Path = ()
        while self._word:
            if self._take("["):
                table = self._header()
            elif not self._take("\n"):
                self._assignment(table)

    def _header(self) -> Path:
        """Within an array of tables it means the latest one."""
        appends, keys = self._take("["), self._keys()
        path: Path = ()
        for position, key in enumerate(keys, 1):
            path = (*path, key)
            if appends and position == len(keys):
                self._lengths[path] = self._lengths.get(path, 0) + 1
            if path in self._lengths:
                path = (*path, self._lengths[path] - 1)
        self._note(path)
        self._pass_until("\n")
        return path

    def _assignment(self, table: Path) -> None:
        path = (*table, *self._keys())
        if self._take("="):
            self._value(path)
        else:
            self._budget.spend(self._line)
            self._pass_until("\n")

    def _keys(self) -> list[str]:
        keys = [self._advance().strip("\"'")]
        while self._take("."):
            keys.append(self._advance().strip("\"'"))
            self._budget.spend(self._line, len(keys), 0)
        return keys

    def _value(self, path: Path) -> None:
        self._note(path)
        if self._take("["):
            for index, _ in enumerate(self._members("]")):
                self._value((*path, index))
        elif self._take("{"):
            for _ in self._members("}"):
                self._assignment(path)
        else:
            self._pass_until("\n", ",", "]", "}")

    def _members(self, end: str) -> Iterator[None]:
        """Stops at the start of each, and at last past the closing bracket."""
        while self._word not in ("", "]", "}"):
            if not (self._take(",") or self._take("\n")):
                yield
        self._take(end)

    def _note(self, path: Path) -> None:
        self._budget.spend(self._line, len(path))
        self.lines.append((path, self._line))

    def _pass_until(self, *ends: str) -> None:
        while self._word and self._word not in ends:
            self._advance()

    def _take(self, word: str) -> bool:
        found = self._word == word
        if found:
            self._advance()
        return found

    def _advance(self) -> str:
        word = self._word
        self._word, self._line = next(self._words, ("", self._line))
        return word


def _syntax_fault(message: str, text: str, lines: list[tuple[Path, int]]) -> DocumentFault:
    place, rows = _PLACE.fullmatch(message), text.split("\n")
    line = int(place["line"]) if place and place["line"] else len(rows)
    path = next((path for path, start in reversed(lines) if start <= line), ())
    if message.startswith(_REPEATED):
        return DocumentFault(line, path, "a key or a table is repeated here. Keep one.")
    if re.search(r"(?:=\s*+\d++,\d|\d,0\d\d)", rows[line - 1]):
        return DocumentFault(line, path, COMMA_IN_NUMBER)
    if re.search(rf"(?:^|[=,\[{{]) *[{CURLY_QUOTE_CHARS}]", rows[line - 1]):
        return DocumentFault(line, path, CURLY_QUOTES)
    if re.match(r"""[^"']*\xa0""", rows[line - 1]):
        return DocumentFault(line, path, NO_BREAK_SPACE)
    cause = (place["cause"] if place else message)[:100]
    hint = ". Put any text in straight quotes" if '"' not in rows[line - 1] else ""
    return DocumentFault(line, (), f"{quoted(rows[line - 1])} is not TOML: {cause}{hint}.")


def _node(value: Any, path: Path, line: int, lines: dict[Path, int], budget: SizeBudget) -> Node:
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
