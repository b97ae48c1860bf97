"""Compressing a log and restoring it, such that a crash at any point loses nothing.

app.log.1 becomes app.log.1.REFERENCE.gz. The name is the whole record of the repair: it tells a
step that is sent again what is done, and an undo what is its to restore.
"""

import gzip
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from piecework.examples.operations_check.root_folder import Entry, create_file, read_file

_PIECE_BYTES = 1024 * 1024
_LEVEL = 6


class Archives:
    """Those of one repair. Whoever uses it must hold the root's lock."""

    def __init__(self, reference: str, has_time: Callable[[], bool]) -> None:
        self.suffix = f".{reference}.gz"
        self._draft = f".{reference}.part"
        self._has_time = has_time

    def compress(self, log: Entry) -> None:
        """The log goes only once its archive is on the disk, and has been read back."""
        archive = log.name + self.suffix
        is_new = _version(log.folder, archive) is None
        before = _version(log.folder, log.name)
        try:
            self._pack(log, archive)
            is_whole = self._agree(log.folder, archive, log.name)
            if not is_whole or _version(log.folder, log.name) != before:
                raise OSError(0, "It has changed since it was compressed")
            os.unlink(log.name, dir_fd=log.folder)
        except OSError:
            # An archive from an earlier try may be the only copy of an earlier log.
            if is_new and _version(log.folder, log.name):
                _discard(log.folder, archive)
            raise

    def restore(self, archive: Entry) -> None:
        """With its content, mode, owner and time. A newer file of that name is left alone."""
        name = archive.name.removesuffix(self.suffix)
        with (
            read_file(archive.folder, archive.name) as source,
            gzip.GzipFile(fileobj=source) as packed,
            self._writing(archive.folder, name, archive.status) as file,
        ):
            file.writelines(self._pieces(packed.read))
        if not self._agree(archive.folder, archive.name, name):
            raise OSError(0, "Another file has taken its name")
        os.unlink(archive.name, dir_fd=archive.folder)

    def sweep(self, entry: Entry) -> None:
        """Remove it if it is what a crash left half written."""
        if entry.name == self._draft:
            _discard(entry.folder, self._draft)

    def _pack(self, log: Entry, archive: str) -> None:
        with (
            read_file(log.folder, log.name) as source,
            self._writing(log.folder, archive, log.status) as file,
            gzip.GzipFile("", "wb", _LEVEL, file, mtime=0) as packed,
        ):
            packed.writelines(self._pieces(source.read))

    @contextmanager
    def _writing(self, folder: int, name: str, like: os.stat_result) -> Iterator[BinaryIO]:
        """The file appears whole or not at all, and only if nothing has that name."""
        _discard(folder, self._draft)
        try:
            with create_file(folder, self._draft) as file:
                yield file
                _finish(file, like)
            with suppress(FileExistsError):
                os.link(
                    self._draft, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False
                )
        finally:
            _discard(folder, self._draft)
        os.fsync(folder)

    def _agree(self, folder: int, archive: str, name: str) -> bool:
        with (
            read_file(folder, archive) as source,
            gzip.GzipFile(fileobj=source) as packed,
            read_file(folder, name) as plain,
        ):
            return self._digest(packed.read) == self._digest(plain.read)

    def _digest(self, read: Callable[[int], bytes]) -> bytes:
        digest = hashlib.sha256()
        for piece in self._pieces(read):
            digest.update(piece)
        return digest.digest()

    def _pieces(self, read: Callable[[int], bytes]) -> Iterator[bytes]:
        """A thread cannot be stopped, so this is where one that is late stops itself."""
        while self._has_time():
            if not (piece := read(_PIECE_BYTES)):
                return
            yield piece
        raise TimeoutError(0, "The time ran out")


def _version(folder: int, name: str) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _discard(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _finish(file: BinaryIO, like: os.stat_result) -> None:
    file.flush()
    os.fchown(file.fileno(), like.st_uid, like.st_gid)
    os.fchmod(file.fileno(), stat.S_IMODE(like.st_mode))
    os.utime(file.fileno(), ns=(like.st_atime_ns, like.st_mtime_ns))
    os.fsync(file.fileno())
