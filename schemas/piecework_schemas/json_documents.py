"""Reads JSON as people write it, with comments and trailing commas.

The usual parsers keep neither a value's line nor a number's spelling.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from piecework_schemas.document_trees import (
    COMMA_IN_NUMBER,
    Budget,
    DocumentFault,
    Node,
    Path,
    add_entry,
    number_in,
)
from piecework_schemas.errors import quoted

_TOKEN = re.compile(
    r"(?P<gap>(?:\s++|(?://|#)[^\n]*+|/\*.*?\*/)*+)"
    r'(?P<token>"(?:[^"\\\n]++|\\.)*+"|[\w.+-]++|.|\Z)',
    re.DOTALL,
)
_WORDS = {"true": True, "false": False, "null": None}


class _Token(NamedTuple):
    text: str
    line: int


def read_json(text: str) -> Node:
    return _Reader(text).document()


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        line += match["gap"].count("\n")
        yield _Token(match["token"], line)


class _Reader:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._next = next(self._tokens)
        self._budget = Budget()

    def document(self) -> Node:
        root = self._value(())
        self._expect("", "the end of the document", ())
        return root

    def _value(self, path: Path) -> Node:
        line = self._next.line
        self._budget.spend(line, len(path))
        if self._take("{"):
            return Node(self._entries(path), line)
        if self._take("["):
            return Node(self._items(path), line)
        if self._next.text.startswith('"'):
            return Node(self._string(path), line)
        return self._word(path)

    def _entries(self, path: Path) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        while not self._take("}"):
            line, key = self._next.line, self._key(entries, path)
            node = self._value((*path, key))
            add_entry(entries, key, Node(node.value, line, node.spelling, node.is_typed), path)
            if self._next.text != "}":
                self._expect(",", '"," or "}"', path)
        return entries

    def _key(self, entries: dict[str, Node], path: Path) -> str:
        if entries and self._next.text[:1].isdigit():
            raise DocumentFault(self._next.line, (*path, next(reversed(entries))), COMMA_IN_NUMBER)
        if not self._next.text.startswith('"'):
            raise self._unexpected("a key in straight double quotes", path)
        key = self._string(path)
        self._expect(":", '":"', (*path, key))
        return key

    def _items(self, path: Path) -> list[Node]:
        items: list[Node] = []
        while not self._take("]"):
            items.append(self._value((*path, len(items))))
            if self._next.text != "]":
                self._expect(",", '"," or "]"', path)
        return items

    def _string(self, path: Path) -> str:
        token = self._advance()
        try:
            return msgspec.json.decode(token.text.replace("\t", "\\t"), type=str)
        except msgspec.DecodeError:
            cause = "this text has no closing quote on its line, or a bad escape or character."
            raise DocumentFault(token.line, path, cause) from None

    def _word(self, path: Path) -> Node:
        word = self._next.text
        number = number_in(word)
        if re.match(r"-?0\d", word) or (number is None and word not in _WORDS):
            raise self._unexpected("a JSON value, with any text in straight double quotes", path)
        return Node(_WORDS.get(word, number), self._advance().line, word, is_typed=True)

    def _advance(self) -> _Token:
        token, self._next = self._next, next(self._tokens, self._next)
        return token

    def _take(self, text: str) -> bool:
        found = self._next.text == text
        if found:
            self._advance()
        return found

    def _expect(self, text: str, wanted: str, path: Path) -> None:
        if not self._take(text):
            raise self._unexpected(wanted, path)

    def _unexpected(self, wanted: str, path: Path) -> DocumentFault:
        found = quoted(self._next.text) if self._next.text else "the end of the document"
        return DocumentFault(self._next.line, path, f"expected {wanted}, but found {found}.")
