"""The backup archive: a ZIP file that is written as a stream, with a checksum for each member."""

import stat
import zipfile
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO
from zipfile import BadZipFile, ZipFile, ZipInfo

import msgspec
from msgspec import Struct

from piecework.server.db import schema
from piecework.server.files.storage import PIECE_BYTES
from piecework_schemas import limits, wire
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.names import is_id

FORMAT = 1
LABEL = "piecework-backup.json"
#: In the custom format of pg_dump.
DATABASE = "database.dump"
FILES = "files/"
HOME = "home/"
#: The home's files that cannot be generated again, as the keys of NATS and PostgreSQL can.
HOME_NAMES = ("operator.key", "secret.key", "examples.json")

_DAMAGE = (BadZipFile, EOFError, zlib.error, NotImplementedError, RuntimeError, ValueError, OSError)


class _Format(Struct, frozen=True):
    format: int


class ArchiveLabel(_Format, frozen=True):
    """An archive's metadata."""

    release: str
    #: The schema revision of the database.
    revision: str
    taken_at: datetime


class ArchiveWriter:
    def __init__(self, members: ZipFile, label: ArchiveLabel) -> None:
        self._members = members
        self._label = label
        self.add(LABEL, wire.encode(label))

    def add(self, name: str, content: bytes) -> None:
        with self.member(name) as member:
            member.write(content)

    def member(self, name: str) -> IO[bytes]:
        entry = ZipInfo(name, self._label.taken_at.timetuple()[:6])
        entry.external_attr = (stat.S_IFREG | 0o600) << 16
        return self._members.open(entry, "w", force_zip64=True)


class Archive:
    """An archive that is intact, and that this release can restore."""

    def __init__(self, members: ZipFile, name: str) -> None:
        self._members = members
        self.label = _label_of(members, name)
        schema.require_known(self.label.revision, name)
        if damaged := members.testzip():
            raise BadZipFile(f"{damaged} fails its checksum")

    def file_sizes(self) -> dict[str, int]:
        """By file id. Other member names are ignored, which prevents path traversal."""
        held = (each for each in self._members.infolist() if each.filename.startswith(FILES))
        sizes = {each.filename.removeprefix(FILES): each.file_size for each in held}
        return {file_id: size for file_id, size in sizes.items() if is_id(file_id)}

    async def content_of(self, file_id: str) -> AsyncIterator[bytes]:
        with self._members.open(FILES + file_id) as member:
            while piece := member.read(PIECE_BYTES):
                yield piece

    def home_texts(self) -> dict[str, str]:
        names = set(self._members.namelist())
        held = (name for name in HOME_NAMES if HOME + name in names)
        return {name: self._members.read(HOME + name).decode(errors="replace") for name in held}

    def database(self) -> IO[bytes]:
        return self._members.open(DATABASE)


@contextmanager
def writing(target: IO[bytes], label: ArchiveLabel) -> Iterator[ArchiveWriter]:
    """An aborted archive gets no ZIP index, so even a piped one cannot pass for complete."""
    members = ZipFile(target, "w")
    try:
        yield ArchiveWriter(members, label)
    except BaseException:
        members.fp = None
        raise
    members.close()


@contextmanager
def reading(source: IO[bytes], name: str) -> Iterator[Archive]:
    if not zipfile.is_zipfile(source):
        raise InvalidRequest(
            f"{name} is cut short, or is not an archive of `piecework backup`. Use another copy."
        )
    with _as_damage(name):
        members = ZipFile(source)
    with members:
        with _as_damage(name):
            archive = Archive(members, name)
        yield archive


def _label_of(members: ZipFile, name: str) -> ArchiveLabel:
    if LABEL not in members.namelist():
        raise InvalidRequest(f"{name} is not an archive of `piecework backup`.")
    with members.open(LABEL) as member:
        text = member.read(limits.KIB)
    if (found := msgspec.json.decode(text, type=_Format).format) > FORMAT:
        raise Conflict(
            f"{name} was written by a newer Piecework: it has format {found}, and this one "
            f"knows {FORMAT}. Upgrade this one."
        )
    if DATABASE not in members.namelist():
        raise BadZipFile(f"it has no {DATABASE}")
    return msgspec.json.decode(text, type=ArchiveLabel)


@contextmanager
def _as_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, msgspec.DecodeError) as error:
        raise InvalidRequest(f"{name} is damaged ({error}). Use another copy.") from None
