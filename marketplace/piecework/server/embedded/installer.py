"""The installer, which puts each program once into a cache directory that all homes share."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from piecework.private_files import open_private, rename_durably, try_lock
from piecework.server.embedded.daemon import CannotStart, Progress, Report, last_lines
from piecework_schemas import limits

_SYSTEM_CACHE = Path("/var/cache/piecework")
_INSTALL_SECONDS = 1_800


class InstallFailed(CannotStart):
    """An installer gave up. The detail is the end of what it printed."""


@dataclass(frozen=True)
class Installation:
    """One try at installing. `staged` becomes `target` if it succeeds; `scratch` is dropped."""

    title: str
    target: Path
    scratch: Path
    lock: BinaryIO
    progress: Progress

    @property
    def staged(self) -> Path:
        return self.scratch / "staged"

    def from_conda_forge(self, *specs: str) -> None:
        installer = [sys.executable, "-P", "-m", "piecework.server.embedded.conda_forge"]
        self.run(*installer, str(self.staged), str(self.target), *specs)

    def run(self, *command: str, directory: Path | None = None) -> None:
        with tempfile.TemporaryFile(dir=self.scratch) as output:
            if self._exit_status(command, directory or self.scratch, output) != 0:
                output.seek(0)
                raise InstallFailed(last_lines(output.read()))

    def _exit_status(self, command: tuple[str, ...], directory: Path, output: BinaryIO) -> int:
        # The installer shares the lock, so that nobody clears up under one that outlives us.
        with subprocess.Popen(
            command,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[self.lock.fileno()],
            umask=0o022,
        ) as installer:
            try:
                doing = f"installing {self.title}"
                if self.progress.wait(
                    lambda: installer.poll() is not None, doing, _INSTALL_SECONDS
                ):
                    return installer.returncode
                raise InstallFailed(f"  No end after {_INSTALL_SECONDS} s.")
            finally:
                installer.kill()


@dataclass(frozen=True)
class Cache:
    directory: Path
    progress: Progress

    def installed(self, name: str, title: str, install: Callable[[Installation], None]) -> Path:
        """The directory `name`, installed first if need be. If it exists, it is complete."""
        target = self.directory / name
        if target.is_dir():
            return target
        refuse_long_path(self.directory)
        try:
            self._install_once(target, title, install)
        except OSError as error:
            raise CannotStart(
                f"Cannot install {title} into {self.directory}: {error}. "
                "Set PIECEWORK_CACHE to a writable directory with 500 MB free."
            ) from error
        return target

    def _install_once(
        self, target: Path, title: str, install: Callable[[Installation], None]
    ) -> None:
        _make_reachable_directory(self.directory)
        with open_private(self.directory / f"{target.name}.lock") as lock:
            doing = f"waiting for another process to install {title}"
            if not self.progress.wait(lambda: try_lock(lock), doing, _INSTALL_SECONDS):
                raise CannotStart(f"Gave up {doing} into {self.directory}. Stop it and try again.")
            if not target.is_dir():
                self.progress.report(f"Installing {title} into {self.directory} (once)")
                scratch = self.directory / f"{target.name}.partial"
                _carry_out(Installation(title, target, scratch, lock, self.progress), install)


def cache_directory(environment: Mapping[str, str], report: Report) -> Path:
    """The user's cache; for root, one from which an unprivileged user can run PostgreSQL."""
    chosen = environment.get("PIECEWORK_CACHE")
    caches = Path(environment.get("XDG_CACHE_HOME") or "~/.cache")
    directory = Path(chosen or caches / "piecework").expanduser().resolve()
    if os.geteuid() != 0 or (chosen and _reachable_by_all(directory)):
        return directory
    if chosen:
        report(
            f"Using {_SYSTEM_CACHE} in place of PIECEWORK_CACHE: PostgreSQL does not run as root, "
            f"and other users cannot reach {directory}"
        )
    return _SYSTEM_CACHE


def _carry_out(installation: Installation, install: Callable[[Installation], None]) -> None:
    shutil.rmtree(installation.scratch, ignore_errors=True)
    installation.scratch.mkdir()
    try:
        install(installation)
        rename_durably(installation.staged, installation.target)
    finally:
        shutil.rmtree(installation.scratch, ignore_errors=True)


def refuse_long_path(directory: Path) -> None:
    if len(os.fsencode(directory)) > limits.CACHE_PATH_BYTES:
        raise CannotStart(
            f"Programs cannot run from {directory}, whose path is over "
            f"{limits.CACHE_PATH_BYTES} bytes. Set PIECEWORK_CACHE to a shorter one."
        )


def _reachable_by_all(directory: Path) -> bool:
    existing = (each for each in (directory, *directory.parents) if each.exists())
    return all(each.stat().st_mode & stat.S_IXOTH for each in existing)


def _make_reachable_directory(directory: Path) -> None:
    """Create what is missing with mode 0755, whatever the umask. Leave the rest as it is."""
    for each in reversed((directory, *directory.parents)):
        if not each.exists():
            each.mkdir(exist_ok=True)
            each.chmod(0o755)
