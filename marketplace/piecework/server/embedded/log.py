"""A server's log, whose lock tells whether any of that server's processes is still alive."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from piecework.server.embedded.errors import CannotStart, last_lines
from piecework.server.embedded.files import open_private, try_lock
from piecework.server.embedded.waiting import Progress

_EXCERPT_BYTES = 8_192
_PREDECESSOR_SECONDS = 60


@dataclass(frozen=True)
class Log:
    path: Path
    file: BinaryIO

    def opening(self) -> bytes:
        return self._read(0)

    def ending(self) -> str:
        """A sentence that names the log and quotes its last lines."""
        size_bytes = os.fstat(self.file.fileno()).st_size
        end = self._read(max(0, size_bytes - _EXCERPT_BYTES))
        return f"Its log, {self.path}, ends:\n{last_lines(end)}"

    def _read(self, offset: int) -> bytes:
        return os.pread(self.file.fileno(), _EXCERPT_BYTES, offset)


@contextmanager
def fresh_log(path: Path, title: str, progress: Progress) -> Iterator[Log]:
    """A new log, once all that wrote to the last one have gone. That one is kept as `*.1`.

    Every process of a server inherits the locked file as its output, so the lock outlasts the
    owner for exactly as long as they do. No pid is ever stored or trusted.
    """
    if path.exists():
        _await_predecessor(path, title, progress)
        path.replace(f"{path}.1")
    with open_private(path) as file:
        try_lock(file)
        yield Log(path, file)


def _await_predecessor(path: Path, title: str, progress: Progress) -> None:
    doing = f"waiting for the last run's {title} to stop"
    with open_private(path) as file:
        if not progress.wait(lambda: try_lock(file), doing, _PREDECESSOR_SECONDS):
            raise CannotStart(
                f"The last run's {title} has not stopped within {_PREDECESSOR_SECONDS} s. "
                f"Stop the processes that write to {path} (`lsof` lists them) and try again."
            )
