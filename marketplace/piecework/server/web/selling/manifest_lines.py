"""Finding the line of a manifest that a refusal is about."""

import re
from contextlib import suppress
from typing import NamedTuple

from piecework_schemas.document_trees import DocumentFault, Node, children
from piecework_schemas.json_documents import read_json
from piecework_schemas.toml_documents import read_toml
from piecework_schemas.yaml_documents import read_yaml

_AROUND, _LINE_CHARS = 3, 200
_NUMBERED = re.compile(r"line (\d{1,9}): ", re.ASCII)
_PATH = re.compile(r"[\w.\[\]]+(?=: )", re.ASCII)


class Line(NamedTuple):
    number: int
    text: str
    is_at_fault: bool


def with_line(detail: str, manifest: str) -> str:
    """The catalog names the path of what it refuses, and knows nothing of lines."""
    if not ((path := _PATH.match(detail)) and (node := _tree(manifest))):
        return detail
    line = None
    for part in re.findall(r"\w+", path[0]):
        if not (node := next((it for key, it in children(node) if str(key) == part), None)):
            break
        line = node.line
    return f"line {line}: {detail}" if line else detail


def excerpt(detail: str, manifest: str) -> list[Line]:
    """The line that a refusal names, among its neighbours."""
    if not (named := _NUMBERED.match(detail)):
        return []
    return [
        Line(number, text[:_LINE_CHARS], number == int(named[1]))
        for number, text in enumerate(manifest.split("\n"), 1)
        if abs(number - int(named[1])) <= _AROUND
    ]


def _tree(manifest: str) -> Node | None:
    for read in (read_json, read_toml, read_yaml):
        with suppress(DocumentFault):
            return read(manifest)
    return None
