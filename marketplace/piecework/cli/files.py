"""Reading a user's files, within a size limit and in the encoding that they were saved in."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from piecework_schemas import limits
from piecework_schemas.documents.reader import read_document, syntax_of, text_of, with_line
from piecework_schemas.documents.struct_coercion import FieldSchemas, OwnSchemas
from piecework_schemas.errors import (
    InvalidInput,
    InvalidManifest,
    InvalidRequest,
    NoPlan,
    NotFound,
    PieceworkError,
    TooLarge,
    quoted,
)
from piecework_schemas.text import label_of

T = TypeVar("T")

_CONTENT_ERRORS = (InvalidRequest, InvalidManifest, InvalidInput, NoPlan)


def read_bytes(name: str, max_bytes: int) -> bytes:
    """A file's content, or standard input's for "-"."""
    try:
        if name == "-":
            data = sys.stdin.buffer.read(max_bytes + 1) if sys.stdin else b""
        else:
            with Path(name).expanduser().open("rb") as file:
                data = file.read(max_bytes + 1)
    except (OSError, RuntimeError) as fault:
        cause = getattr(fault, "strerror", None) or fault
        raise InvalidRequest(f"{_quoted(name)} cannot be read: {cause}.") from None
    if len(data) > max_bytes:
        raise TooLarge(f"{_quoted(name)} is larger than the limit of {max_bytes:,} bytes.")
    return data


def read_text(name: str, max_bytes: int) -> str:
    data = read_bytes(name, max_bytes)
    try:
        return text_of(data, label=label_of(data))
    except InvalidRequest as fault:
        raise InvalidRequest(f"{display_name(name)}: {fault.detail}") from None


def starter_schema(field: str) -> object:
    """The schema of a field that every marketplace starts with, for commands that use no server."""
    from piecework.rules.starter import starter_fields

    return next(
        (each.schema for each in starter_fields() if field in (each.name, *each.aliases)), None
    )


def marketplace_schema(field: str) -> object:
    from piecework.cli.api import connect

    try:
        return connect().field(field).schema
    except NotFound:
        return None


def marketplace_own_schemas(capability: str) -> dict[str, object]:
    from piecework.cli.api import connect
    from piecework.cli.buying.inputs import own_fields

    return {name: each.schema for name, each in own_fields([(capability, None)], connect()).items()}


def read_document_file(
    name: str,
    kind: type[T],
    error: type[PieceworkError] = InvalidRequest,
    schemas: FieldSchemas | None = None,
) -> T:
    """A file in YAML, JSON or TOML."""
    with document_file(name, kind, error, schemas) as document:
        return document


@contextmanager
def document_file(
    name: str,
    kind: type[T],
    error: type[PieceworkError] = InvalidRequest,
    schemas: FieldSchemas | None = None,
    own: OwnSchemas | None = None,
) -> Iterator[T]:
    """Read a document. An error raised in the block, such as by the API, gets its line number."""
    data, syntax = read_bytes(name, limits.DOCUMENT_BYTES), syntax_of(name)
    try:
        document = read_document(data, kind, error, syntax=syntax, schemas=schemas, own=own)
    except error as fault:
        raise error(f"{display_name(name)}: {fault.detail}") from None
    try:
        yield document
    except _CONTENT_ERRORS as fault:
        if (detail := with_line(fault.detail, data, syntax)) == fault.detail:
            raise
        raise type(fault)(f"{display_name(name)}: {detail}") from None


def display_name(name: str) -> str:
    return "Standard input" if name == "-" else name


def _quoted(name: str) -> str:
    return "Standard input" if name == "-" else quoted(name, 200)
