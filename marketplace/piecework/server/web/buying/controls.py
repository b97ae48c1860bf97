"""Form controls for dictionary fields, and conversion between their text and their values."""

import json
import re
from collections.abc import AsyncIterator, Iterable
from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Struct

from piecework.rules.page_addresses import ADDRESS_FIELDS
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.files.uploads import Upload
from piecework.server.tasks.state import Fields
from piecework.server.web.forms import Form, upload_text
from piecework.server.web.request import WebRequest
from piecework.server.web.values import Attachment, attachments
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput, TooLarge
from piecework_schemas.fields import Field
from piecework_schemas.files import FILE_FORMAT

_LINE_CHARS = 1_000
#: A list's items that may be no longer than this are words or phrases, which have one line.
_PHRASE_CHARS = 100_000
#: A longer list is written as JSON, in one box.
_BOXES = 50
#: What is meant as a list, even if it is not JSON. "[1] Smith, 2020" is not.
_LIST = re.compile(r"""\[\s*+(?:["'\u201c\u2018{].*|[^\]]*+\]?,?)""", re.DOTALL)

Kind = Literal["line", "text", "number", "choice", "items", "json", "file", "files"]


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
    def has_short_items(self) -> bool:
        return (
            self.kind == "items"
            and _kind_of_string(self.field.schema["items"], _PHRASE_CHARS) == "line"
        )

    @property
    def address_name(self) -> str | None:
        """For a control of HTML, the name of the control for the page's address."""
        field = ADDRESS_FIELDS.get(self.field.name) if self.field.status != "own" else None
        return field and f"input.{field}"

    @property
    def takes_text_files(self) -> bool:
        return bool(self.address_name) or (self.kind == "items" and not self.has_short_items)

    @property
    def choices(self) -> list[tuple[str, str]]:
        """Pairs of a choice's JSON and its title."""
        values = self.field.schema.get("enum") or [True, False]
        return [(as_json(value), _title(value)) for value in values]

    def write(self, value: Any) -> list[str]:
        if self.kind == "files":
            return list(value)
        if self.kind == "items" and 0 < len(value) <= _BOXES and all(map(self._fits_a_box, value)):
            return list(value)
        return [value if self.kind in ("line", "text", "file") else as_json(value)]

    def read(self, form: Form) -> Any:
        """The control's value, or None if it was left empty."""
        if self.kind == "items":
            boxes = [text for text in form.all(self.name) if text.strip()]
            return [item for text in boxes for item in self._items_in(text)] if boxes else None
        if not (text := form[self.name]):
            return None
        match self.kind:
            case "files":
                return form.all(self.name)
            case "text":
                return form.verbatim(self.name)
            case "line" | "file":
                return text
        return from_json(self.name, text, self.kind == "number")

    def _items_in(self, text: str) -> list[str]:
        """A box holds one item, unless it holds a JSON list or lines of short items."""
        if _LIST.fullmatch(text.strip()):
            try:
                return msgspec.json.decode(text, type=list[str])
            except (msgspec.DecodeError, RecursionError) as fault:
                raise InvalidInput(
                    f"{self.name}: this looks like a JSON list of texts, but it is not one "
                    f"({fault}). Correct it, or put each item in a box of its own."
                ) from None
        if self.has_short_items:
            return [line.strip() for line in text.splitlines() if line.strip()]
        return [text]

    def _fits_a_box(self, item: str) -> bool:
        is_plain = bool(item.strip()) and not _LIST.fullmatch(item.strip())
        return is_plain and self._items_in(item) == [item]


def controls_for(
    dictionary: Dictionary, names: Iterable[str], required: Iterable[str] = ()
) -> list[Control]:
    """Names that the dictionary lacks are left out. A page's address comes first."""
    needed = set(required)
    fields = {entry.name: entry.field for entry in map(dictionary.find, names) if entry}
    found = [Control(field, _kind(field.schema), name in needed) for name, field in fields.items()]
    addresses = {each.address_name for each in found}
    return sorted(found, key=lambda each: each.name not in addresses)


def fill(form: Form, controls: Iterable[Control], values: Fields) -> Form:
    for control in controls:
        if (value := values.get(control.field.name)) is not None:
            for text in control.write(value):
                form.add(control.name, text)
            form.add(f"prefilled.{control.name}", " ".join(_digests(form, control.name)))
    return form


def is_prefilled(form: Form, name: str) -> bool:
    """Whether the control holds only the sample, or the earlier input, that it came with."""
    return set(_digests(form, name)) <= set(form[f"prefilled.{name}"].split())


def is_unchanged(form: Form, name: str) -> bool:
    """Likewise, and none of its items has been removed."""
    return _digests(form, name) == form[f"prefilled.{name}"].split()


def _digests(form: Form, name: str) -> list[str]:
    """One for each box that has text. They ignore line ends, which browsers rewrite."""
    texts = (text.replace("\r", "").replace("\n", "") for text in form.all(name) if text.strip())
    return [sha256(text.encode()).hexdigest()[:16] for text in texts]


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
    """Put each upload's id or text in the form, as a page cannot refill a file input."""
    form, posted = request.posted, {each.name: each for each in posted_controls(request, fields)}
    sent = [(posted[name], file) for name, file in form.all_uploads if name in posted]
    if len(sent) > limits.FILES_PER_FORM:
        raise TooLarge(f"A form may send {limits.FILES_PER_FORM} files at most.")
    for control, file in sent:
        if control.takes_files:
            pieces, size = _whole(file.content), len(file.content)
            upload = Upload(name=file.name, media_type=file.media_type, size=size, pieces=pieces)
            stored = await request.market.file_access.file_store.store(request.caller, upload)
            form.add(control.name, stored.id)
        elif control.takes_text_files:
            text = upload_text(file, control.name)
            if control.kind != "items" or is_prefilled(form, control.name):
                form.remove(control.name)
            form.add(control.name, text)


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
        return "files" if items.get("format") == FILE_FORMAT else "items"
    return "json"


def _kind_of_string(schema: dict[str, Any], line_chars: int = _LINE_CHARS) -> Kind:
    if schema.get("format") == FILE_FORMAT:
        return "file"
    is_short = schema.get("maxLength", line_chars + 1) <= line_chars
    return "line" if is_short or "format" in schema or "pattern" in schema else "text"


def _title(value: object) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


async def _whole(content: bytes) -> AsyncIterator[bytes]:
    yield content
