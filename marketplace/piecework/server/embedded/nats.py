"""The embedded NATS server, and the keys and port that its home keeps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from piecework.server.bus.authority import Authority, new_deployment
from piecework.server.embedded.daemon import LOOPBACK, Daemon, free_port, tethered
from piecework.server.embedded.errors import CannotStart
from piecework.server.embedded.files import write_private
from piecework.server.embedded.log import fresh_log
from piecework.server.embedded.waiting import Progress

_TITLE = "NATS"
_CONFIG = "nats.conf"


def account_seed(home: Path) -> str:
    """The home's seed. It is made on first use, with the configuration that trusts it."""
    seed_file, config_file = home / "nats.seed", home / _CONFIG
    if not (seed_file.exists() and config_file.exists()):
        deployment = new_deployment()
        config_file.unlink(missing_ok=True)
        write_private(seed_file, deployment.account_seed)
        write_private(config_file, deployment.server_config)
    return _read_seed(seed_file)


@contextmanager
def launch_nats(home: Path, program: Path, progress: Progress) -> Iterator[Daemon]:
    """Start it on the configuration that `account_seed` wrote. It may not be ready yet."""
    with fresh_log(home / "nats.log", _TITLE, progress) as log:
        port = _kept_port(home / "nats.port")
        url = f"nats://{LOOPBACK}:{port}"
        command = [str(program), f"--config={_CONFIG}", f"--addr={LOOPBACK}", f"--port={port}"]
        progress.report(f"Starting {_TITLE}")
        with tethered(command, log, cwd=home) as process:
            yield Daemon(_TITLE, url, process, log, lambda: b"Server is ready" in log.opening())


def _read_seed(path: Path) -> str:
    seed = path.read_text(errors="replace").strip()
    try:
        Authority(seed)
    except ValueError:
        raise CannotStart(f"{path} is damaged. Delete it, and new keys will be made.") from None
    return seed


def _kept_port(path: Path) -> int:
    """The last run's port if it is free, because agents reconnect to it."""
    try:
        preferred = int(path.read_bytes())
    except (FileNotFoundError, ValueError):
        preferred = 0
    port = free_port(preferred)
    if port != preferred:
        write_private(path, str(port))
    return port
