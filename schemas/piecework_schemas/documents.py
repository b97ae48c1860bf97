"""Manifests, workflows, inputs and all other documents, read as people save them."""

import re
from typing import Any, Literal, TypeVar

from piecework_schemas import limits
from piecework_schemas.document_trees import DocumentFault, Node, Rules, line_at, plain
from piecework_schemas.document_types import FieldSchemas, build
from piecework_schemas.errors import InvalidInput, InvalidRequest, PieceworkError, TooLarge
from piecework_schemas.json_documents import read_json
from piecework_schemas.schema_values import typed_by
from piecework_schemas.text import NotText, decode
from piecework_schemas.toml_documents import read_toml
from piecework_schemas.yaml_documents import read_yaml

T = TypeVar("T")
Syntax = Literal["yaml", "json", "toml"]

DOCUMENT = Rules(limits.DOCUMENT_BYTES, limits.DOCUMENT_VALUES, limits.NESTING_DEPTH)
_INPUT = Rules(limits.TASK_BYTES, limits.TASK_BYTES // len("0,"), limits.NESTING_DEPTH)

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


def read_document(
    data: bytes,
    kind: type[T],
    error: type[PieceworkError],
    *,
    syntax: Syntax | None = None,
    schemas: FieldSchemas | None = None,
) -> T:
    """Read a stranger's file as `kind`, or raise `error` or TooLarge.

    Without `syntax`, the way that the content starts decides. `schemas` finds a dictionary field's
    schema, by which the field's unquoted YAML values are typed.
    """
    if len(data) > limits.DOCUMENT_BYTES:
        raise TooLarge(f"A document may have {limits.DOCUMENT_BYTES:,} bytes at most.")
    try:
        return build(tree_of(text_of(data, error), DOCUMENT, syntax), kind, schemas)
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


def tree_of(text: str, rules: Rules, syntax: Syntax | None = None) -> Node:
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


def _syntax_by_start(content: str, rules: Rules) -> Syntax:
    if _JSON_START.match(content) or (rules.is_foreign and content.startswith("[")):
        return "json"
    return "toml" if _TOML_START.match(content) else "yaml"
