"""HTML forms: parsing URL-encoded and multipart bodies, and reading fields and uploads."""

from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import parse_qsl

from msgspec import Struct
from multipart import (  # type: ignore[import-untyped]
    MultipartError,
    MultipartSegment,
    PushMultipartParser,
    parse_options_header,
)

from piecework_schemas import limits, wire
from piecework_schemas.documents import reader
from piecework_schemas.errors import InvalidRequest, TooLarge, quoted
from piecework_schemas.text import NotText, decode

T = TypeVar("T")

#: Room for a field's name and the longest name that a file can have.
_PART_HEADER_BYTES = 1_200


class Upload(Struct, frozen=True):
    name: str
    media_type: str
    content: bytes


class Form:
    """A field that was not sent reads as empty."""

    def __init__(
        self, fields: Iterable[tuple[str, str]] = (), uploads: Iterable[tuple[str, Upload]] = ()
    ) -> None:
        #: A control may send several. `uploads` has the last of each.
        self.all_uploads = list(uploads)
        self.uploads = dict(self.all_uploads)
        self._values: dict[str, list[str]] = {}
        for name, value in fields:
            if "\0" in name + value:
                raise InvalidRequest("The form holds a NUL character.")
            self.add(name, value)

    def add(self, name: str, value: str) -> None:
        self._values.setdefault(name, []).append(value.replace("\r\n", "\n"))

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> str:
        """The field's last value, stripped of surrounding spaces."""
        return self.verbatim(name).strip()

    def verbatim(self, name: str) -> str:
        return self._values.get(name, [""])[-1]

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def items(self) -> list[tuple[str, str]]:
        return [(name, value) for name, values in self._values.items() for value in values]

    def whole_number(self, name: str) -> int | None:
        text = self[name]
        if text and not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidRequest(
                f"{name}: {quoted(text)} is not a whole number. Write digits alone."
            )
        return int(text) if text else None

    def read(self, kind: type[T], *names: str, **more: object) -> T:
        """Convert fields to an API struct, with the API's validation. Empty ones are left out."""
        given = {name: self[name] for name in names if self[name]}
        return wire.convert(given | {k: v for k, v in more.items() if v is not None}, kind)


def parse_form(content_type: str, body: bytes) -> Form:
    try:
        if content_type.startswith("multipart/form-data"):
            return _multipart(content_type, body)
        most = limits.FORM_FIELDS
        return Form(
            parse_qsl(decode(body), keep_blank_values=True, errors="strict", max_num_fields=most)
        )
    except (NotText, UnicodeDecodeError):
        raise InvalidRequest("A field of this form is not text in UTF-8.") from None
    except ValueError:
        raise _too_many_fields() from None


def _multipart(content_type: str, body: bytes) -> Form:
    fields, uploads = [], []
    for part, content in _parts(content_type, body):
        if part.filename is None:
            fields.append((part.name or "", decode(content)))
        elif part.filename:
            upload = Upload(part.filename, part.content_type or "text/plain", content)
            uploads.append((part.name or "", upload))
    return Form(fields, uploads)


def _parts(content_type: str, body: bytes) -> list[tuple[MultipartSegment, bytes]]:
    """Avoids the `email` package, which a few crafted kilobytes can keep busy for minutes."""
    boundary = parse_options_header(content_type)[1].get("boundary", "")
    parts: list[tuple[MultipartSegment, list[bytes]]] = []
    try:
        with PushMultipartParser(boundary, len(body), _PART_HEADER_BYTES) as parser:
            for event in parser.parse(body):
                if isinstance(event, MultipartSegment):
                    parts.append((event, []))
                elif event:
                    parts[-1][1].append(event)
                if len(parts) > limits.FORM_FIELDS:
                    raise _too_many_fields()
    except MultipartError as fault:
        raise InvalidRequest(f"This form cannot be read: {fault}. Send it again.") from None
    return [(part, b"".join(pieces)) for part, pieces in parts]


def _too_many_fields() -> TooLarge:
    return TooLarge(f"A form may have {limits.FORM_FIELDS:,} fields.")


def upload_text(upload: Upload) -> str:
    try:
        return reader.text_of(upload.content)
    except InvalidRequest as fault:
        raise InvalidRequest(f"file: {fault.detail}") from None
