"""The embedded NATS server: its installation without root, its keys, its port and its process."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from piecework.private_files import write_private
from piecework.server.bus.authority import Authority, new_deployment
from piecework.server.embedded.daemon import (
    LOOPBACK,
    CannotStart,
    Daemon,
    Progress,
    child_process,
    free_port,
    fresh_log,
)
from piecework.server.embedded.installer import Cache, Installation, InstallFailed

_TITLE = "NATS"
_CONFIG = "nats.conf"
_WEBSOCKET_CONFIG = "nats-websocket.conf"
_NAME = "nats-server"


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
def launch_nats(
    home: Path, program: Path, progress: Progress, websocket_port: int | None = None
) -> Iterator[Daemon]:
    """Start it on the configuration that `account_seed` wrote. It may not be ready yet."""
    with fresh_log(home / "nats.log", _TITLE, progress) as log:
        port = _kept_port(home / "nats.port")
        url = f"nats://{LOOPBACK}:{port}"
        config = _with_websocket(home, websocket_port) if websocket_port else _CONFIG
        command = [str(program), f"--config={config}", f"--addr={LOOPBACK}", f"--port={port}"]
        progress.report(f"Starting {_TITLE}")
        with child_process(command, log, cwd=home) as process:
            yield Daemon(_TITLE, url, process, log, lambda: b"Server is ready" in log.opening())


def _with_websocket(home: Path, port: int) -> str:
    """Writes a configuration that also listens for the proxy, which does the TLS."""
    if free_port(port) != port:
        raise CannotStart(
            f"Cannot listen for agents on port {port}. Choose another with --nats-port."
        )
    listener = f'websocket {{ listen: "{LOOPBACK}:{port}", no_tls: true }}'
    write_private(home / _WEBSOCKET_CONFIG, f'include "{_CONFIG}"\n{listener}\n')
    return _WEBSOCKET_CONFIG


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


def nats_program(cache: Cache, environment: Mapping[str, str]) -> Path:
    search = os.pathsep.join([environment.get("PATH", os.defpath), "/usr/sbin"])
    if found := shutil.which(_NAME, path=search):
        return Path(found).absolute()
    return cache.installed(_NAME, "NATS", _install) / "bin" / _NAME


def _install(installation: Installation) -> None:
    try:
        installation.from_conda_forge(f"{_NAME} >=2.9.10")
    except InstallFailed:
        try:
            _unpack_debian_package(installation)
        except (InstallFailed, FileNotFoundError) as failure:
            raise CannotStart(
                f"Could not get {_NAME} from conda-forge or apt: install version 2.9.10 or later "
                f"on your PATH (`apt install {_NAME}`, `brew install {_NAME}`) and try again."
            ) from failure


def _unpack_debian_package(installation: Installation) -> None:
    unpacked = installation.scratch / "unpacked"
    # Not in the cache, whose path may be long: apt takes a long working directory for "/".
    with tempfile.TemporaryDirectory(prefix="piecework-apt-") as temporary:
        state = Path(temporary)
        apt = _private_apt(state)
        installation.run(*apt, "update")
        installation.run(*apt, "download", _NAME, directory=state)
        installation.run("dpkg-deb", "--extract", *map(str, state.glob("*.deb")), str(unpacked))
    programs = installation.staged / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    (unpacked / "usr/sbin" / _NAME).replace(programs / _NAME)


def _private_apt(state: Path) -> list[str]:
    """apt-get with the system's sources and keys, but with its own state and none of the hooks."""
    (state / "lists/partial").mkdir(parents=True)
    (state / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    directories = [f"-oDir::State::Lists={state / 'lists'}", f"-oDir::Cache={state}"]
    return ["apt-get", "--quiet", f"--config-file={state / 'apt.conf'}", *directories]
