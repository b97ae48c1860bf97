"""`operations.repair` and its undo: compresses old logs, and loses nothing in a crash.

app.log.1 becomes app.log.1.REFERENCE.gz. That name is the only record of the repair: it tells a
repeated step what is already done, and an undo which files to restore.
"""

import fcntl
import gzip
import hashlib
import os
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import sleep
from typing import BinaryIO

from piecework import Agent, AgentError, Context
from piecework.examples.operations_check.logs import is_old
from piecework.examples.operations_check.root_folder import (
    FileEntry,
    create_file,
    files_in,
    opened,
    read_file,
)
from piecework.examples.text import listed

_PIECE_BYTES = 1024 * 1024
_LEVEL = 6
_MOST_LOGS = 100
_SPARE_SECONDS = 2
agent = Agent(
    "log-archiver",
    version="1.1.0",
    description="Frees disk space, reversibly.",
    title="Log archiver",
    categories=["code"],
    readme=Path("../readmes/log-archiver.md"),
)


@dataclass
class Repair:
    repair_actions: list[str]
    repair_failures: list[str]
    repair_reference: str


@agent.capability(
    "operations.repair",
    title="Compress old logs",
    # A failure is a result here, for a later step to act on. With no base fee it is still free.
    price={"base": "0", "meters": {"logs": {"price": "0.002", "cap": _MOST_LOGS}}},
    effects=["old_logs_compressed"],
    undo="operations.undo_repair",
    timeout_seconds=120,
    use_when=f"Rotated logs are filling a disk. You pay for each, up to {_MOST_LOGS} at a time.",
    not_for="Logs that are in use, or the errors in them.",
    examples=[{"input": {"folder_path": "shop"}}],
)
def repair(folder_path: str, context: Context) -> Repair:
    """Compresses the rotated logs in a folder, and says which it could not."""
    archives = _archives(reference := _reference(context.step_id), context)
    with _locked(folder_path, archives, context) as folder:
        # A step that is sent again counts what it did before.
        room = max(0, (context.units_left("logs") or 0) - len(_logs_in(folder, archives)))
        old = (entry for entry in files_in(folder) if is_old(entry, context.now))
        failures = _failures(archives.compress, islice(old, room))
        done = _logs_in(folder, archives)
    context.count_units("logs", len(done))
    return Repair([f"Compressed {path}" for path in done], failures, reference)


@agent.capability(
    "operations.undo_repair",
    title="Restore compressed logs",
    outputs=["repair_actions"],
    price="0",
    timeout_seconds=240,
    use_when="You want a repair reversed, and have its reference.",
)
def undo(folder_path: str, context: Context, repair_reference: str = "") -> dict[str, list[str]]:
    """Restores the logs that a repair compressed, byte for byte."""
    # After a time-out there is no reference, but the marketplace names the step.
    reference = _reference(context.undoes) if context.undoes else repair_reference
    if not (len(reference) == len(_reference("")) and reference.isascii() and reference.isalnum()):
        raise AgentError("invalid_input", "Give the repair_reference that the repair gave.")
    archives = _archives(reference, context)
    with _locked(folder_path, archives, context) as folder:
        paths = _logs_in(folder, archives)
        own = (entry for entry in files_in(folder) if entry.name.endswith(archives.suffix))
        if failures := _failures(archives.restore, own):
            raise AgentError("needs_human", f"These stay compressed: {listed(failures)}.")
    return {"repair_actions": [f"Restored {path}" for path in paths]}


class Archives:
    """The archives of one repair. The caller must hold the root's lock."""

    def __init__(self, reference: str, has_time: Callable[[], bool]) -> None:
        self.suffix = f".{reference}.gz"
        self._draft = f".{reference}.part"
        self._has_time = has_time

    def compress(self, log: FileEntry) -> None:
        """Deletes the log only after its archive is on the disk and has been read back."""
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

    def restore(self, archive: FileEntry) -> None:
        """Restores a log's content, mode, owner and time.

        A newer file of that name is left alone.
        """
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

    def sweep(self, entry: FileEntry) -> None:
        """Removes the entry if it is a partial file that a crash left behind."""
        if entry.name == self._draft:
            _discard(entry.folder, self._draft)

    def _pack(self, log: FileEntry, archive: str) -> None:
        with (
            read_file(log.folder, log.name) as source,
            self._writing(log.folder, archive, log.status) as file,
            gzip.GzipFile("", "wb", _LEVEL, file, mtime=0) as packed,
        ):
            packed.writelines(self._pieces(source.read))

    @contextmanager
    def _writing(self, folder: int, name: str, like: os.stat_result) -> Iterator[BinaryIO]:
        """Creates a file atomically, and only if nothing has that name."""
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
        """Checks the deadline between pieces, as a thread cannot be stopped from outside."""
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


def _reference(step_id: str) -> str:
    return hashlib.sha256(step_id.encode()).hexdigest()[:16]


def _archives(reference: str, context: Context) -> Archives:
    return Archives(reference, lambda: context.seconds_left > _SPARE_SECONDS)


@contextmanager
def _locked(folder_path: str, archives: Archives, context: Context) -> Iterator[int]:
    """Locks the root, so that all processes make one change at a time."""
    with opened(folder_path) as folder, opened(".") as root:
        while not _take_lock(root):
            if context.seconds_left <= _SPARE_SECONDS:
                raise AgentError("busy", "Another repair is running.", retryable=True)
            sleep(0.05)
        for entry in files_in(folder):
            archives.sweep(entry)
        yield folder


def _take_lock(root: int) -> bool:
    try:
        fcntl.flock(root, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _failures(change: Callable[[FileEntry], None], entries: Iterator[FileEntry]) -> list[str]:
    """Applies the change to each entry, and returns the failures. One does not stop the rest."""
    failures = []
    for entry in entries:
        try:
            change(entry)
        except (OSError, EOFError, zlib.error) as fault:
            failures.append(f"{entry.path}: {getattr(fault, 'strerror', None) or 'It is damaged'}")
    return failures


def _logs_in(folder: int, archives: Archives) -> list[str]:
    paths = (entry.path for entry in files_in(folder))
    return [path.removesuffix(archives.suffix) for path in paths if path.endswith(archives.suffix)]
