"""What a browser posted."""

from collections.abc import Iterable
from email.parser import BytesParser
from email.policy import HTTP
from typing import TypeVar
from urllib.parse import parse_qsl

from msgspec import Struct

from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, TooLarge, quoted

T = TypeVar("T")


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
        """Without the spaces around it."""
        return self.verbatim(name).strip()

    def verbatim(self, name: str) -> str:
        return self._values.get(name, [""])[-1]

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def whole_number(self, name: str) -> int | None:
        text = self[name]
        if text and not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidRequest(
                f"{name}: {quoted(text)} is not a whole number. Write digits alone."
            )
        return int(text) if text else None

    def read(self, kind: type[T], *names: str, **more: object) -> T:
        """The API's own struct, checked as the API checks it. Empty fields are left out."""
        given = {name: self[name] for name in names if self[name]}
        return wire.convert(given | {k: v for k, v in more.items() if v is not None}, kind)


def parse_form(content_type: str, body: bytes) -> Form:
    if content_type.startswith("multipart/form-data"):
        return _multipart(content_type, body)
    try:
        text = body.decode(errors="replace")
        return Form(parse_qsl(text, keep_blank_values=True, max_num_fields=limits.FORM_FIELDS))
    except ValueError:
        raise _too_many_fields() from None


def _multipart(content_type: str, body: bytes) -> Form:
    if body.count(b"\r\nContent-Disposition:") > limits.FORM_FIELDS:
        raise _too_many_fields()
    heading = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1")
    fields, uploads = [], []
    for part in BytesParser(policy=HTTP).parsebytes(heading + body).iter_parts():
        name = str(part.get_param("name", "", header="content-disposition"))
        content = part.get_payload(decode=True)
        if not isinstance(content, bytes):
            continue
        if (file_name := part.get_filename()) is None:
            fields.append((name, content.decode(errors="replace")))
        elif file_name:
            uploads.append((name, Upload(file_name, part.get_content_type(), content)))
    return Form(fields, uploads)


def _too_many_fields() -> TooLarge:
    return TooLarge(f"A form may have {limits.FORM_FIELDS:,} fields.")
