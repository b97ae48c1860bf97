"""The embedded PostgreSQL server: its installation, its data directory and its process."""

import os
import pwd
import secrets
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from piecework.private_files import rename_durably, write_private
from piecework.server.embedded.daemon import (
    LOOPBACK,
    CannotStart,
    Daemon,
    Log,
    Progress,
    child_process,
    free_port,
    fresh_log,
)
from piecework.server.embedded.installer import Cache, Installation, InstallFailed
from piecework_schemas.errors import TryLater

MAJOR_VERSION = "18"
ROLE = DATABASE = "piecework"

UNPRIVILEGED_USER = "nobody"
_WORKING_DIRECTORY = Path("/proc/self/cwd")
_INITDB_OPTIONS = (
    f"--username={ROLE}",
    "--auth-host=scram-sha-256",
    "--auth-local=reject",
    "--encoding=UTF8",
    "--locale=C",
    "--locale-provider=builtin",
    "--builtin-locale=C.UTF-8",
    "--no-instructions",
)
_TITLE = "PostgreSQL"
#: Four segments of the WAL.
_RECOVERY_BYTES = 64 * 1024 * 1024
#: Of postmaster.pid.
_PORT_LINE, _STATUS_LINE = 3, 7
_SETTINGS = (
    f"--listen_addresses={LOOPBACK}",
    "--unix_socket_directories=",
    "--fsync=on",
    "--synchronous_commit=on",
    "--max_connections=200",
    "--shared_buffers=256MB",
    "--max_wal_size=2GB",
    "--checkpoint_timeout=15min",
    "--wal_compression=lz4",
    "--default_toast_compression=lz4",
    "--random_page_cost=1.1",
    "--jit=off",
    "--log_checkpoints=off",
)


@dataclass(frozen=True)
class Cluster:
    directory: Path
    programs: Path
    log: Log

    def create(self) -> None:
        """Build it under another name, so that an interrupted start leaves no half of one."""
        draft = Cluster(self.directory.with_suffix(".new"), self.programs, self.log)
        shutil.rmtree(draft.directory, ignore_errors=True)
        draft.directory.mkdir(mode=0o700)
        draft.take_from_root()
        draft._run("initdb", *_INITDB_OPTIONS)
        draft._execute(f"CREATE DATABASE {DATABASE}")
        self._password_file.unlink(missing_ok=True)
        rename_durably(draft.directory, self.directory)

    def password(self) -> str:
        """The role's password. A new one is set if the file that keeps it is missing."""
        if not self._password_file.exists():
            password = secrets.token_hex(24)
            self._execute(f"ALTER ROLE {ROLE} PASSWORD '{password}'")
            write_private(self._password_file, password)
        return self._password_file.read_text().strip()

    def take_from_root(self) -> None:
        """PostgreSQL refuses to run as root, and needs to own its files."""
        if os.geteuid() == 0 and self.directory.stat().st_uid == 0:
            user = _unprivileged_user()
            for path in self.directory.rglob("*"):
                os.lchown(path, user.pw_uid, user.pw_gid)
            os.chown(self.directory, user.pw_uid, user.pw_gid)

    def process_options(self) -> dict[str, Any]:
        """Arguments for `subprocess` that run a PostgreSQL program on this directory, as its owner.

        The child enters the directory before it gives up root. Linux then leads it back there
        through /proc/self/cwd without looking at the directories above, so these may be private.
        """
        data = _WORKING_DIRECTORY if _WORKING_DIRECTORY.is_symlink() else self.directory
        environment = {"PGDATA": str(data), "PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
        options: dict[str, Any] = {"cwd": self.directory, "env": environment}
        if os.geteuid() == 0:
            owner = self.directory.stat()
            options |= {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
        return options

    @property
    def _password_file(self) -> Path:
        return self.directory.with_suffix(".password")

    def _execute(self, statement: str) -> None:
        settings = ("--exit_on_error=on", "--log_min_error_statement=panic")
        self._run("postgres", "--single", *settings, "postgres", input=statement)

    def _run(self, program: str, *arguments: str, input: str = "") -> None:
        finished = subprocess.run(
            [self.programs / program, *arguments],
            input=input.encode(),
            stdout=self.log.file,
            stderr=self.log.file,
            check=False,
            **self.process_options(),
        )
        if finished.returncode != 0:
            raise CannotStart(f"PostgreSQL could not prepare its data. {self.log.ending()}")


@dataclass
class _Server(Daemon):
    """When its WAL meets a full disk, PostgreSQL exits, or hangs in a recovery that has failed.

    It is started again once there is room.
    """

    start: Callable[[], subprocess.Popen[bytes]]
    accepts_connections: Callable[[], bool]
    progress: Progress
    was_full: bool = False

    def supervise(self) -> str | None:
        if shutil.disk_usage(home := self.log.path.parent).free < _RECOVERY_BYTES:
            if not self.was_full:
                self.progress.report(
                    f"The disk of {home} is nearly full. If {_TITLE} stops, it waits for room."
                )
            self.was_full = True
            return None
        if self.was_full and not self.accepts_connections():
            self.progress.report(f"Starting {_TITLE} again")
            self.process = self.start()
        self.was_full = False
        return self.failure()


def refuse_other_version(directory: Path) -> None:
    if not directory.exists():
        return
    version = (directory / "PG_VERSION").read_text(errors="replace").strip()
    if version != MAJOR_VERSION:
        raise CannotStart(
            f"The data in {directory} was made by PostgreSQL {version}, and this Piecework runs "
            f"PostgreSQL {MAJOR_VERSION}. Convert it with pg_upgrade, or choose another --home."
        )


def _unprivileged_user() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(UNPRIVILEGED_USER)
    except KeyError:
        raise CannotStart(
            f'PostgreSQL does not run as root, and there is no user "{UNPRIVILEGED_USER}" to run '
            "it as. Add that user, or start Piecework as an ordinary one."
        ) from None


def postgres_programs(cache: Cache) -> Path:
    title = f"{_TITLE} {MAJOR_VERSION} with pgvector"
    return cache.installed(f"postgresql-{MAJOR_VERSION}", title, _install) / "bin"


@contextmanager
def launch_postgres(directory: Path, programs: Path, progress: Progress) -> Iterator[Daemon]:
    """Start it on `directory`, which is made if need be. It may not be ready yet."""
    with fresh_log(directory.with_suffix(".log"), _TITLE, progress) as log:
        cluster = Cluster(directory, programs, log)
        _prepare(cluster, progress)
        password, port = cluster.password(), free_port()
        url = _url(password, port)
        command = [str(programs / "postgres"), f"--port={port}", *_SETTINGS]
        progress.report(f"Starting {_TITLE}")
        with ExitStack() as running:

            def start() -> subprocess.Popen[bytes]:
                running.close()
                options = cluster.process_options()
                return running.enter_context(child_process(command, log, **options))

            is_ready = partial(_is_ready, directory, (process := start()).pid)
            accepts = partial(_accepts_connections, programs, port)
            yield _Server(_TITLE, url, process, log, is_ready, start, accepts, progress)


def url_of_running(directory: Path) -> str:
    """Of the server that another process runs on `directory`."""
    if not (lines := _ready_lines(directory)):
        raise TryLater(f"The marketplace in {directory.parent} is starting or stopping. Try again.")
    return _url(directory.with_suffix(".password").read_text().strip(), int(lines[_PORT_LINE]))


def _url(password: str, port: int) -> str:
    return f"postgresql://{ROLE}:{password}@{LOOPBACK}:{port}/{DATABASE}"


def _install(installation: Installation) -> None:
    try:
        installation.from_conda_forge(f"postgresql {MAJOR_VERSION}.*", "pgvector")
    except InstallFailed as failure:
        raise CannotStart(
            f"Could not install {installation.title}. Check the network and try again, or use a "
            f"PostgreSQL of your own with `piecework serve`. The installer said:\n{failure.detail}"
        ) from failure


def _prepare(cluster: Cluster, progress: Progress) -> None:
    if not cluster.directory.exists():
        progress.report(f"Initialising the database in {cluster.directory}")
        cluster.create()
    cluster.take_from_root()
    if _left_by_our_server(cluster.directory):
        # The log's lock has proved that server gone. PostgreSQL would go by the pid, and refuse
        # to start if it has been reused or is a zombie's.
        (cluster.directory / "postmaster.pid").unlink(missing_ok=True)


def _left_by_our_server(directory: Path) -> bool:
    """Whether the last server here was ours, rather than one that somebody started by hand."""
    options = directory / "postmaster.opts"
    return options.exists() and all(each.encode() in options.read_bytes() for each in _SETTINGS)


def _accepts_connections(programs: Path, port: int) -> bool:
    command = [str(programs / "pg_isready"), "--quiet", f"--host={LOOPBACK}", f"--port={port}"]
    return subprocess.run(command, check=False).returncode == 0


def _is_ready(directory: Path, pid: int) -> bool:
    return _ready_lines(directory)[:1] == [b"%d" % pid]


def _ready_lines(directory: Path) -> list[bytes]:
    """The lines of postmaster.pid, or none unless they say that the server is ready."""
    try:
        lines = [line.strip() for line in (directory / "postmaster.pid").read_bytes().splitlines()]
    except FileNotFoundError:
        return []
    return lines if len(lines) > _STATUS_LINE and lines[_STATUS_LINE] == b"ready" else []
