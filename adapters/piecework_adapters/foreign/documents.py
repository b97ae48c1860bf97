"""A foreign agent's description, in JSON or YAML as people save it.

These are far larger than manifests, and the publisher seldom wrote them. So no line numbers are
kept, and of a repeated key the last counts, as it does in the tools that they were written for.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from piecework_schemas import limits
from piecework_schemas.document_trees import number_in
from piecework_schemas.errors import InvalidRequest, TooLarge, quoted

_FENCED = re.compile(r"\s*+```\w*+ *+(?P<inside>\n.*\n)```\s*+", re.DOTALL)
_UP_TO_THE_VALUE = re.compile(r'^[ \xa0-]*+(?:[\w"$.-]++:[ \xa0]*+)?', re.MULTILINE)
_JSON_START = re.compile(r'(?:\s++|(?://|#)[^\n]*+|/\*.*?\*/)*+(?:\[|\{\s*+["}/#])', re.DOTALL)
_STRING = r'(?P<string>"(?:[^"\\]++|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|(?://|#)[^\n]*+|/\*.*?(?:\*/|\Z)|\xa0", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(?P<half>ud[89a-f]..)|.)", re.IGNORECASE)
#: YAML forbids these. In real files they are damaged punctuation within descriptions.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
#: YAML 1.2's words. Those that only 1.1 has, such as `no` and `on`, are text.
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_LEADING_ZERO = re.compile(r"[+-]?0\d")


def parse(content: bytes) -> Any:
    """Dicts with text keys, lists and JSON's scalars. What an alias repeats is shared."""
    if len(content) > limits.SOURCE_BYTES:
        raise TooLarge(f"A description to import may have {limits.SOURCE_BYTES:,} bytes at most.")
    text = text_of(content)
    return _json(text) if _JSON_START.match(text) else _yaml(text)


def text_of(content: bytes) -> str:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as fault:
        line = fault.object[: fault.start].count(b"\n") + 1
        raise InvalidRequest(f"line {line}: this is not Unicode text. Save it as UTF-8.") from None
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return fenced["inside"] if (fenced := _FENCED.fullmatch(text)) else text


def _json(text: str) -> Any:
    # Counted first, since a few bytes of `[],` take twenty times their size once parsed.
    if text.count(",") > limits.SOURCE_VALUES:
        raise _too_many()
    try:
        document = msgspec.json.decode(text)
    except msgspec.DecodeError:
        document = _json_as_typed(text)
    except RecursionError:
        raise _too_deep() from None
    _require_shallow(document)
    return document


def _json_as_typed(text: str) -> Any:
    """With comments, trailing commas, line breaks in texts, and halves of surrogate pairs."""
    text = _COMMENT.sub(lambda found: found["string"] or "\n" * found[0].count("\n"), text)
    text = _TRAILING_COMMA.sub(lambda found: found["string"] or "", text)
    text = _ESCAPE.sub(lambda found: "\ufffd" if found["half"] else found[0], text)
    try:
        return json.loads(text, strict=False, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as fault:
        raise InvalidRequest(f"line {fault.lineno}: this is not JSON: {fault.msg}.") from None
    except ValueError:
        raise InvalidRequest("A number in this description has thousands of digits.") from None
    except RecursionError:
        raise _too_deep() from None


def _finite(spelling: str) -> float | None:
    return number if math.isfinite(number := float(spelling)) else None


def _require_shallow(document: Any) -> None:
    level = [document]
    for _ in range(limits.SOURCE_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
    if level:
        raise _too_deep()


def _yaml(text: str) -> Any:
    # The parser takes quadratic time over these, and tags are ignored anyway.
    if re.search(r"(?<![^\n\u2028\u2029])%TAG", text := _UNPRINTABLE.sub("\ufffd", text)):
        raise InvalidRequest("%TAG directives are not supported. Remove them.")
    if "\xa0" in text:
        text = _UP_TO_THE_VALUE.sub(lambda start: start[0].replace("\xa0", " "), text)
    try:
        return _YamlReader(text).document()
    except yaml.MarkedYAMLError as fault:
        line = fault.problem_mark.line + 1 if fault.problem_mark else 1
        has_tab = re.match(r" *\t", "".join(text.split("\n", line)[line - 1 : line]))
        cause = "indent with spaces, not tabs" if has_tab else fault.problem
        raise InvalidRequest(f"line {line}: this is not JSON or YAML: {cause}.") from None


class _YamlReader:
    """Builds from the parser's events, so that no tag runs and every alias is weighed."""

    def __init__(self, text: str) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        self._events: Iterator[Any] = iter(loader.get_event, None)
        #: Each anchor's value, and how many values, characters and levels it has when expanded.
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._values = self._chars = self._deepest = 0

    def document(self) -> Any:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        documents = (self._value(next(self._events), 0) for _ in starts)
        filled = (document for document in documents if document is not None)
        if (first := next(filled, None)) is None:
            raise InvalidRequest("The description is empty.")
        if next(filled, None) is not None:
            raise InvalidRequest('A second document follows "---". Keep one.')
        return first

    def _value(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._content(event, depth)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        values, chars, deepest, self._deepest = self._values, self._chars, self._deepest, depth
        value = self._content(event, depth)
        weight = (self._values - values, self._chars - chars, self._deepest - depth)
        self._anchors[event.anchor] = (value, *weight)
        self._deepest = max(deepest, self._deepest)
        return value

    def _content(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._count(1, len(event.value), depth)
            return _scalar(event)
        self._count(1, 0, depth)
        if isinstance(event, yaml.SequenceStartEvent):
            return self._items(depth + 1)
        return _merged(self._entries(depth + 1))

    def _items(self, depth: int) -> list[Any]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth))
        return items

    def _entries(self, depth: int) -> dict[str, Any]:
        entries = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._key(event, depth)
            entries[key] = self._value(next(self._events), depth)
        return entries

    def _key(self, event: Any, depth: int) -> str:
        """Always text: `200` among an operation's responses is "200", as it is in JSON."""
        if isinstance(event, yaml.ScalarEvent) and event.anchor is None:
            self._chars += len(event.value)
            return event.value
        if isinstance(key := self._value(event, depth), dict | list):
            raise InvalidRequest(f"line {event.start_mark.line + 1}: a key must be plain text.")
        return str(key)

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            cause = f"no finished value above has the anchor {quoted(event.anchor)}"
            raise InvalidRequest(f"line {event.start_mark.line + 1}: {cause}.")
        value, values, chars, levels = self._anchors[event.anchor]
        self._count(values, chars, depth + levels)
        return value

    def _count(self, values: int, chars: int, depth: int) -> None:
        self._values += values
        self._chars += chars
        if self._values > limits.SOURCE_VALUES or self._chars > limits.SOURCE_BYTES:
            raise _too_many()
        if depth > limits.SOURCE_DEPTH:
            raise _too_deep()
        if depth > self._deepest:
            self._deepest = depth


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag in ("!", "tag:yaml.org,2002:str"):
        return text
    # Leading zeros mark a code, such as a postcode, more often than a number.
    if (number := number_in(text)) is not None and not _LEADING_ZERO.match(text):
        return number
    return _WORDS.get(text.lower(), text) if len(text) <= len("false") else text


def _merged(entries: dict[str, Any]) -> dict[str, Any]:
    """Apply `<<`: an object's own keys win, then those of the earliest object merged."""
    if "<<" in entries:
        sources = entries.pop("<<")
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise InvalidRequest('"<<" merges objects only.')
            for key, value in source.items():
                entries.setdefault(key, value)
    return entries


def _too_many() -> TooLarge:
    return TooLarge(
        f"A description to import may hold {limits.SOURCE_VALUES:,} values and "
        f"{limits.SOURCE_BYTES:,} characters at most, with its aliases expanded."
    )


def _too_deep() -> TooLarge:
    return TooLarge(f"Lists and objects may nest {limits.SOURCE_DEPTH} deep at most.")
