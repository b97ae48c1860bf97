"""Message parts of A2A and MCP (text, data and files), and how a mapping's paths select them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.connectors.calls import TEXT as TEXT
from piecework_adapters.connectors.calls import WHOLE, Attachment, Files
from piecework_adapters.llm.reasoning import without_reasoning
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, TooLarge
from piecework_schemas.files import FILE_FORMAT
from piecework_schemas.mappings import json_in

#: Mapping paths that select the parts themselves. Any other path leads into the data.
DATA = "$data"
FILE = "$file"
FILES = "$files"
#: What no other output carries.
OTHER_TEXT = "$other_text"
OTHER_DATA = "$other_data"
_PATHS = frozenset({TEXT, DATA, FILE, FILES, OTHER_TEXT, OTHER_DATA, WHOLE})
_NO_PLACE_FOR_FILES = (
    "The agent answered with a file, and the capability has no output for one. "
    "Its seller must import it again."
)
_URL_SAFE = str.maketrans("-_", "+/", " \r\n=")

#: An answer may hold its files in Base64, beside its text and data.
ANSWER_BYTES = limits.RESULT_BYTES + limits.ATTACHMENT_BYTES * 4 // 3


@dataclass
class Parts:
    texts: list[str] = field(default_factory=list)
    data: list[Any] = field(default_factory=list)
    files: list[Attachment] = field(default_factory=list)
    #: Words that accompany the answer, such as a task's closing message.
    remarks: list[str] = field(default_factory=list)
    #: The index in `files` of each file, by the id that the data uses for it.
    places: dict[str, int] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The text parts. Without any, the data as JSON, and without data, the files' names."""
        if self._has_text:
            return "\n".join(self.texts)
        if self.data:
            return _as_json(_as_one(self.data))
        return "\n".join(file.name for file in self.files)

    @property
    def _has_text(self) -> bool:
        return any(text.strip() for text in self.texts)

    async def result(self, wanted: frozenset[str], files: Files) -> dict[str, Any]:
        """Builds a result's `data`.

        A path such as `$text` is a copy, so it is added only if wanted.
        """
        ids = await self._stored(wanted, files)
        data = self.data or [each for each in map(_parsed, self.texts) if each is not None][:1]
        if local := {theirs: ids[place] for theirs, place in self.places.items() if ids}:
            data = with_strings(data, lambda text: local.get(text, text))
        fields = _merged(data) if wanted - _PATHS else {}
        own = {TEXT: self.text, DATA: _as_one(data), FILE: next(iter(ids), None)}
        own |= {FILES: ids or None, OTHER_TEXT: None, OTHER_DATA: None}
        if not wanted.isdisjoint((WHOLE, OTHER_TEXT, OTHER_DATA)):
            own |= self._rest(data, fields, wanted)
        return fields | {path: own[path] for path in wanted & own.keys()}

    def _rest(
        self, data: list[Any], fields: dict[str, Any], wanted: frozenset[str]
    ) -> dict[str, Any]:
        """Finds an output for whatever the others leave out: its own, or else one of text."""
        is_in_text = TEXT in wanted and not (self.data and self._has_text)
        unread = [] if is_in_text or DATA in wanted else _unread(data, fields, wanted)
        if TEXT in wanted:
            said = {reading for text in self.texts for reading in _readings(text)}
            unread = [each for each in unread if _canonical(each) not in said]
        texts = [*([] if TEXT in wanted else _without_copies(self.texts, data)), *self.remarks]
        rest = {OTHER_DATA: _as_one(unread)} if OTHER_DATA in wanted else {}
        written = [] if rest else list(map(_as_json, unread))
        if OTHER_TEXT in wanted:
            return rest | {OTHER_TEXT: "\n".join([*texts, *written]).strip() or None}
        return rest | ({TEXT: "\n".join([self.text, *written])} if WHOLE in wanted else {})

    async def _stored(self, wanted: frozenset[str], files: Files) -> list[str]:
        if self.files and WHOLE in wanted and not files.may_store:
            raise Forbidden(_NO_PLACE_FOR_FILES)
        if not files.may_store:
            return []
        if len(self.files) > limits.FILES_PER_STEP:
            raise TooLarge(f"The agent gave more than {limits.FILES_PER_STEP} files.")
        return [await files.store(file) for file in self.files]


def _merged(data: list[Any]) -> dict[str, Any]:
    return {key: value for each in data if isinstance(each, dict) for key, value in each.items()}


def _as_one(data: list[Any]) -> Any:
    """Several objects become one, unless that would lose a value."""
    if len(data) < 2:
        return next(iter(data), None)
    merged = _merged(data)
    fits = all(isinstance(each, dict) and each.items() <= merged.items() for each in data)
    return merged if fits else data


def _unread(data: list[Any], fields: dict[str, Any], wanted: frozenset[str]) -> list[Any]:
    """The data, less the keys that outputs carry."""

    def left_of(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        return {key: held for key, held in part.items() if key not in wanted or fields[key] != held}

    return [left for left in map(left_of, data) if left != {}]


def _without_copies(texts: list[str], data: list[Any]) -> list[str]:
    """MCP asks for the data to be repeated as text. Servers also repeat a list item by item."""
    values = [*data, *map(_unwrapped, data)]
    items = [item for each in values if isinstance(each, list) for item in each]
    known = set(map(_canonical, (*values, *(items if len(items) == len(texts) else ()))))
    return [text for text in texts if known.isdisjoint(_readings(text))]


def _unwrapped(value: Any) -> Any:
    """Where data must be an object, servers put any other value under a single key."""
    return next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value


def _readings(text: str) -> list[bytes]:
    """The values that a text may be a copy of: itself, and the JSON that it holds."""
    return [_canonical(each) for each in (text, _parsed(text)) if each is not None]


def _canonical(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def plain_base64(written: str) -> str:
    """Servers also write the URL-safe alphabet, leave out the padding, or give a data URL."""
    bare = written.rpartition(",")[2].translate(_URL_SAFE)
    return bare + "=" * (-len(bare) % 4)


def with_strings(value: Any, change: Callable[[str], Any]) -> Any:
    match value:
        case str():
            return change(value)
        case dict():
            return {key: with_strings(each, change) for key, each in value.items()}
        case list():
            return [with_strings(each, change) for each in value]
    return value


def strings_in(value: Any) -> list[str]:
    """The distinct strings in a JSON value, in order."""
    found: dict[str, None] = {}
    with_strings(value, found.setdefault)
    return list(found)


def text_field(name: str, description: str, *, required: bool = True) -> ForeignField:
    schema = {"type": "string"}
    return ForeignField(
        name=name, path=TEXT, description=description, schema=schema, required=required
    )


def files_field() -> ForeignField:
    return ForeignField(
        name="attachment_files",
        path=FILES,
        description="The files that go with a message or a result.",
        schema={"type": "array", "items": {"type": "string", "format": FILE_FORMAT}},
        required=False,
    )


def other_text_field() -> ForeignField:
    return ForeignField(
        name="other_text",
        path=OTHER_TEXT,
        description="Whatever else the agent said.",
        schema={"type": "string"},
        required=False,
    )


def other_data_field() -> ForeignField:
    return ForeignField(
        name="other_data",
        path=OTHER_DATA,
        description="The data that came beside the text.",
        schema={},
        required=False,
    )


def _parsed(text: str) -> Any:
    """The text as JSON, or None. A model may put reasoning before it, and a fence around it."""
    return json_in(without_reasoning(text))
