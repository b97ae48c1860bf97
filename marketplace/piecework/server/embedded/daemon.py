"""Child server processes: starting them, waiting for them, their logs and their errors.

A child ignores the terminal and does not outlive its owner. The lock on its log file shows whether
any of its processes is still alive.
"""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from piecework.private_files import open_private, try_lock
from piecework_schemas.errors import PieceworkError

_LAST_LINES = 10
Report = Callable[[str], None]

_POLL_SECONDS = 0.02
_EXCERPT_BYTES = 8_192
_PREDECESSOR_SECONDS = 60
LOOPBACK = "127.0.0.1"

_START_SECONDS = 600
_STOP_SECONDS = 30

# The shell becomes the server, and leaves a watcher behind on a pipe from the owner. However the
# owner ends, the pipe closes and the watcher interrupts the server; again, if that was too early
# to be heard. It cannot hit a stranger: it is in the server's process group, and the system does
# not reuse a pid while a group has that id.
_PARENT_WATCHER = """
exec 3<&0 </dev/null
( (read -r _ <&3; for _ in 1 2 3; do kill -s INT $$ || break; sleep 1; done) >/dev/null 2>&1 & )
exec "$@" 3<&-
"""


class CannotStart(PieceworkError):
    """The embedded servers cannot be installed or started."""

    code = "cannot_start"


class PortTaken(CannotStart):
    """Another program took a free port before the server could."""


def last_lines(output: bytes) -> str:
    """The end of a program's output, indented to stand under a sentence."""
    lines = output.decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
    return "\n".join(f"  {line}" for line in lines) or "  (nothing)"


@dataclass(frozen=True)
class Progress:
    report: Report
    reminder_seconds: float = 5

    def wait(self, done: Callable[[], bool], doing: str, most_seconds: float) -> bool:
        """Whether `done` came true in time. A long wait is reported as "Still <doing>"."""
        started = reminded = time.monotonic()
        while not done():
            now = time.monotonic()
            if now - started > most_seconds:
                return False
            if now - reminded >= self.reminder_seconds:
                self.report(f"Still {doing} ({now - started:.0f} s)")
                reminded = now
            time.sleep(_POLL_SECONDS)
        return True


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
    """Opens a new log once every writer of the last one has exited. That one is kept as `*.1`.

    Every process of a server inherits the locked file as its output, so the lock outlasts the owner
    for exactly as long as they do. No pid is ever stored or trusted.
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


@dataclass
class Daemon:
    title: str
    url: str
    process: subprocess.Popen[bytes]
    log: Log
    is_ready: Callable[[], bool]

    def wait_until_ready(self, progress: Progress) -> None:
        def settled() -> bool:
            return self.process.poll() is not None or self.is_ready()

        if not progress.wait(settled, f"starting {self.title}", _START_SECONDS):
            raise CannotStart(
                f"{self.title} was not ready within {_START_SECONDS} s. {self.log.ending()}"
            )
        if failure := self.failure():
            taken = "address already in use" in failure.lower()
            raise PortTaken(failure) if taken else CannotStart(failure)

    def supervise(self) -> str | None:
        """Called regularly once it has been ready. Returns why it has ended, if that is final."""
        return self.failure()

    def failure(self) -> str | None:
        status = self.process.poll()
        if status is None:
            return None
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{self.title} {how}. {self.log.ending()}"


@contextmanager
def child_process(
    command: Sequence[str], log: Log, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server that stops on SIGINT, in a session of its own where Ctrl-C does not reach."""
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as watched, os.fdopen(writer, "wb"):
        process = subprocess.Popen(
            ["/bin/sh", "-c", _PARENT_WATCHER, "tether", *command],
            stdin=watched,
            stdout=log.file,
            stderr=log.file,
            start_new_session=True,
            **options,
        )
        try:
            yield process
        finally:
            _stop(process)


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        # As the servers do: connections that linger from the last run do not make a port busy.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, preferred))
        except (OSError, OverflowError):
            probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
