"""Reading a user's file: within a limit, and in the encoding that it was saved in."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from piecework_schemas import limits
from piecework_schemas.document_lines import with_line
from piecework_schemas.documents import read_document, syntax_of, with_plain_line_ends
from piecework_schemas.errors import (
    InvalidInput,
    InvalidManifest,
    InvalidRequest,
    NoPlan,
    PieceworkError,
    TooLarge,
    quoted,
)

T = TypeVar("T")

_OF_CONTENT = (InvalidRequest, InvalidManifest, InvalidInput, NoPlan)
_HEAD_BYTES = 4096
_CHARSET = re.compile(
    rb"""<meta\s[^>]*?charset\s*=\s*["']?\s*([\w.:-]+)|<\?xml\s[^>]*?encoding\s*=\s*["']([\w.:-]+)""",
    re.IGNORECASE,
)
_HTML = re.compile(rb"<(?:!doctype\s+html|html|head|title|body|p|div)\b", re.IGNORECASE)
#: Browsers read these labels as other encodings, and pages rely on it (WHATWG Encoding Standard).
_AS_BROWSERS_READ = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "utf-16": "utf-8",
    "utf-16-le": "utf-8",
    "utf-16-be": "utf-8",
}


def read_bytes(name: str, most_bytes: int) -> bytes:
    """A file's content, or standard input's for "-"."""
    try:
        if name == "-":
            data = sys.stdin.buffer.read(most_bytes + 1) if sys.stdin else b""
        else:
            with Path(name).expanduser().open("rb") as file:
                data = file.read(most_bytes + 1)
    except (OSError, RuntimeError) as fault:
        cause = getattr(fault, "strerror", None) or fault
        raise InvalidRequest(f"{_quoted(name)} cannot be read: {cause}.") from None
    if len(data) > most_bytes:
        raise TooLarge(f"{_quoted(name)} is larger than the limit of {most_bytes:,} bytes.")
    return data


def read_text(name: str, most_bytes: int) -> str:
    text = _decode(read_bytes(name, most_bytes))
    if text is None:
        raise InvalidRequest(f"{_quoted(name)} is not text in a known encoding. Save it as UTF-8.")
    return with_plain_line_ends(text.lstrip("\ufeff"))


def read_document_file(name: str, kind: type[T], error: type[PieceworkError] = InvalidRequest) -> T:
    """A file in YAML, JSON or TOML."""
    with document_file(name, kind, error) as document:
        return document


@contextmanager
def document_file(
    name: str, kind: type[T], error: type[PieceworkError] = InvalidRequest
) -> Iterator[T]:
    """A refusal within, such as the marketplace's, is told its line if it has one in the file."""
    data, syntax = read_bytes(name, limits.DOCUMENT_BYTES), syntax_of(name)
    try:
        document = read_document(data, kind, error, syntax=syntax)
    except error as fault:
        raise error(f"{shown(name)}: {fault.detail}") from None
    try:
        yield document
    except _OF_CONTENT as fault:
        if (detail := with_line(fault.detail, data, syntax)) == fault.detail:
            raise
        raise type(fault)(f"{shown(name)}: {detail}") from None


def shown(name: str) -> str:
    return "Standard input" if name == "-" else name


def _decode(data: bytes) -> str | None:
    encoding = json.detect_encoding(data)  # It knows byte-order marks, and UTF-16 without one.
    declared = _declared_encoding(data[:_HEAD_BYTES]) if encoding == "utf-8" else None
    # A page that was saved again as UTF-8 often keeps its old label, so valid UTF-8 wins.
    # ISO-2022 is the exception: it is all ASCII bytes.
    if not (declared and declared.startswith("iso2022")):
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    with suppress(UnicodeError, LookupError):
        return data.decode(declared, errors="replace") if declared else None
    return None


def _declared_encoding(head: bytes) -> str | None:
    if found := _CHARSET.search(head):
        with suppress(LookupError):
            name = codecs.lookup((found[1] or found[2]).decode()).name
            return _AS_BROWSERS_READ.get(name, name)
    return "cp1252" if _HTML.search(head) else None


def _quoted(name: str) -> str:
    return "Standard input" if name == "-" else quoted(name, 200)
