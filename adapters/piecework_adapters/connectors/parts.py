"""Message parts of A2A and MCP (text, data and files), and how a mapping's paths select them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.connectors.calls import Attachment, Files
from piecework_schemas import limits
from piecework_schemas.errors import TooLarge
from piecework_schemas.files import FILE_FORMAT

#: Mapping paths that select the parts themselves. Any other path leads into the data.
TEXT = "$text"
DATA = "$data"
FILE = "$file"
FILES = "$files"

#: An answer may hold its files in Base64, beside its text and data.
ANSWER_BYTES = limits.RESULT_BYTES + limits.ATTACHMENT_BYTES * 4 // 3


@dataclass
class Parts:
    texts: list[str] = field(default_factory=list)
    data: list[Any] = field(default_factory=list)
    files: list[Attachment] = field(default_factory=list)
    #: The index in `files` of each file, by the id that the data uses for it.
    places: dict[str, int] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The text parts. Without any, the data as JSON, and without data, the files' names."""
        if any(text.strip() for text in self.texts):
            return "\n".join(self.texts)
        if self.data:
            return json.dumps(self.structured, ensure_ascii=False)
        return "\n".join(file.name for file in self.files)

    @property
    def structured(self) -> Any:
        """The data parts, with objects merged. Without any, the first text part that is JSON."""
        if not self.data:
            return _parsed(self.texts)
        if all(isinstance(each, dict) for each in self.data):
            return {key: value for each in self.data for key, value in each.items()}
        return self.data[0] if len(self.data) == 1 else self.data

    async def result(self, wanted: frozenset[str], files: Files) -> dict[str, Any]:
        """Builds a result's `data`.

        A path such as `$text` is a copy, so it is added only if wanted.
        """
        ids = await self._stored(files)
        structured = self.structured
        if local := {theirs: ids[place] for theirs, place in self.places.items() if ids}:
            structured = with_strings(structured, lambda text: local.get(text, text))
        own = {TEXT: self.text, DATA: structured, FILE: next(iter(ids), None), FILES: ids or None}
        fields = structured if isinstance(structured, dict) and wanted - own.keys() else {}
        return fields | {path: own[path] for path in wanted & own.keys()}

    async def _stored(self, files: Files) -> list[str]:
        if not files.may_store:
            return []
        if len(self.files) > limits.FILES_PER_STEP:
            raise TooLarge(f"The agent gave more than {limits.FILES_PER_STEP} files.")
        return [await files.store(file) for file in self.files]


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


def _parsed(texts: list[str]) -> Any:
    """The first text that is JSON. Models often put a Markdown fence around it."""
    for text in texts:
        bare = text.strip().removeprefix("```json").strip("`")
        try:
            return msgspec.json.decode(bare)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            continue
    return None
