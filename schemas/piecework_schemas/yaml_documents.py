"""Reads YAML from its parser's events, so that no tag runs and no alias is expanded unseen."""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from piecework_schemas import limits
from piecework_schemas.document_trees import (
    COMMA_IN_NUMBER,
    Budget,
    DocumentFault,
    Node,
    Path,
    add_entry,
    children,
    number_in,
)
from piecework_schemas.errors import quoted

#: YAML 1.2's words. Those that only 1.1 has, such as `no` and `on`, are text.
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_TAGS = (None, *_TEXT_TAGS, *(f"tag:yaml.org,2002:{n}" for n in ("int", "float", "map", "seq")))
_MERGE = "<<"


def read_yaml(text: str) -> Node:
    # The parser takes quadratic time over these, and they serve only tags that are refused.
    if directive := re.search(r"(?<![^\n\x85\u2028\u2029])%TAG", text):
        line = text.count("\n", 0, directive.start()) + 1
        raise DocumentFault(line, (), "%TAG directives are not supported.")
    try:
        return _Reader(text).document()
    except yaml.MarkedYAMLError as fault:
        raise _syntax_fault(fault, text) from None
    except (ReaderError, UnicodeError):
        found = Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise DocumentFault(line, (), "YAML does not allow one of the characters here.") from None


def _syntax_fault(fault: yaml.MarkedYAMLError, text: str) -> DocumentFault:
    lines = text.split("\n")
    line = min(fault.problem_mark.line + 1 if fault.problem_mark else 1, len(lines))
    cause = f"this is not YAML: {fault.problem}"
    if fault.context_mark and fault.context_mark.line + 1 < line:
        cause += f" {fault.context} that starts on line {fault.context_mark.line + 1}"
    if re.match(r" *\t", lines[line - 1]):
        cause += ". Indent with spaces, not tabs"
    elif "mapping values" in cause:
        cause += '. Check the indentation, and put quotes around a text that holds ": "'
    return DocumentFault(line, (), f"{cause}.")


class _Reader:
    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(
            text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        )
        self._anchors: dict[str, Node] = {}
        self._budget = Budget()
        self._repeated_chars = 0

    def document(self) -> Node:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        nodes = (self._value(next(self._events), ()) for _ in starts)
        filled = (node for node in nodes if node.spelling != "")
        root = next(filled, Node(None, 1, ""))
        if second := next(filled, None):
            raise DocumentFault(second.line, (), 'a second document follows "---". Keep one.')
        return root

    def _value(self, event: Any, path: Path) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        self._budget.spend(_line(event), len(path))
        if event.tag not in _TAGS:
            cause = f'{quoted(event.tag)} is a tag. Put quotes around a text that starts with "!".'
            raise DocumentFault(_line(event), path, cause)
        node = self._content(event, path)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _content(self, event: Any, path: Path) -> Node:
        if isinstance(event, yaml.ScalarEvent):
            return _scalar(event)
        if isinstance(event, yaml.SequenceStartEvent):
            return Node(self._items(path), _line(event))
        return Node(_merged(self._entries(path), path), _line(event))

    def _items(self, path: Path) -> list[Node]:
        items: list[Node] = []
        previous = None
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            # `[100,200]` is two numbers, but nobody means `[1,000]` so.
            if _splits_number(previous, event) and re.match(r"0\d", event.value):
                raise DocumentFault(_line(event), path, COMMA_IN_NUMBER)
            items.append(self._value(event, (*path, len(items))))
            previous = event
        return items

    def _entries(self, path: Path) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        previous = None
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise DocumentFault(_line(key), path, "a key must be plain text.")
            if _splits_number(previous, key):
                raise DocumentFault(_line(key), (*path, next(reversed(entries))), COMMA_IN_NUMBER)
            node = self._value(previous := next(self._events), (*path, key.value))
            add_entry(entries, key.value, Node(node.value, _line(key), node.spelling), path)
        return entries

    def _alias(self, event: Any, path: Path) -> Node:
        if event.anchor not in self._anchors:
            cause = f"no finished value above has the anchor {quoted(event.anchor)}."
            raise DocumentFault(_line(event), path, cause)
        self._count_again(self._anchors[event.anchor], _line(event), len(path))
        return self._anchors[event.anchor]

    def _count_again(self, node: Node, line: int, depth: int) -> None:
        self._budget.spend(line, depth)
        if isinstance(node.value, str | dict):
            texts = [node.value] if isinstance(node.value, str) else node.value
            self._repeated_chars += sum(map(len, texts))
        if self._repeated_chars > limits.DOCUMENT_BYTES:
            cause = f"aliases may repeat {limits.DOCUMENT_BYTES:,} characters at most."
            raise DocumentFault(line, (), cause)
        for _, child in children(node):
            self._count_again(child, line, depth + 1)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: Any) -> Node:
    text = event.value
    if event.style or event.tag in _TEXT_TAGS:
        return Node(text, _line(event))
    # Leading zeros mark a code, such as a postcode, more often than a number.
    number = None if re.match(r"[+-]?0\d", text) else number_in(text)
    return Node(_WORDS.get(text.lower(), text if number is None else number), _line(event), text)


def _splits_number(before: Any, after: Any) -> bool:
    """Whether only a comma parts two runs of digits, which ends a value inside brackets."""
    return (
        all(isinstance(event, yaml.ScalarEvent) and not event.style for event in (before, after))
        and before.value[-1:].isdigit()
        and after.value[:1].isdigit()
        and _line(before) == _line(after)
        and before.end_mark.column + 1 == after.start_mark.column
    )


def _merged(entries: dict[str, Node], path: Path) -> dict[str, Node]:
    """Apply `<<`: an object's own keys win, then those of the earliest object merged."""
    if merge := entries.pop(_MERGE, None):
        for source in merge.value if isinstance(merge.value, list) else [merge]:
            if not isinstance(source.value, dict):
                raise DocumentFault(merge.line, path, f'"{_MERGE}" merges objects only.')
            for key, node in source.value.items():
                entries.setdefault(key, node)
    return entries
