"""Runs PostgreSQL and NATS for one home, and lets other commands reach or restore that home."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from piecework.private_files import open_private, rename_durably, try_lock
from piecework.server.embedded.daemon import CannotStart, Daemon, PortTaken, Progress, Report
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import account_seed, launch_nats, nats_program
from piecework.server.embedded.postgres import (
    launch_postgres,
    postgres_programs,
    refuse_other_version,
    url_of_running,
)
from piecework_schemas.errors import Conflict, NotFound

_PORT_RETRIES = 3


@dataclass(frozen=True)
class Services:
    database_url: str = field(repr=False)
    nats_url: str
    nats_account_seed: str = field(repr=False)
    _daemons: tuple[Daemon, ...] = field(repr=False)

    def failure(self) -> str | None:
        """Which server has died, with the end of its log; None while both run."""
        return "\n".join(filter(None, (each.supervise() for each in self._daemons))) or None


@contextmanager
def embedded_services(
    home: Path, report: Callable[[str], None], websocket_port: int | None = None
) -> Iterator[Services]:
    """Run both servers on loopback with their data in `home`, installing them if need be."""
    with ExitStack() as stack:
        try:
            services = _open(home.absolute(), Progress(report), stack, websocket_port)
        except OSError as error:
            raise CannotStart(
                f"Cannot run the servers in {home}: {error}. Fix that, or choose another --home."
            ) from error
        yield services


def refuse_home_in_use(home: Path) -> None:
    """Creates nothing. A home that cannot be read is left for `embedded_services` to explain."""
    with suppress(OSError):
        if (home / "lock").exists():
            with _sole_use(home.absolute()):
                pass


def is_in_use(home: Path) -> bool:
    with open_private(home / "lock") as lock:
        return not try_lock(lock)


def _open(home: Path, progress: Progress, stack: ExitStack, websocket_port: int | None) -> Services:
    stack.enter_context(_sole_use(home))
    refuse_other_version(home / "postgres")
    cache = Cache(cache_directory(os.environ, progress.report), progress)
    start = partial(
        _start,
        home,
        postgres_programs(cache),
        nats_program(cache, os.environ),
        progress,
        websocket_port,
    )
    for _ in range(_PORT_RETRIES):
        try:
            return stack.enter_context(start())
        except PortTaken:
            progress.report("Another program took a port first; starting again")
    return stack.enter_context(start())


@contextmanager
def _sole_use(home: Path) -> Iterator[None]:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_private(home / "lock") as lock:
        if not try_lock(lock):
            raise CannotStart(
                f"Another Piecework is already running in {home}. "
                "Stop it first, or choose another --home."
            )
        yield


@contextmanager
def _start(
    home: Path, programs: Path, nats_server: Path, progress: Progress, websocket_port: int | None
) -> Iterator[Services]:
    seed = account_seed(home)
    with (
        launch_nats(home, nats_server, progress, websocket_port) as nats,
        launch_postgres(home / "postgres", programs, progress) as postgres,
    ):
        nats.wait_until_ready(progress)
        postgres.wait_until_ready(progress)
        yield Services(postgres.url, nats.url, seed, (postgres, nats))


@contextmanager
def database_of(home: Path, report: Report) -> Iterator[str]:
    """Yields the database's URL. If `up` is not running, it is started for the block."""
    if not (home / "postgres").is_dir():
        raise NotFound(
            f"There is no marketplace of `piecework up` in {home}. Name its folder with --home, "
            "or set PIECEWORK_DATABASE_URL for one of `piecework serve`."
        )
    if is_in_use(home):
        yield url_of_running(home / "postgres")
    else:
        with embedded_services(home, report) as services:
            yield services.database_url


def require_empty(home: Path) -> None:
    if home.exists() and any(home.iterdir()):
        raise Conflict(
            f"{home} is not empty, and a restore replaces nothing. "
            "Move it away, or choose another --home. If it is this marketplace's old home, "
            "name it with --old-home, so that revoked keys stay revoked."
        )


@contextmanager
def staged_home(home: Path) -> Iterator[Path]:
    """A folder whose contents become the home's if the block succeeds. The home may be a mount."""
    is_new, draft = not home.exists(), home / "restoring"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft.mkdir(mode=0o700)
    try:
        yield draft
        for path in list(draft.iterdir()):
            rename_durably(path, home / path.name)
    finally:
        shutil.rmtree(draft)
        if is_new:
            with suppress(OSError):
                home.rmdir()
