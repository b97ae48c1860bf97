"""Manifests, workflows, inputs and all other documents, read as people save them."""

import json
import re
from typing import Any, Literal, TypeVar

from piecework_schemas import limits
from piecework_schemas.document_trees import DocumentFault, Node, Rules, line_at, plain
from piecework_schemas.document_types import build
from piecework_schemas.errors import InvalidInput, InvalidRequest, PieceworkError, TooLarge
from piecework_schemas.json_documents import read_json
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
_UP_TO_THE_VALUE = re.compile(r'^[ \xa0-]*+(?:[\w"$.-]++[ \xa0]*+[:=][ \xa0]*+)?', re.MULTILINE)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def read_document(
    data: bytes, kind: type[T], error: type[PieceworkError], *, syntax: Syntax | None = None
) -> T:
    """Read a stranger's file as `kind`, or raise `error` or TooLarge.

    Without `syntax`, the way that the content starts decides.
    """
    if len(data) > limits.DOCUMENT_BYTES:
        raise TooLarge(f"A document may have {limits.DOCUMENT_BYTES:,} bytes at most.")
    try:
        return build(tree_of(text_of(data, error), DOCUMENT, syntax), kind)
    except DocumentFault as fault:
        raise error(str(fault)) from None


def read_value(text: str, syntax: Syntax) -> Any:
    """The value of one field of a task's input, which may be far larger than a document."""
    try:
        return plain(tree_of(text, _INPUT, syntax))
    except DocumentFault as fault:
        raise InvalidInput(str(fault)) from None


def syntax_of(hint: str | None) -> Syntax | None:
    """The syntax that a file name or a Content-Type tells, if it does."""
    ending = _HINT.search((hint or "")[-limits.URL_CHARS :].strip().lower())
    return _SYNTAXES.get(ending[1]) if ending else None


def text_of(data: bytes, error: type[PieceworkError] = InvalidRequest) -> str:
    """A file's text, whatever its encoding of Unicode and its line ends."""
    encoding = json.detect_encoding(data)  # It knows byte-order marks, and UTF-16 without one.
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as fault:
        line = fault.object[: fault.start].count(b"\n") + 1
        raise error(f"line {line}: this is not Unicode text. Save the file as UTF-8.") from None
    return with_plain_line_ends(text.lstrip("\ufeff"))


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def tree_of(text: str, rules: Rules, syntax: Syntax | None = None) -> Node:
    """Raises DocumentFault."""
    if not rules.is_foreign and (found := _UNPRINTABLE.search(text)):
        cause = f"the control character U+{ord(found[0]):04X} is not allowed. Remove it."
        raise DocumentFault(line_at(text, found.start()), (), cause)
    if not (content := _PREAMBLE.sub("", _unfenced(text), count=1)):
        raise DocumentFault(1, (), "the document is empty.")
    syntax = syntax or _syntax_by_start(content.replace("\xa0", " "), rules)
    return _READERS[syntax](_unfenced(text) if syntax == "json" else as_typed(text), rules)


def as_typed(text: str) -> str:
    """Undo what copying from a web page or a chat adds: a code fence, and no-break spaces."""
    if "\xa0" not in (text := _unfenced(text)):
        return text
    return _UP_TO_THE_VALUE.sub(lambda start: start[0].replace("\xa0", " "), text)


def _unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text)
    return fenced["above"] + fenced["inside"] if fenced else text


def _syntax_by_start(content: str, rules: Rules) -> Syntax:
    if _JSON_START.match(content) or (rules.is_foreign and content.startswith("[")):
        return "json"
    return "toml" if _TOML_START.match(content) else "yaml"
