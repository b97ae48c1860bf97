"""PostgreSQL and NATS for one home, for as long as a `with` block lasts."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from piecework.server.embedded.cache import Cache, cache_directory
from piecework.server.embedded.cluster import refuse_other_version
from piecework.server.embedded.daemon import Daemon
from piecework.server.embedded.errors import CannotStart, PortTaken
from piecework.server.embedded.files import open_private, try_lock
from piecework.server.embedded.nats import account_seed, launch_nats
from piecework.server.embedded.nats_program import nats_program
from piecework.server.embedded.postgres import launch_postgres, postgres_programs
from piecework.server.embedded.waiting import Progress

_PORT_RETRIES = 3


@dataclass(frozen=True)
class Services:
    database_url: str = field(repr=False)
    nats_url: str
    nats_account_seed: str = field(repr=False)
    _daemons: tuple[Daemon, ...] = field(repr=False)

    def failure(self) -> str | None:
        """Which server has died, with the end of its log; None while both run."""
        return "\n".join(filter(None, (each.failure() for each in self._daemons))) or None


@contextmanager
def embedded_services(home: Path, report: Callable[[str], None]) -> Iterator[Services]:
    """Run both servers on loopback with their data in `home`, installing them if need be."""
    with ExitStack() as stack:
        try:
            services = _open(home.absolute(), Progress(report), stack)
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


def _open(home: Path, progress: Progress, stack: ExitStack) -> Services:
    stack.enter_context(_sole_use(home))
    refuse_other_version(home / "postgres")
    cache = Cache(cache_directory(os.environ, progress.report), progress)
    start = partial(
        _start, home, postgres_programs(cache), nats_program(cache, os.environ), progress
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
def _start(home: Path, programs: Path, nats_server: Path, progress: Progress) -> Iterator[Services]:
    seed = account_seed(home)
    with (
        launch_nats(home, nats_server, progress) as nats,
        launch_postgres(home / "postgres", programs, progress) as postgres,
    ):
        nats.wait_until_ready(progress)
        postgres.wait_until_ready(progress)
        yield Services(postgres.url, nats.url, seed, (postgres, nats))
