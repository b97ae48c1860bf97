"""Confines these agents to one folder, to prevent path traversal.

A path is never passed to the system whole. Each name is opened relative to the folder before it,
and symbolic links are never followed, so a link that is swapped in after a check is harmless too.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import BinaryIO

from piecework import AgentError

ROOT_VARIABLE = "PIECEWORK_OPERATIONS_ROOT"
_MOST_ENTRIES = 20_000
_MOST_DEPTH = 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


@dataclass(frozen=True)
class FileEntry:
    """A file found by a walk. Its folder's descriptor is valid only until the walk moves on."""

    #: The descriptor of the folder that holds it.
    folder: int
    name: str
    #: Relative to the folder that was asked for, and safe to display.
    path: str
    status: os.stat_result


@contextmanager
def opened(folder_path: str) -> Iterator[int]:
    """Opens a folder within the root, and gives its descriptor. The root itself is "."."""
    path = PurePosixPath(folder_path)
    if path.is_absolute() or len(path.parts) > _MOST_DEPTH or any(map(_is_hidden, path.parts)):
        raise _refusal('Give a path within the root, such as "shop", with no name that starts ".".')
    with ExitStack() as stack:
        stack.callback(os.close, folder := _open_root())
        try:
            for name in path.parts:
                stack.callback(os.close, folder := open_folder(folder, name))
        except (OSError, ValueError):
            raise _refusal("The root has no such folder. Links are not followed.") from None
        yield folder


def open_folder(parent: int, name: str) -> int:
    return os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)


def files_in(folder: int) -> Iterator[FileEntry]:
    """The regular files at any depth, in order, except those in hidden folders."""
    entries = 0
    for place, folders, names, descriptor in os.fwalk(dir_fd=folder, follow_symlinks=False):
        entries += len(folders) + len(names)
        if entries > _MOST_ENTRIES or place.count("/") > _MOST_DEPTH:
            limit = f"{_MOST_ENTRIES:,} entries, {_MOST_DEPTH} deep"
            raise AgentError("invalid_input", f"A folder may hold {limit}. Name one within it.")
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for name in sorted(names):
            if entry := _entry(descriptor, place, name):
                yield entry


def read_file(folder: int, name: str) -> BinaryIO:
    """Refuses a hard link, which may name a file outside, and a pipe, which would never end."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
        os.close(descriptor)
        raise OSError(0, "It is not a plain file with one name")
    return os.fdopen(descriptor, "rb")


def create_file(folder: int, name: str) -> BinaryIO:
    """O_EXCL replaces nothing, and follows no link."""
    return os.fdopen(
        os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
    )


def _entry(folder: int, place: str, name: str) -> FileEntry | None:
    with suppress(FileNotFoundError):
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISREG(status.st_mode):
            path = os.fsencode(PurePosixPath(place, name)).decode(errors="replace")
            return FileEntry(folder, name, path, status)
    return None


def _open_root() -> int:
    try:
        return os.open(os.environ.get(ROOT_VARIABLE, ""), _FOLDER)
    except OSError:
        message = f"The seller has not set {ROOT_VARIABLE} to a folder."
        raise AgentError("needs_human", message, nothing_done=True) from None


def _is_hidden(name: str) -> bool:
    return name.startswith(".")


def _refusal(message: str) -> AgentError:
    return AgentError("invalid_input", f"folder_path: {message}", nothing_done=True)
