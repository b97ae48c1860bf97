"""Files and notes for a rehearsal, held in memory."""

import hashlib
import mimetypes
from datetime import UTC, datetime

from piecework.server.tasks.memory.terms import terms_of
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, TooLarge, quoted
from piecework_schemas.files import File
from piecework_schemas.memory import Note
from piecework_schemas.names import new_id


class LocalStores:
    """Stands in for the routes that a grant opens. A grant here is the name of its agent."""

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
        """By the words in common, where a marketplace stems them, and may compare meanings."""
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
