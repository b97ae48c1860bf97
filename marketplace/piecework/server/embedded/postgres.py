"""The embedded PostgreSQL server."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from piecework.server.embedded.cache import Cache, Installation, InstallFailed
from piecework.server.embedded.cluster import DATABASE, MAJOR_VERSION, ROLE, Cluster
from piecework.server.embedded.daemon import LOOPBACK, Daemon, free_port, tethered
from piecework.server.embedded.errors import CannotStart
from piecework.server.embedded.log import fresh_log
from piecework.server.embedded.waiting import Progress
from piecework_schemas.errors import TryLater

_TITLE = "PostgreSQL"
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
        with tethered(command, log, **cluster.process_options()) as process:
            yield Daemon(_TITLE, url, process, log, lambda: _is_ready(directory, process.pid))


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


def _is_ready(directory: Path, pid: int) -> bool:
    return _ready_lines(directory)[:1] == [b"%d" % pid]


def _ready_lines(directory: Path) -> list[bytes]:
    """The lines of postmaster.pid, or none unless they say that the server is ready."""
    try:
        lines = [line.strip() for line in (directory / "postmaster.pid").read_bytes().splitlines()]
    except FileNotFoundError:
        return []
    return lines if len(lines) > _STATUS_LINE and lines[_STATUS_LINE] == b"ready" else []
