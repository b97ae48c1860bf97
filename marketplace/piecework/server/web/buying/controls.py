"""Form controls for dictionary fields, and conversion between their text and their values."""

import json
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.files.uploads import Upload
from piecework.server.tasks.state import Fields
from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework.server.web.values import Attachment, attachments
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput, TooLarge
from piecework_schemas.fields import Field
from piecework_schemas.files import FILE_FORMAT

_LINE_CHARS = 1_000

Kind = Literal["line", "text", "number", "choice", "lines", "json", "file", "files"]


class Control(Struct, frozen=True):
    field: Field
    kind: Kind
    is_required: bool

    @property
    def name(self) -> str:
        """The control's name, which is also its path in errors."""
        return f"input.{self.field.name}"

    @property
    def takes_files(self) -> bool:
        return self.kind in ("file", "files")

    @property
    def choices(self) -> list[tuple[str, str]]:
        """Pairs of a choice's JSON and its title."""
        values = self.field.schema.get("enum") or [True, False]
        return [(as_json(value), _title(value)) for value in values]

    def write(self, value: Any) -> list[str]:
        if self.kind == "files":
            return list(value)
        if self.kind == "lines" and value and all(map(_is_plain_line, value)):
            return ["\n".join(value)]
        return [value if self.kind in ("line", "text", "file") else as_json(value)]

    def read(self, form: Form) -> Any:
        """The control's value, or None if it was left empty."""
        if not (text := form[self.name]):
            return None
        match self.kind:
            case "files":
                return form.all(self.name)
            case "text":
                return form.verbatim(self.name)
            case "line" | "file":
                return text
            case "lines":
                return _lines_in(text)
        return from_json(self.name, text, self.kind == "number")


def controls_for(
    dictionary: Dictionary, names: Iterable[str], required: Iterable[str] = ()
) -> list[Control]:
    """Names that the dictionary lacks are left out."""
    needed = set(required)
    fields = {entry.name: entry.field for entry in map(dictionary.find, names) if entry}
    return [Control(field, _kind(field.schema), name in needed) for name, field in fields.items()]


def fill(form: Form, controls: Iterable[Control], values: Fields) -> Form:
    for control in controls:
        if (value := values.get(control.field.name)) is not None:
            for text in control.write(value):
                form.add(control.name, text)
    return form


def posted_controls(request: WebRequest, fields: Dictionary) -> list[Control]:
    names = request.posted["have"].split()
    if len(names) > limits.INPUT_FIELDS:
        raise TooLarge(f"A task may be given {limits.INPUT_FIELDS} fields at most.")
    return controls_for(fields, names)


async def posted_input(request: WebRequest, fields: Dictionary) -> Fields:
    await store_uploads(request, fields)
    values = {
        each.field.name: each.read(request.posted) for each in posted_controls(request, fields)
    }
    return {name: value for name, value in values.items() if value is not None}


async def store_uploads(request: WebRequest, fields: Dictionary) -> None:
    """Store the uploads and add their ids to the form, as a page cannot refill a file input."""
    form, names = (
        request.posted,
        {each.name for each in posted_controls(request, fields) if each.takes_files},
    )
    sent = [(name, file) for name, file in form.all_uploads if name in names]
    if len(sent) > limits.FILES_PER_FORM:
        raise TooLarge(f"A form may send {limits.FILES_PER_FORM} files at most.")
    for name, file in sent:
        pieces, size = _whole(file.content), len(file.content)
        upload = Upload(name=file.name, media_type=file.media_type, size=size, pieces=pieces)
        form.add(
            name, (await request.market.file_access.file_store.store(request.caller, upload)).id
        )


async def files_chosen(
    request: WebRequest, controls: list[Control], form: Form
) -> dict[str, Attachment]:
    chosen = (id for each in controls if each.takes_files for id in form.all(each.name))
    return await attachments(request, chosen)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def from_json(name: str, text: str, is_number: bool = False) -> Any:
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as fault:
        cause = "write a number, like 12 or 0.5" if is_number else f"this is not JSON ({fault})"
        raise InvalidInput(f"{name}: {cause}.") from None
    if wire.is_too_deep(value):
        raise InvalidInput(f"{name}: lists and objects may nest {limits.NESTING_DEPTH} deep.")
    return value


def _kind(schema: dict[str, Any]) -> Kind:
    kind, items = schema.get("type"), schema.get("items")
    if "enum" in schema or kind == "boolean":
        return "choice"
    if kind in ("integer", "number"):
        return "number"
    if kind == "string":
        return _kind_of_string(schema)
    is_uniform = kind == "array" and "prefixItems" not in schema
    if is_uniform and isinstance(items, dict) and items.get("type") == "string":
        return "files" if items.get("format") == FILE_FORMAT else "lines"
    return "json"


def _kind_of_string(schema: dict[str, Any]) -> Kind:
    if schema.get("format") == FILE_FORMAT:
        return "file"
    is_short = schema.get("maxLength", _LINE_CHARS + 1) <= _LINE_CHARS
    return "line" if is_short or "format" in schema or "pattern" in schema else "text"


def _title(value: object) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_plain_line(item: str) -> bool:
    return item.splitlines() == [item.strip()] and not item.startswith("[")


def _lines_in(text: str) -> list[str]:
    """A JSON list is the way to write items that have several lines, or no item at all."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text, type=list[str])
    return [line.strip() for line in text.splitlines() if line.strip()]


async def _whole(content: bytes) -> AsyncIterator[bytes]:
    yield content
