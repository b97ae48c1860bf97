"""A task's input and output, prepared for display. All of it is untrusted text."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Literal

from msgspec import Raw, Struct

from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.http.responses import find_file
from piecework.server.pacing import decoded, json_start
from piecework.server.tasks.state import Fields
from piecework.server.web.buying.controls import Control, as_json
from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework_schemas import limits
from piecework_schemas.errors import NotFound
from piecework_schemas.files import File
from piecework_schemas.names import is_id

_LEAST_CHARS = 200
_MOST_BYTES_PER_CHAR = 4
#: After this many, a file is shown by its id alone.
_FILES_LOOKED_UP = 20
_WORDS, _WORD_CHARS = 50, 40
_PROSE_CHARS = 6_000
#: Image types that cannot hold scripts, which rules out SVG.
_RASTER = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", "image/avif"})

Presentation = Literal["prose", "source", "words", "files"]


class Attachment(Struct, frozen=True):
    id: str
    file: File | None = None
    is_gone: bool = False

    @property
    def is_picture(self) -> bool:
        return bool(self.file and self.file.media_type.partition(";")[0].lower() in _RASTER)


class ShownValue(Struct, frozen=True):
    name: str
    shape: Presentation
    text: str
    is_cut: bool
    unit: str | None
    files: list[Attachment]


async def values_of(
    request: WebRequest, fields: Fields, known: Dictionary | None = None
) -> list[ShownValue]:
    """`known` has the sellers' own fields, if the values may be of such."""
    known = known or request.market.dictionary
    most = max(
        _LEAST_CHARS,
        min(limits.SHOWN_CHARS_PER_VALUE, limits.SHOWN_CHARS_PER_PAGE // max(1, len(fields))),
    )
    named: dict[str, tuple[str, ...]] = {}
    shaped: dict[str, tuple[Presentation, str]] = {}
    for name, stored in fields.items():
        value = await decoded(stored)
        named[name] = request.market.file_access.named_in({name: value}, known)
        shape, text = _shaped(name, value, named[name])
        shaped[name] = shape, text[: most + 1]
    files = await _attached(request, (id for ids in named.values() for id in ids))
    values = []
    for name, (shape, text) in shaped.items():
        unit = entry.field.unit if (entry := known.find(name)) else None
        own = [files[id] for id in named[name] if id in files]
        values.append(ShownValue(name, shape, text[:most], len(text) > most, unit, own))
    return values


async def files_chosen(
    request: WebRequest, controls: list[Control], form: Form
) -> dict[str, Attachment]:
    chosen = (id for each in controls if each.takes_files for id in form.all(each.name))
    return await _attached(request, chosen)


def _shaped(name: str, value: object, file_ids: tuple[str, ...]) -> tuple[Presentation, str]:
    if file_ids and value in (file_ids[0], list(file_ids)):
        return "files", ""
    if isinstance(value, str):
        is_source = name.endswith(("html", "markdown")) or len(value) > _PROSE_CHARS
        return "source" if is_source else "prose", value
    if isinstance(value, list) and 0 < len(value) <= _WORDS and all(map(_is_word, value)):
        return "words", "\n".join(value)
    if isinstance(value, list) and any(isinstance(item, Raw) for item in value):
        return "source", _start_of(value)
    if not isinstance(value, list | dict):
        return "prose", as_json(value)
    # Indenting is slow, and a value this long is truncated anyway.
    is_long = len(compact := _start_of(value)) > limits.SHOWN_CHARS_PER_VALUE
    return "source", compact if is_long else as_json(value)


def _start_of(value: object) -> str:
    """The value's JSON, truncated to a little more than a page shows."""
    most_bytes = _MOST_BYTES_PER_CHAR * (limits.SHOWN_CHARS_PER_VALUE + 1)
    return json_start(value, most_bytes).decode(errors="ignore")


def _is_word(item: object) -> bool:
    return isinstance(item, str) and 0 < len(item) <= _WORD_CHARS and item.isprintable()


async def _attached(request: WebRequest, ids: Iterable[str]) -> dict[str, Attachment]:
    attached = {id: Attachment(id) for id in ids if is_id(id)}
    for id in list(islice(attached, _FILES_LOOKED_UP)):
        attached[id] = Attachment(id, is_gone=True)
        with suppress(NotFound):
            attached[id] = Attachment(id, await find_file(request, id))
    return attached
