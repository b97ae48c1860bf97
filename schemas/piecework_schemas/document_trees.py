"""A document as it was written: its values, each with its line and its spelling."""

import math
import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from piecework_schemas import limits
from piecework_schemas.errors import quoted

Path = tuple[str | int, ...]

COMMA_IN_NUMBER = (
    "a comma inside a number is ambiguous. Write digits and a point only, such as 1000.50."
)
_NUMBER = re.compile(r"[+-]?(\d{1,100}(\.\d{0,100})?|\.\d{1,100})([eE][+-]?\d{1,4})?", re.ASCII)


class DocumentFault(Exception):
    """What is wrong with a document, and where."""

    def __init__(self, line: int, path: Path, cause: str) -> None:
        where = "".join(_shown(part) for part in path).removeprefix(".")
        super().__init__(f"line {line}: {where}: {cause}" if where else f"line {line}: {cause}")


class Node(Struct):
    """A scalar, or a list or a dict of nodes."""

    value: Any
    line: int
    #: How a scalar was written, where it had no quotes.
    spelling: str | None = None
    #: Whether its syntax makes it a number or a boolean beyond doubt, as YAML's does not.
    is_typed: bool = False


class Budget:
    """Counts what a document holds while it is read, to stop at once at a limit."""

    def __init__(self) -> None:
        self._values = 0

    def spend(self, line: int, depth: int = 0) -> None:
        """Count one value that lies within `depth` lists and objects."""
        self._values += 1
        if self._values > limits.DOCUMENT_VALUES:
            cause = f"a document may hold {limits.DOCUMENT_VALUES:,} values at most."
            raise DocumentFault(line, (), cause)
        require_shallow(line, depth)


def require_shallow(line: int, depth: int) -> None:
    if depth > limits.NESTING_DEPTH:
        cause = f"lists and objects may nest {limits.NESTING_DEPTH} deep at most."
        raise DocumentFault(line, (), cause)


def add_entry(entries: dict[str, Node], key: str, node: Node, path: Path) -> None:
    if key in entries:
        cause = f"{quoted(key)} is repeated; it is also on line {entries[key].line}. Keep one."
        raise DocumentFault(node.line, path, cause)
    entries[key] = node


def children(node: Node) -> Iterable[tuple[str | int, Node]]:
    if isinstance(node.value, dict):
        return node.value.items()
    return enumerate(node.value) if isinstance(node.value, list) else ()


def number_in(text: str) -> int | float | None:
    """The finite number that a text spells in decimal, if it does."""
    if not _NUMBER.fullmatch(text):
        return None
    number = int(text) if text.lstrip("+-").isdigit() else float(text)
    return number if math.isfinite(number) else None


def _shown(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part}]"
    plain = len(part) <= limits.NAME_CHARS and re.fullmatch(r"[\w$-]+", part)
    return f".{part}" if plain else f"[{quoted(part)}]"
