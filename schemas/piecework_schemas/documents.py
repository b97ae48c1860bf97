"""Manifests, workflows and dictionary files, read as people save them."""

import json
import re
from typing import Literal, TypeVar

from piecework_schemas import limits
from piecework_schemas.document_trees import DocumentFault, Node
from piecework_schemas.document_types import build
from piecework_schemas.errors import PieceworkError, TooLarge
from piecework_schemas.json_documents import read_json
from piecework_schemas.toml_documents import read_toml
from piecework_schemas.yaml_documents import read_yaml

T = TypeVar("T")
Syntax = Literal["yaml", "json", "toml"]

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
        return build(_tree(_as_typed(_text(data)), syntax), kind)
    except DocumentFault as fault:
        raise error(str(fault)) from None


def syntax_of(hint: str | None) -> Syntax | None:
    """The syntax that a file name or a Content-Type tells, if it does."""
    ending = _HINT.search((hint or "")[-limits.URL_CHARS :].strip().lower())
    return _SYNTAXES.get(ending[1]) if ending else None


def _text(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as fault:
        line = fault.object[: fault.start].count(b"\n") + 1
        raise DocumentFault(line, (), "this is not Unicode text. Save the file as UTF-8.") from None
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if found := _UNPRINTABLE.search(text):
        cause = f"the control character U+{ord(found[0]):04X} is not allowed. Remove it."
        raise DocumentFault(text.count("\n", 0, found.start()) + 1, (), cause)
    return text


def _as_typed(text: str) -> str:
    """Undo what copying from a web page or a chat adds: a code fence, and no-break spaces."""
    if fenced := _FENCED.fullmatch(text):
        text = fenced["above"] + fenced["inside"]
    if "\xa0" not in text:
        return text
    return _UP_TO_THE_VALUE.sub(lambda start: start[0].replace("\xa0", " "), text)


def _tree(text: str, syntax: Syntax | None) -> Node:
    content = _PREAMBLE.sub("", text, count=1)
    if not content:
        raise DocumentFault(1, (), "the document is empty.")
    return _READERS[syntax or _syntax_by_start(content)](text)


def _syntax_by_start(content: str) -> Syntax:
    if _JSON_START.match(content):
        return "json"
    return "toml" if _TOML_START.match(content) else "yaml"
