"""Reads manifests, workflows and inputs in YAML, JSON or TOML, and finds the line of an error."""

import re
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from piecework_schemas import limits
from piecework_schemas.documents.json_parser import read_json
from piecework_schemas.documents.schema_coercion import typed_by
from piecework_schemas.documents.struct_coercion import FieldSchemas, OwnSchemas, build
from piecework_schemas.documents.toml_parser import read_toml
from piecework_schemas.documents.tree import (
    DocumentFault,
    DocumentRules,
    Node,
    children,
    line_at,
    plain,
)
from piecework_schemas.documents.yaml_parser import read_yaml
from piecework_schemas.errors import InvalidInput, InvalidRequest, PieceworkError, TooLarge
from piecework_schemas.text import NotText, decode

T = TypeVar("T")
Syntax = Literal["yaml", "json", "toml"]

_DOCUMENT = DocumentRules(limits.DOCUMENT_BYTES, limits.DOCUMENT_VALUES, limits.NESTING_DEPTH)
_INPUT = DocumentRules(limits.TASK_BYTES, limits.TASK_BYTES // len("0,"), limits.NESTING_DEPTH)

_SYNTAXES: dict[str, Syntax] = {
    "yaml": "yaml",
    "yml": "yaml",
    "json": "json",
    "jsonc": "json",
    "toml": "toml",
}
_READERS = {"yaml": read_yaml, "json": read_json, "toml": read_toml}
_HINT = re.compile(r"(?:\.|^(?:application|text)/(?:x-|[\w.-]+\+)?)(\w+) *(?:;.*)?$")
_PREAMBLE = re.compile(r"(?:\s++|#[^\n]*+)*+")
_JSON_START = re.compile(r'/[/*]|[\[\s]*+(?:/[/*]|\{\s*+["}/#])')
_TOML_START = re.compile(r"""[\w"'. \t-]++=|\[\[?[\w. \t-]++\]\]?[ \t]*+(?:#.*+)?\n\s*+\S""")
_FENCED = re.compile(r"(?P<above>\s*+)```\w*+ *+(?P<inside>\n.*\n)```\s*+", re.DOTALL)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
_PATH = re.compile(r"[\w.\[\]]+(?=: )", re.ASCII)
_NAMED = re.compile(r'"([^"]+)"')
_NAMES_TRIED = 3


def read_document(
    data: bytes,
    kind: type[T],
    error: type[PieceworkError],
    *,
    syntax: Syntax | None = None,
    schemas: FieldSchemas | None = None,
    own: OwnSchemas | None = None,
) -> T:
    """Read an untrusted file as `kind`, or raise `error` or TooLarge.

    Without `syntax`, the way that the content starts decides. `schemas` finds a dictionary field's
    schema, by which the field's unquoted YAML values are typed, and `own` a capability's own.
    """
    if len(data) > limits.DOCUMENT_BYTES:
        raise TooLarge(f"A document may have {limits.DOCUMENT_BYTES:,} bytes at most.")
    try:
        return build(tree_of(text_of(data, error), _DOCUMENT, syntax), kind, schemas, own)
    except DocumentFault as fault:
        raise error(str(fault)) from None


def read_value(text: str, syntax: Syntax, schema: object = None) -> Any:
    """The value of one field of a task's input, which may be far larger than a document."""
    try:
        root = tree_of(text, _INPUT, syntax)
        return plain(typed_by(schema, root) if syntax == "yaml" else root)
    except DocumentFault as fault:
        raise InvalidInput(str(fault)) from None


def syntax_of(hint: str | None) -> Syntax | None:
    """The syntax that a file name or a Content-Type tells, if it does."""
    ending = _HINT.search((hint or "")[-limits.URL_CHARS :].strip().lower())
    return _SYNTAXES.get(ending[1]) if ending else None


def text_of(
    data: bytes, error: type[PieceworkError] = InvalidRequest, label: str | None = None
) -> str:
    """A file's text, with plain line ends. `label` names an encoding other than Unicode."""
    try:
        text = decode(data, label)
    except NotText as fault:
        raise error(f"{fault} Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def tree_of(text: str, rules: DocumentRules, syntax: Syntax | None = None) -> Node:
    """Raises DocumentFault."""
    if not rules.is_foreign and (found := _UNPRINTABLE.search(text)):
        cause = f"the control character U+{ord(found[0]):04X} is not allowed. Remove it."
        raise DocumentFault(line_at(text, found.start()), (), cause)
    if not (content := _PREAMBLE.sub("", unfenced(text), count=1)):
        raise DocumentFault(1, (), "the document is empty.")
    syntax = syntax or _syntax_by_start(content, rules)
    return _READERS[syntax](unfenced(text), rules)


def unfenced(text: str) -> str:
    """Without the Markdown code fence that copying from a chat adds."""
    fenced = _FENCED.fullmatch(text)
    return fenced["above"] + fenced["inside"] if fenced else text


def _syntax_by_start(content: str, rules: DocumentRules) -> Syntax:
    if _JSON_START.match(content) or (rules.is_foreign and content.startswith("[")):
        return "json"
    return "toml" if _TOML_START.match(content) else "yaml"


def with_line(detail: str, data: bytes, syntax: Syntax | None = None) -> str:
    """Adds line numbers to errors from the catalog or the planner, which know only paths.

    `detail` has one error a line.
    """
    if "\n" not in (text := text_of(data)).strip():
        return detail
    try:
        root = tree_of(text, _DOCUMENT, syntax)
    except DocumentFault:
        return detail
    return "\n".join(_with_line(each, root) for each in detail.split("\n"))


def _with_line(detail: str, root: Node) -> str:
    path = _PATH.match(detail)
    if not (place := _follow(root, re.findall(r"\w+", path[0])) if path else root):
        return detail
    names = _NAMED.findall(detail.partition("Did you mean")[0])[:_NAMES_TRIED]
    line = _line_of(names, place) or (path and place.line)
    return f"line {line}: {detail}" if line else detail


def _follow(root: Node, parts: list[str]) -> Node | None:
    """The deepest node on the path. A bare list stands for the one key that would hold it."""
    node = root
    for part in parts[1:] if isinstance(root.value, list) else parts:
        if not (inner := next((it for key, it in children(node) if str(key) == part), None)):
            break
        node = inner
    return None if node is root else node


def _line_of(names: list[str], place: Node) -> int | None:
    """Each name that occurs once narrows the search to its parent, as an id does to its step."""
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
