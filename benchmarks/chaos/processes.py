"""The processes of a run. No signal goes to any other."""

import asyncio
import os
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from benchmarks.chaos.network import Host, RunFailed
from piecework.server.embedded.daemon import LOOPBACK, Log, child_process

_PATIENCE_SECONDS = 150
_LOOK_SECONDS = 0.1


class Process:
    """One program, through all its restarts. It does not outlive the run, however that ends."""

    def __init__(
        self,
        log: Log,
        command: Sequence[str],
        is_ready: Callable[[], Awaitable[bool]],
        host: Host,
        **options: Any,
    ) -> None:
        self.name = log.path.stem
        self.log = log
        self.host = host
        self.crashes = 0
        self._command, self._options = host.launch(command, options)
        self._is_ready = is_ready
        self._cleanup = ExitStack()
        self._child: subprocess.Popen[bytes] | None = None
        self._paused: list[int] = []

    @property
    def is_alive(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def has_crashed(self) -> bool:
        """It ended, and not by `kill`."""
        return self._child is not None and self._child.poll() not in (None, -signal.SIGKILL)

    async def start(self) -> None:
        async def is_settled() -> bool:
            return not self.is_alive or await self._is_ready()

        self._cleanup.close()
        self._child = self._cleanup.enter_context(
            child_process(self._command, self.log, **self._options)
        )
        if not (await comes_true(is_settled) and self.is_alive):
            raise RunFailed(f"{self.name} did not start. {self.log.ending()}")

    async def supervise(self) -> None:
        """Start it again whenever it crashes, as systemd would."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self.has_crashed:
                self.crashes += 1
                await self.start()

    def pause(self) -> None:
        if not (self._child and self.is_alive):
            raise RunFailed(f"{self.name} ended by itself. {self.log.ending()}")
        # A parent that is stopped reaps no child, so their ids cannot pass to strangers.
        self._paused = [self._child.pid]
        _signal(self._paused, signal.SIGSTOP)
        os.waitid(os.P_PID, self._child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self._paused += _children_of(self._child.pid)
        _signal(self._paused, signal.SIGSTOP)

    def resume(self) -> None:
        _signal(self._paused[::-1], signal.SIGCONT)
        self._paused = []

    async def kill(self) -> None:
        self.pause()
        killed, self._paused = self._paused[::-1], []
        _signal(killed, signal.SIGKILL)
        await self._await_end(killed)

    async def stop(self) -> None:
        """Let it end in order."""
        if child := self._child:
            child.terminate()
            await self._await_end([child.pid])
            if child.returncode:
                raise RunFailed(f"{self.name} ended with an error. {self.log.ending()}")

    def close(self) -> None:
        self.resume()
        self._cleanup.close()

    def discard(self) -> None:
        """End one that has nothing to tidy."""
        if self._child:
            self._child.kill()
        self.close()

    async def _await_end(self, pids: list[int]) -> None:
        async def has_ended() -> bool:
            return not self.is_alive and not any(map(_runs, pids))

        if not await comes_true(has_ended):
            raise RunFailed(f"{self.name} did not end. {self.log.ending()}")
        self._cleanup.close()


async def comes_true(
    condition: Callable[[], Awaitable[object]], seconds: float = _PATIENCE_SECONDS
) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not await condition():  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_SECONDS)
            return True
    return False


def new_log(home: Path, name: str, stack: ExitStack) -> Log:
    path = home / f"{name}.log"
    return Log(path, stack.enter_context(path.open("a+b")))


def reserve_port(stack: ExitStack) -> int:
    """A port that the system gives to no other program, even while its process is dead."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return int(holder.getsockname()[1])


def _signal(pids: list[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _children_of(parent: int) -> list[int]:
    """PostgreSQL's are each in a session of their own, so no process group holds them."""
    pids = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal())
    return [pid for pid in pids if _status(pid)[1:2] == [b"%d" % parent]]


def _runs(pid: int) -> bool:
    return _status(pid)[:1] not in ([], [b"Z"])


def _status(pid: int) -> list[bytes]:
    """Its state, its parent's id and more; nothing if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
