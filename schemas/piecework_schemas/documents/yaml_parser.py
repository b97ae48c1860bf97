"""Reads YAML from its parser's events, so that no tag runs and no alias is expanded unseen."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from piecework_schemas.documents.schema_coercion import with_typed_values
from piecework_schemas.documents.tree import (
    COMMA_IN_NUMBER,
    CURLY_QUOTE_CHARS,
    CURLY_QUOTES,
    NO_BREAK_SPACE,
    DocumentFault,
    DocumentRules,
    Node,
    PastLimit,
    Path,
    SizeBudget,
    add_entry,
    children,
    is_one_number,
    line_at,
    number_in,
)
from piecework_schemas.errors import quoted

#: YAML 1.2's words. Those that only 1.1 has, such as `no` and `on`, are text.
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_TYPE_TAGS = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "map", "seq"))
_TAGS = (None, *_TEXT_TAGS, *_TYPE_TAGS)
_MERGE = "<<"
_LEADING_ZERO = re.compile(r"[+-]?0\d")
_CURLED = re.compile(f"[{CURLY_QUOTE_CHARS}][^\u201c\u201d]*[{CURLY_QUOTE_CHARS}]")
#: At the start of a line: as indentation, after a list's dash, or after a key's colon.
_NO_BREAK_LAYOUT = re.compile(r"[ -]*(?:[\w$.-]+:)?\xa0")
#: YAML forbids these. In foreign files they are damaged punctuation within descriptions.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


class _Weight(NamedTuple):
    """The size of a value, with its aliases expanded."""

    values: int
    chars: int
    depth: int


def read_yaml(text: str, rules: DocumentRules) -> Node:
    if rules.is_foreign:
        text = _UNPRINTABLE.sub("\ufffd", text).replace("\x85", "\ufffd")
    elif found := _UNPRINTABLE.search(text):
        cause = f"YAML does not allow the character U+{ord(found[0]):04X}. Remove it."
        raise DocumentFault(line_at(text, found.start()), (), cause)
    # The parser takes quadratic time over these, and they serve only tags, which are not read.
    if "%TAG" in text and (found := re.search(r"(?<![^\n\x85\u2028\u2029])%TAG", text)):
        raise DocumentFault(line_at(text, found.start()), (), "%TAG directives are not supported.")
    try:
        return _Reader(text, rules).document()
    except yaml.MarkedYAMLError as fault:
        raise _syntax_fault(fault, text) from None
    except UnicodeError:
        line = line_at(text, max(text.find("%"), 0))
        raise DocumentFault(line, (), 'a tag has a bad escape after "%".') from None


def _syntax_fault(fault: yaml.MarkedYAMLError, text: str) -> DocumentFault:
    lines = text.split("\n")
    line = min(fault.problem_mark.line + 1 if fault.problem_mark else 1, len(lines))
    for mark in filter(None, (fault.context_mark, fault.problem_mark)):
        if mark.line < len(lines) and _NO_BREAK_LAYOUT.match(lines[mark.line]):
            return DocumentFault(mark.line + 1, (), NO_BREAK_SPACE)
    cause = f"this is not YAML: {fault.problem}"
    if fault.context_mark and fault.context_mark.line + 1 < line:
        cause += f" {fault.context} that starts on line {fault.context_mark.line + 1}"
    if re.match(r" *\t", lines[line - 1]):
        cause += ". Indent with spaces, not tabs"
    elif any(curl in lines[line - 1] for curl in CURLY_QUOTE_CHARS[:3]):
        cause += ". Write straight quotes, not curly ones"
    elif "mapping values" in cause:
        cause += '. Check the indentation, and put quotes around a text that holds ": "'
    return DocumentFault(line, (), f"{cause}.")


class _Reader:
    def __init__(self, text: str, rules: DocumentRules) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        self._events: Iterator[Any] = iter(loader.get_event, None)
        self._rules, self._budget = rules, SizeBudget(rules)
        self._anchors: dict[str, Node] = {}
        #: By the id of a list or a dict, which is kept so that its id is not used again.
        self._weights: dict[int, tuple[object, _Weight]] = {}
        self._repeated_chars = 0
        self._lines = text.splitlines() if "\xa0" in text else []

    def document(self) -> Node:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        nodes = (self._value(next(self._events), ()) for _ in starts)
        filled = (node for node in nodes if node.spelling != "")
        root = next(filled, Node(None, 1, ""))
        if second := next(filled, None):
            raise DocumentFault(second.line, (), 'a second document follows "---". Keep one.')
        return root

    def _value(self, event: Any, path: Path) -> Node:
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.AliasEvent:
            return self._alias(str(event.anchor), line, path)
        self._budget.spend(line, len(path))
        if not self._rules.is_foreign:
            _require_plain(event, path)
        if kind is yaml.ScalarEvent:
            if self._lines:
                self._require_ordinary_spaces(event, path)
            node = _scalar(event, line)
        elif kind is yaml.SequenceStartEvent:
            node = Node(self._items(path), line)
        else:
            node = Node(with_typed_values(self._entries(path)), line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _require_ordinary_spaces(self, scalar: Any, path: Path) -> None:
        """YAML takes a no-break space for text, so one in the layout would change the structure."""
        if scalar.style or "\xa0" not in scalar.value:
            return
        before = self._lines[scalar.start_mark.line][: scalar.start_mark.column]
        if not before.strip(" -") and _NO_BREAK_LAYOUT.match(scalar.value):
            raise DocumentFault(_line(scalar), path, NO_BREAK_SPACE)

    def _items(self, path: Path) -> list[Node]:
        items: list[Node] = []
        previous: Any = None
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            if _splits_digits(previous, event) and is_one_number(previous.value, event.value):
                raise DocumentFault(_line(event), path, COMMA_IN_NUMBER)
            items.append(self._value(previous := event, (*path, len(items))))
        return items

    def _entries(self, path: Path) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        merges: dict[str, Node] = {}
        previous = None
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, given = self._key(event, path), next(self._events)
            node = self._value(given, (*path, key))
            if node.spelling == "" and entries and _splits_digits(previous, event):
                raise DocumentFault(node.line, (*path, next(reversed(entries))), COMMA_IN_NUMBER)
            node.line, previous = event.start_mark.line + 1, given
            is_merge = key == _MERGE and not getattr(event, "style", None)
            add_entry(merges if is_merge else entries, key, node, path, self._rules)
        return _merged(entries, merges[_MERGE], path) if merges else entries

    def _key(self, event: Any, path: Path) -> str:
        """Always text: `200` among an operation's responses is "200", as it is in JSON."""
        if isinstance(event, yaml.ScalarEvent) and event.anchor is None:
            key: str = event.value
            if not key.isascii():
                _require_straight(event, path)
                self._require_ordinary_spaces(event, path)
            return key
        if isinstance((node := self._value(event, path)).value, list | dict):
            raise DocumentFault(node.line, path, "a key must be plain text.")
        return str(node.value if node.spelling is None else node.spelling)

    def _alias(self, anchor: str, line: int, path: Path) -> Node:
        if not (node := self._anchors.get(anchor)):
            cause = f"no finished value above has the anchor {quoted(anchor)}."
            raise DocumentFault(line, path, cause)
        weight = self._weight(node)
        self._budget.spend(line, len(path) + weight.depth, weight.values)
        self._repeated_chars += weight.chars
        if self._repeated_chars > self._rules.most_bytes:
            cause = f"aliases may repeat {self._rules.most_bytes:,} characters at most."
            raise PastLimit(line, (), cause)
        return Node(node.value, line, node.spelling)

    def _weight(self, node: Node) -> _Weight:
        if not isinstance(held := node.value, list | dict):
            return _Weight(1, len(str(held)), 0)
        if id(held) not in self._weights:
            within = [self._weight(child) for _, child in children(node)]
            key_chars = sum(map(len, held)) if isinstance(held, dict) else 0
            weight = _Weight(
                1 + sum(each.values for each in within),
                key_chars + sum(each.chars for each in within),
                max((each.depth + 1 for each in within), default=0),
            )
            self._weights[id(held)] = (held, weight)
        return self._weights[id(held)][1]


def _line(event: Any) -> int:
    line: int = event.start_mark.line
    return line + 1


def _require_plain(event: Any, path: Path) -> None:
    if event.tag not in _TAGS:
        cause = f'{quoted(event.tag)} is a tag. Put quotes around a text that starts with "!".'
        raise DocumentFault(_line(event), path, cause)
    if isinstance(event, yaml.ScalarEvent):
        _require_straight(event, path)


def _require_straight(scalar: Any, path: Path) -> None:
    """YAML would take curly quotes for a part of the text."""
    if not (scalar.style or scalar.value.isascii()) and _CURLED.fullmatch(scalar.value):
        raise DocumentFault(_line(scalar), path, CURLY_QUOTES)


def _scalar(event: Any, line: int) -> Node:
    text = event.value
    if event.style or event.tag in _TEXT_TAGS:
        return Node(text, line)
    # Leading zeros mark a code, such as a postcode, more often than a number.
    number = None if text[:1].isalpha() else number_in(text)
    if number is not None and not _LEADING_ZERO.match(text):
        return Node(number, line, text)
    return Node(_WORDS.get(text.lower(), text), line, text)


def _splits_digits(before: Any, after: Any) -> bool:
    """Whether only a comma parts two runs of digits, which ends a value inside brackets."""
    if type(before) is not type(after) or not hasattr(after, "style"):
        return False
    return bool(
        before.end_mark.column + 1 == after.start_mark.column
        and _line(before) == _line(after)
        and not (before.style or after.style)
        and before.value[-1:].isdigit()
        and after.value[:1].isdigit()
    )


def _merged(entries: dict[str, Node], merge: Node, path: Path) -> dict[str, Node]:
    """Apply `<<`: an object's own keys win, then those of the earliest object merged."""
    for source in merge.value if isinstance(merge.value, list) else [merge]:
        if not isinstance(source.value, dict):
            raise DocumentFault(merge.line, path, f'"{_MERGE}" merges objects only.')
        for key, node in source.value.items():
            entries.setdefault(key, node)
    return entries
