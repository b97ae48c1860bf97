"""A JSON parser that allows comments and trailing commas.

The usual parsers keep neither a value's line nor a number's source text.
"""

import json
import re
from collections.abc import Iterator

from piecework_schemas.documents.tree import (
    COMMA_IN_NUMBER,
    CURLY_QUOTE_CHARS,
    CURLY_QUOTES,
    DocumentFault,
    DocumentRules,
    Node,
    Path,
    SizeBudget,
    add_entry,
    is_one_number,
    number_in,
)
from piecework_schemas.errors import quoted

_WORD = re.compile(
    r"((?:\s++|(?://|#)[^\n]*+|/\*.*?\*/)*+)"
    r'("(?:[^"\\]++|\\.)*+"|[$€£]?[\w.+-]++|.|\Z)',
    re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_LEADING_ZERO = re.compile(r"-?0\d")
_PAST_A_FLOAT = re.compile(r"NaN|-?(?:Infinity|\d++(?:\.\d++)?(?:[eE][+-]?\d++)?)")
_HALF_PAIR = re.compile("[\ud800-\udfff]")
_BAD_TEXT = "this text has no closing quote on its line, or a bad escape or character."


def read_json(text: str, rules: DocumentRules) -> Node:
    return _Reader(text, rules).document()


def _words(text: str) -> Iterator[tuple[str, int]]:
    line = 1
    for match in _WORD.finditer(text):
        gap, word = match.groups()
        line += gap.count("\n")
        yield word, line
        line += word.count("\n")


class _Reader:
    def __init__(self, text: str, rules: DocumentRules) -> None:
        self._words = _words(text)
        self._word, self._line = next(self._words)
        self._rules, self._budget = rules, SizeBudget(rules)

    def document(self) -> Node:
        root = self._value(())
        self._expect("", "the end of the document", ())
        return root

    def _value(self, path: Path) -> Node:
        line = self._line
        self._budget.spend(line, len(path))
        if self._word.startswith('"'):
            return Node(self._string(path), line)
        if self._take("{"):
            return Node(self._entries(path), line)
        return Node(self._items(path), line) if self._take("[") else self._bare(path)

    def _entries(self, path: Path) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        while not self._take("}"):
            line, key = self._line, self._key(entries, path)
            node = self._value((*path, key))
            node.line = line
            add_entry(entries, key, node, path, self._rules)
            if self._word != "}":
                self._expect(",", '"," or "}"', path)
        return entries

    def _key(self, entries: dict[str, Node], path: Path) -> str:
        if not self._word.startswith('"'):
            last = next(reversed(entries), "")
            if self._word[:1].isdigit() and entries and entries[last].is_typed:
                raise DocumentFault(self._line, (*path, last), COMMA_IN_NUMBER)
            raise self._unexpected("a key in straight double quotes", path)
        key = self._string(path)
        self._expect(":", '":"', (*path, key))
        return key

    def _items(self, path: Path) -> list[Node]:
        items: list[Node] = []
        while not self._take("]"):
            if items and (last := items[-1].spelling) and is_one_number(last, self._word):
                raise DocumentFault(self._line, path, COMMA_IN_NUMBER)
            items.append(self._value((*path, len(items))))
            if self._word != "]":
                self._expect(",", '"," or "]"', path)
        return items

    def _string(self, path: Path) -> str:
        line, word = self._line, self._advance()
        if word == '"' or ("\n" in word and not self._rules.is_foreign):
            raise DocumentFault(line, path, _BAD_TEXT)
        if "\\" not in word:
            return word[1:-1]
        try:
            text, halves = _HALF_PAIR.subn("\ufffd", json.loads(word, strict=False))
        except json.JSONDecodeError:
            raise DocumentFault(line, path, _BAD_TEXT) from None
        if halves and not self._rules.is_foreign:
            raise DocumentFault(line, path, _BAD_TEXT)
        return text

    def _bare(self, path: Path) -> Node:
        line, word, number = self._line, self._word, number_in(self._word)
        is_null = self._rules.is_foreign and _PAST_A_FLOAT.fullmatch(word)
        if _LEADING_ZERO.match(word) or (number is None and word not in _CONSTANTS and not is_null):
            raise self._unexpected("a JSON value, with any text in straight double quotes", path)
        return Node(_CONSTANTS.get(word, number), line, self._advance(), is_typed=True)

    def _advance(self) -> str:
        word = self._word
        self._word, self._line = next(self._words, ("", self._line))
        return word

    def _take(self, word: str) -> bool:
        found = self._word == word
        if found:
            self._advance()
        return found

    def _expect(self, word: str, wanted: str, path: Path) -> None:
        if not self._take(word):
            raise self._unexpected(wanted, path)

    def _unexpected(self, wanted: str, path: Path) -> DocumentFault:
        if self._word.startswith(tuple(CURLY_QUOTE_CHARS)):
            return DocumentFault(self._line, path, CURLY_QUOTES)
        found = quoted(self._word) if self._word else "the end of the document"
        return DocumentFault(self._line, path, f"expected {wanted}, but found {found}.")
