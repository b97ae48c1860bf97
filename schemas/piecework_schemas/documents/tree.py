"""The syntax tree that the three parsers produce. Each value has its line and its source text."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from piecework_schemas import limits
from piecework_schemas.errors import quoted

Path = tuple[str | int, ...]

COMMA_IN_NUMBER = (
    "a comma inside a number is ambiguous. Write digits and a point only, such as 1000.50."
)
#: The curly quotes with which word processors replace straight ones.
CURLY_QUOTE_CHARS = "\u201c\u201d\u201e\u2018\u2019"
CURLY_QUOTES = 'curly quotes are not quotes here. Write straight ones (").'
NO_BREAK_SPACE = (
    "this line has a no-break space (U+00A0) where an ordinary space is needed, "
    "as text copied from a web page often does. Replace it."
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},0\d\d(\.\d+)?")
_NUMBER = re.compile(r"[+-]?(\d{1,100}(\.\d{0,100})?|\.\d{1,100})([eE][+-]?\d{1,4})?", re.ASCII)


class DocumentFault(Exception):
    """What is wrong with a document, and where."""

    def __init__(self, line: int, path: Path, cause: str) -> None:
        where = "".join(_shown(part) for part in path).removeprefix(".")
        super().__init__(f"line {line}: {where}: {cause}" if where else f"line {line}: {cause}")


class PastLimit(DocumentFault):
    """The document is too large or too deep."""


class DocumentRules(NamedTuple):
    """The limits on one kind of document."""

    most_bytes: int
    most_values: int
    most_depth: int
    #: Whether it was written for other tools, so that the mistakes they tolerate are tolerated
    #: here.
    is_foreign: bool = False


class Node(Struct, gc=False):
    """A scalar, or a list or a dict of nodes."""

    value: Any
    line: int
    #: How a scalar was written, where it had no quotes.
    spelling: str | None = None
    #: Whether its syntax makes it a number or a boolean beyond doubt, as YAML's does not.
    is_typed: bool = False


class SizeBudget:
    """Counts what a document holds while it is read, to stop at once at a limit."""

    def __init__(self, rules: DocumentRules) -> None:
        self._rules, self._values = rules, 0

    def spend(self, line: int, depth: int = 0, values: int = 1) -> None:
        """Count values that lie within `depth` lists and objects."""
        self._values += values
        if self._values > self._rules.most_values:
            cause = f"a document may hold {self._rules.most_values:,} values at most."
            raise PastLimit(line, (), cause)
        if depth > self._rules.most_depth:
            cause = f"lists and objects may nest {self._rules.most_depth} deep at most."
            raise PastLimit(line, (), cause)


def add_entry(
    entries: dict[str, Node], key: str, node: Node, path: Path, rules: DocumentRules
) -> None:
    if key in entries and not (rules.is_foreign and plain(entries[key]) == plain(node)):
        cause = f"{quoted(key)} is repeated; it is also on line {entries[key].line}. Keep one."
        raise DocumentFault(node.line, path, cause)
    entries[key] = node


def plain(node: Node) -> Any:
    """Dicts, lists and JSON's scalars."""
    if isinstance(node.value, dict):
        return {key: plain(child) for key, child in node.value.items()}
    return [plain(child) for child in node.value] if isinstance(node.value, list) else node.value


def children(node: Node) -> Iterable[tuple[str | int, Node]]:
    if isinstance(node.value, dict):
        return node.value.items()
    return enumerate(node.value) if isinstance(node.value, list) else ()


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def number_in(text: str) -> int | float | None:
    """The finite number that a text spells in decimal, if it does."""
    if not _NUMBER.fullmatch(text):
        return None
    number = int(text) if text.lstrip("+-").isdigit() else float(text)
    return number if math.isfinite(number) else None


def is_one_number(first: str, second: str) -> bool:
    """Whether two list items are really one number: `[1,000]` is, but `[100,200]` is not."""
    return _THOUSANDS.fullmatch(f"{first},{second}") is not None


def _shown(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part}]"
    plain = len(part) <= limits.NAME_CHARS and re.fullmatch(r"[\w$-]+", part)
    return f".{part}" if plain else f"[{quoted(part)}]"
