"""A server process that ignores the terminal and does not outlive its owner."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from piecework.server.embedded.errors import CannotStart, PortTaken
from piecework.server.embedded.log import Log
from piecework.server.embedded.waiting import Progress

LOOPBACK = "127.0.0.1"

_START_SECONDS = 600
_STOP_SECONDS = 30

# The shell becomes the server, and leaves a watcher behind on a pipe from the owner. However the
# owner ends, the pipe closes and the watcher interrupts the server; again, if that was too early
# to be heard. It cannot hit a stranger: it is in the server's process group, and the system does
# not reuse a pid while a group has that id.
_TETHER = """
exec 3<&0 </dev/null
( (read -r _ <&3; for _ in 1 2 3; do kill -s INT $$ || break; sleep 1; done) >/dev/null 2>&1 & )
exec "$@" 3<&-
"""


@dataclass(frozen=True)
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

    def failure(self) -> str | None:
        status = self.process.poll()
        if status is None:
            return None
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{self.title} {how}. {self.log.ending()}"


@contextmanager
def tethered(command: Sequence[str], log: Log, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server that stops on SIGINT, in a session of its own where Ctrl-C does not reach."""
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as watched, os.fdopen(writer, "wb"):
        process = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "tether", *command],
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
