"""Finds the line of a document that a later refusal is about."""

import re
from collections.abc import Iterator

from piecework_schemas.document_trees import DocumentFault, Node, children
from piecework_schemas.documents import DOCUMENT, Syntax, text_of, tree_of

_PATH = re.compile(r"[\w.\[\]]+(?=: )", re.ASCII)
_NAMED = re.compile(r'"([^"]+)"')
_NAMES_TRIED = 3


def with_line(detail: str, data: bytes, syntax: Syntax | None = None) -> str:
    """The catalog and the planner name a path or some words, and know nothing of lines."""
    if "\n" not in (text := text_of(data)).strip():
        return detail
    try:
        root = tree_of(text, DOCUMENT, syntax)
    except DocumentFault:
        return detail
    path = _PATH.match(detail)
    if not (place := _follow(root, re.findall(r"\w+", path[0])) if path else root):
        return detail
    names = _NAMED.findall(detail.partition("Did you mean")[0])[:_NAMES_TRIED]
    line = _line_of(names, place) or (path and place.line)
    return f"line {line}: {detail}" if line else detail


def _follow(root: Node, parts: list[str]) -> Node | None:
    """As far as the path leads. A bare list stands for the one key that would hold it."""
    node = root
    for part in parts[1:] if isinstance(root.value, list) else parts:
        if not (inner := next((it for key, it in children(node) if str(key) == part), None)):
            break
        node = inner
    return None if node is root else node


def _line_of(names: list[str], place: Node) -> int | None:
    """Each name that stands once narrows the search to what holds it, as an id does to its step."""
    line = None
    for name in names:
        if len(found := list(_mentions(name, place))) == 1:
            [(place, line)] = found
    return line


def _mentions(name: str, node: Node) -> Iterator[tuple[Node, int]]:
    for key, child in children(node):
        if name in (key, child.value):
            yield node, child.line
        yield from _mentions(name, child)
