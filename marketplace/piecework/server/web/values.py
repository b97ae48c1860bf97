"""Fields' values, prepared for `values.html` to show readably. All of them are untrusted.

A value becomes a tree of parts. Text stays text, Markdown goes through the safe renderer, and an
image is only ever the source of an `<img>`, in which not even an SVG can run a script.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Raw, Struct, json

from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.http.responses import find_file
from piecework.server.pacing import decoded, json_start
from piecework.server.tasks.state import Fields
from piecework.server.web import markdown
from piecework.server.web.request import WebRequest
from piecework.server.web.titles import title_from
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound
from piecework_schemas.files import File
from piecework_schemas.names import is_id

PDF, _SVG = "application/pdf", "image/svg+xml"
#: The media types that have a preview, each with its files' ending.
_ENDINGS = {PDF: "pdf", _SVG: "svg"} | {
    f"image/{ending}": ending for ending in ("png", "jpeg", "gif", "webp", "avif")
}
#: How such a file begins, in Base64.
_SIGNATURES = {
    "JVBERi0": PDF,
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
}
_DATA_URL = re.compile(r"data:([\w/+]{1,20});base64,")
_NAME = re.compile(r"[a-z][a-z\d_]*")
_LINK = re.compile(r"https?://[!-~]{1,2000}")
#: A heading, bold text, a list, a link, a table and a code fence. Any one may be chance.
_MARKDOWN_SIGNS = re.compile(
    r"^(#{1,6} )|(\*\*\w[^*\n]{0,200}\*\*)|^([-*] |\d\. )|(\]\(http)|(-\s?\|\s?:?-)|^(```)",
    re.MULTILINE,
)
_LEAST_CHARS = 200
#: What each part counts as, besides its text. This bounds the parts of a page.
_PART_CHARS = 30
_MOST_BYTES_PER_CHAR = 4
#: After this many, a file is shown by its id alone.
_FILES_LOOKED_UP = 20
_WORDS, _WORD_CHARS = 50, 40
_COLUMNS, _LEVELS = 8, 5
#: The page's own headings go down to h3.
_TOP_HEADING = 3

Kind = Literal[
    "text", "absent", "link", "code", "markdown", "file", "words", "list", "record", "table"
]


class Attachment(Struct, frozen=True):
    """A stored file, or one that a value holds. Only its name is known if it has no size."""

    name: str
    size: int | None = None
    url: str | None = None
    #: The source of a picture of it.
    preview: str | None = None
    is_gone: bool = False


class Part(Struct):
    kind: Kind
    text: str = ""
    #: A list's items, a record's values, or a table's rows, each of which is a list of cells.
    parts: Sequence["Part"] = ()
    #: A record's keys, or a table's columns.
    names: Sequence[str] = ()
    file: Attachment | None = None


class ShownValue(Struct, frozen=True):
    name: str
    part: Part
    is_cut: bool
    unit: str | None
    #: The JSON or the Markdown behind it, where that is not what is shown.
    source: str | None
    is_source_cut: bool
    #: Where all of it can be downloaded.
    url: str | None


class EmbeddedFile(Struct, frozen=True):
    name: str
    media_type: str
    content: bytes


async def values_of(
    request: WebRequest,
    fields: Fields,
    known: Dictionary | None = None,
    *,
    download: str | None = None,
    public_files: Mapping[str, Attachment] | None = None,
) -> list[ShownValue]:
    """`known` has the sellers' own fields, if the values may be of such.

    `download` serves a value whole, given `?field=`. A public page looks up nobody's files, and
    shows only its `public_files`.
    """
    known = known or request.market.dictionary
    share = limits.SHOWN_CHARS_PER_PAGE // max(1, len(fields))
    most = max(_LEAST_CHARS, min(limits.SHOWN_CHARS_PER_VALUE, share))
    files: dict[str, Attachment] = {}
    shown = []
    for name, stored in fields.items():
        value, entry = await decoded(stored), known.find(name)
        ids = request.market.file_access.named_in({name: value}, known)
        if public_files is not None:
            files |= {id: public_files.get(id, Attachment("A file")) for id in ids}
        await _look_up(request, ids, files)
        url = download and f"{download}?field={quote(name)}"
        reading = _Reading(most, files)
        part = reading.whole(name, value, entry.field.schema if entry else {}, url)
        for each in reading.in_markdown:
            each.text = await markdown.render(request, each.text, top_level=_TOP_HEADING)
        source, unit = _source(value, part, most), entry.field.unit if entry else None
        is_source_cut = len(source or "") > most
        shown.append(
            ShownValue(
                name, part, reading.is_cut, unit, source and source[:most], is_source_cut, url
            )
        )
    return shown


async def attachments(request: WebRequest, ids: Iterable[str]) -> dict[str, Attachment]:
    files: dict[str, Attachment] = {}
    await _look_up(request, ids, files)
    return files


def embedded_file(name: str, value: object) -> EmbeddedFile | None:
    """The image or the PDF that a text holds: in Base64, as a data URL, or as SVG source."""
    if not isinstance(value, str):
        return None
    if value.startswith(("<svg", "<?xml")) and value[-20:].rstrip().endswith("</svg>"):
        return EmbeddedFile(f"{name}.svg", _SVG, value.encode())
    if labelled := _DATA_URL.match(value):
        media_type, value = labelled[1], value[labelled.end() :]
    else:
        media_type = next(
            (kind for start, kind in _SIGNATURES.items() if value.startswith(start)), ""
        )
    if media_type in _ENDINGS:
        with suppress(ValueError):
            content = b64decode(value.replace("\n", ""), validate=True)
            return EmbeddedFile(f"{name}.{_ENDINGS[media_type]}", media_type, content)
    return None


class _Reading:
    """Turns one value into parts, until they hold as many characters as may be shown."""

    def __init__(self, most_chars: int, files: dict[str, Attachment]) -> None:
        self._chars_left = most_chars
        self._files = files
        self.is_cut = False
        #: The parts whose text is still to be rendered.
        self.in_markdown: list[Part] = []

    def whole(self, name: str, value: object, schema: dict[str, Any], url: str | None) -> Part:
        if url and (held := embedded_file(name, value)):
            preview = f"{url}&preview=1" if held.media_type == PDF else url
            return Part("file", file=Attachment(held.name, len(held.content), url, preview))
        is_markdown = schema.get("contentMediaType") == "text/markdown"
        return self._part("markdown" if is_markdown else name, value, 0)

    def _part(self, name: str, value: object, level: int) -> Part:
        if isinstance(value, Raw):
            value = wire.to_plain(value)
        if value is None or value in ("", [], {}):
            return Part("absent", "None" if value is None else "Empty")
        if isinstance(value, str):
            return self._of_text(name, value)
        if not isinstance(value, list | dict):
            return Part("text", {"True": "Yes", "False": "No"}.get(str(value), str(value)))
        if level >= _LEVELS:
            return Part("code", self._taken(_json_of(value, self._chars_left)))
        if isinstance(value, list):
            return self._of_list(name, value, level + 1)
        pairs = [
            (self._heading(key), self._part(key, value[key], level + 1))
            for key in self._fitting(value)
        ]
        return Part("record", names=[key for key, _ in pairs], parts=[part for _, part in pairs])

    def _of_text(self, name: str, text: str) -> Part:
        if text in self._files:
            return Part("file", file=self._files[text])
        if held := embedded_file(name, text):
            return Part("file", file=self._inline(held))
        shown, words = self._taken(text), name.lower().split("_")
        if shown == text and _LINK.fullmatch(text):
            return Part("link", text)
        if {"html", "xml", "json", "csv", "code", "sql", "diff"}.intersection(
            words
        ) and "\n" in shown:
            return Part("code", shown)
        if "markdown" in words or len({m.lastindex for m in _MARKDOWN_SIGNS.finditer(shown)}) > 1:
            self.in_markdown.append(part := Part("markdown", shown))
            return part
        return Part("text", shown)

    def _inline(self, held: EmbeddedFile) -> Attachment:
        """A file that has no address of its own. A small image goes into the page."""
        if held.media_type == PDF or len(held.content) > self._chars_left:
            return Attachment(held.name, len(held.content))
        self._chars_left -= len(held.content)
        preview = f"data:{held.media_type};base64,{b64encode(held.content).decode()}"
        return Attachment(held.name, len(held.content), preview=preview)

    def _of_list(self, name: str, items: list[Any], level: int) -> Part:
        if columns := _columns(items):
            rows = [self._row(row, columns, level) for row in self._fitting(items, len(columns))]
            return Part("table", names=list(map(self._heading, columns)), parts=rows)
        parts = [self._part(name, item, level) for item in self._fitting(items)]
        return Part(
            "words" if len(parts) <= _WORDS and all(map(_is_word, parts)) else "list", parts=parts
        )

    def _row(self, row: dict[str, Any], columns: list[str], level: int) -> Part:
        cells = [
            self._part(key, row[key], level + 1) if key in row else Part("absent")
            for key in columns
        ]
        return Part("list", parts=cells)

    def _fitting(self, items: Iterable[Any], parts_each: int = 1) -> Iterator[Any]:
        for item in items:
            if self._chars_left <= 0:
                self.is_cut = True
                return
            self._chars_left -= _PART_CHARS * parts_each
            yield item

    def _heading(self, key: str) -> str:
        """A key such as a date or a host's name is data, and stays as it is."""
        shown = self._taken(key)
        return title_from(shown) if _NAME.fullmatch(shown) else shown

    def _taken(self, text: str) -> str:
        """Short texts stay whole, so that the last row of a table is not left half written."""
        shown = text[: max(self._chars_left, _LEAST_CHARS)]
        self._chars_left -= len(shown)
        self.is_cut |= len(shown) < len(text)
        return shown


def _columns(items: list[Any]) -> list[str]:
    """The keys of a list of objects, if they are few enough for a table."""
    columns: dict[str, None] = {}
    for item in islice(items, limits.SHOWN_CHARS_PER_VALUE // _PART_CHARS + 1):
        if not isinstance(item, dict) or len(item) > _COLUMNS:
            return []
        columns |= dict.fromkeys(item)
    return list(columns) if len(columns) <= _COLUMNS else []


def _is_word(part: Part) -> bool:
    return part.kind == "text" and len(part.text) <= _WORD_CHARS and part.text.isprintable()


def _source(value: object, part: Part, most_chars: int) -> str | None:
    if isinstance(value, list | dict):
        return _json_of(value, most_chars)
    return str(value) if part.kind == "markdown" else None


def _json_of(value: object, most_chars: int) -> str:
    """Only its beginning if it is long, and then not indented, because that needs all of it."""
    most_bytes = _MOST_BYTES_PER_CHAR * (max(most_chars, _LEAST_CHARS) + 1)
    start = json_start(value, most_bytes)
    return (start if len(start) > most_bytes else json.format(start)).decode(errors="ignore")


async def _look_up(request: WebRequest, ids: Iterable[str], files: dict[str, Attachment]) -> None:
    for id in (id for id in ids if is_id(id) and id not in files):
        is_looked_up = len(files) < _FILES_LOOKED_UP
        files[id] = (
            await _stored(request, id) if is_looked_up else Attachment(id, url=f"/files/{id}")
        )


async def _stored(request: WebRequest, id: str) -> Attachment:
    try:
        return attachment_of(await find_file(request, id), f"/files/{id}")
    except NotFound:
        return Attachment(id, is_gone=True)


def attachment_of(file: File, url: str) -> Attachment:
    media_type = file.media_type.partition(";")[0].strip().lower()
    if media_type == PDF:
        preview = f"{url}?preview=1" if file.size <= limits.PDF_PREVIEW_BYTES else None
    else:
        preview = url if media_type in _ENDINGS else None
    return Attachment(file.name, file.size, url, preview)
