"""In-memory stand-ins for the marketplace's files, notes and field dictionary."""

import hashlib
import mimetypes
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from piecework.rules import own_fields
from piecework.rules.dictionary import FieldIndex, IndexedField, require_valid_file
from piecework.rules.file_fields import ids_at
from piecework.rules.note_terms import terms_of
from piecework.rules.own_fields import FieldResolver
from piecework.rules.starter import STARTER_PREFIXES, starter_fields
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, TooLarge, did_you_mean, quoted
from piecework_schemas.fields import DictionaryFile, Field
from piecework_schemas.files import File
from piecework_schemas.manifests import Manifest
from piecework_schemas.memory import Note
from piecework_schemas.names import new_id


class LocalStores:
    """Implements `GrantApi` in memory. A grant here is the name of its agent."""

    def __init__(self) -> None:
        self.files: dict[str, tuple[File, bytes]] = {}
        self._notes: list[Note] = []

    def keep_file(self, content: bytes, name: str, media_type: str | None = None) -> File:
        if len(content) > limits.FILE_BYTES:
            raise TooLarge(f"A file may have {limits.FILE_BYTES:,} bytes at most.")
        now, digest = datetime.now(UTC), hashlib.sha256(content).hexdigest()
        media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        file = File(new_id("file", now), name, media_type, len(content), digest, now)
        self.files[file.id] = (file, content)
        return file

    def keep_note(self, agent: str, text: str, task_id: str, conversation: str | None) -> None:
        now = datetime.now(UTC)
        note = Note(
            id=new_id("note", now),
            kind="decision",
            text=text,
            agent=agent,
            task_id=task_id,
            conversation=conversation,
            created_at=now,
        )
        self._notes.insert(0, note)

    async def recall(self, grant: str, query: str, limit: int) -> list[Note]:
        """Rank by shared words. A marketplace also stems them, and may compare embeddings."""
        asked = _terms(query)
        found = [note for note in self._notes if note.agent == grant and asked & _terms(note.text)]
        return sorted(found, key=lambda note: -len(asked & _terms(note.text)))[:limit]

    async def file(self, grant: str, file_id: str) -> File:
        return self._stored(file_id)[0]

    async def download(self, grant: str, file_id: str) -> bytes:
        return self._stored(file_id)[1]

    async def upload(self, grant: str, content: bytes, name: str, media_type: str | None) -> File:
        return self.keep_file(content, name, media_type)

    def _stored(self, file_id: str) -> tuple[File, bytes]:
        if file_id not in self.files:
            raise NotFound(f"There is no file {quoted(file_id)}.")
        return self.files[file_id]


def _terms(text: str) -> set[str]:
    return set(" ".join(terms_of(text, limits.NOTE_CHARS)).split())


def _may_be_own(capability_id: str) -> bool:
    return capability_id.partition(".")[0] not in STARTER_PREFIXES


class LocalDictionary(FieldIndex[IndexedField]):
    """The starter fields and those of a file. A deprecated field counts as a separate field."""

    def __init__(self, file: DictionaryFile | None = None) -> None:
        if file:
            require_valid_file(file)
        super().__init__()
        for proposal in (*starter_fields(), *(file.fields if file else ())):
            field = replace(Field(**asdict(proposal)), status="approved")
            self._entries[field.name] = IndexedField(field)
        for entry in self._entries.values():
            self._index(entry.field, entry.name)

    def resolved(self, manifest: Manifest) -> Manifest:
        """Only the marketplace knows which ids are the seller's own, so either reading may do."""
        own_fields.require_usable_schemas(manifest)
        as_own = FieldResolver(self, "ACCOUNT", _may_be_own).resolve(manifest)
        as_shared = FieldResolver(self, "ACCOUNT", lambda _: False).resolve(manifest)
        if as_own.problems and not as_shared.problems:
            return as_shared.manifest
        own_fields.refuse(as_own.problems)
        return as_own.manifest

    def explain_unknown(self, name: str) -> str:
        if self._capabilities:
            return super().explain_unknown(name)
        return (
            f"{quoted(name)} is not in the starter dictionary, which is all that is known here."
            f"{did_you_mean(name, self._approved)} Add fields with --fields FILE.\n"
            "For those of your marketplace: piecework fields export > FILE\n"
            "For a new one, write in FILE: "
            "fields: [{name: NAME, description: TEXT, schema: {type: TYPE}}]"
        )

    def holds_files(self, names: Iterable[str]) -> bool:
        return any(self[name].file_places for name in names)

    def files_in(self, fields: dict[str, object]) -> set[str]:
        return {
            file_id
            for name, value in fields.items()
            for place in self[name].file_places
            for file_id in ids_at(place, value)
        }
