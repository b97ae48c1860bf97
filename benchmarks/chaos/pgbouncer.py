"""A real PgBouncer, unpacked once from Debian's packages. The tests use it too."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from piecework.server.embedded.daemon import LOOPBACK, Progress
from piecework.server.embedded.installer import Cache, Installation, cache_directory
from piecework.server.embedded.nats import _private_apt

#: The libraries' names differ between releases. A name that is only mentioned has no version.
_PACKAGES = ("pgbouncer", r"?name(^libevent-2\.1-)?version(.)", "?name(^libc-?ares2$)?version(.)")
_DEFAULTS = {
    "listen_addr": LOOPBACK,
    "unix_socket_dir": "",
    "auth_type": "scram-sha-256",
    "auth_file": "users",
    "default_pool_size": 40,
    "log_connections": 0,
    "log_disconnections": 0,
}


def configure(folder: Path, database_url: str, settings: Mapping[str, object]) -> None:
    """It does not run as root, so any user must be able to reach `folder`."""
    behind = urlsplit(database_url)
    (folder / "users").write_text(f'"{behind.username}" "{behind.password}"\n')
    lines = ["[databases]", f"* = host={behind.hostname} port={behind.port}", "[pgbouncer]"]
    lines += [f"{name} = {value}" for name, value in {**_DEFAULTS, **settings}.items()]
    (folder / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
    folder.chmod(0o755)
    for file in folder.iterdir():
        file.chmod(0o644)


def installed() -> tuple[list[str], dict[str, str]]:
    """The command that runs it in a configured folder, and its environment."""
    arguments = [*(["--user=nobody"] if os.geteuid() == 0 else []), "pgbouncer.ini"]
    if found := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"):
        return [found, *arguments], {}
    cache = Cache(cache_directory(os.environ, print), Progress(print))
    home = cache.installed("pgbouncer", "PgBouncer", _unpack)
    libraries = {str(library.parent) for library in home.rglob("*.so.*")}
    return [str(home / "usr/sbin/pgbouncer"), *arguments], {"LD_LIBRARY_PATH": ":".join(libraries)}


def _unpack(installation: Installation) -> None:
    """Installing the package would also start a PgBouncer for the whole machine."""
    with tempfile.TemporaryDirectory() as temporary:
        apt = _private_apt(state := Path(temporary))
        installation.run(*apt, "update")
        installation.run(*apt, "download", *_PACKAGES, directory=state)
        for package in state.glob("*.deb"):
            installation.run("dpkg-deb", "--extract", str(package), str(installation.staged))
