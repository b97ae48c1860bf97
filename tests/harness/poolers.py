"""A real PgBouncer on loopback, unpacked once from Debian's packages."""

import asyncio
import os
import shutil
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import _private_apt
from tests.harness.servers import end, free_port

#: The libraries' names differ between releases. A name that is only mentioned has no version.
_PACKAGES = ("pgbouncer", r"?name(^libevent-2\.1-)?version(.)", "?name(^libc-?ares2$)?version(.)")


@asynccontextmanager
async def pgbouncer(database_url, mode, *, certificates=None):
    """Yields the URL's scheme, login and address. With `certificates` it insists on TLS."""
    behind, port = urlsplit(database_url), free_port()
    program, environment = await asyncio.to_thread(_program)
    # It does not run as root, and another user cannot reach a test's own folder.
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary)).chmod(0o755)
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "pool_mode": mode,
            "auth_type": "scram-sha-256",
            "auth_file": "users",
            "default_pool_size": 40,
            "log_connections": 0,
            "log_disconnections": 0,
        }
        if certificates:
            settings["client_tls_sslmode"] = "require"
            for kind, file in zip(("cert", "key"), certificates, strict=True):
                settings[f"client_tls_{kind}_file"] = shutil.copyfile(file, folder / file.name)
        (folder / "users").write_text(f'"{behind.username}" "{behind.password}"\n')
        lines = ["[databases]", f"* = host=127.0.0.1 port={behind.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (folder / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        for file in folder.iterdir():
            file.chmod(0o644)
        process = await asyncio.create_subprocess_exec(
            *(program, *(["--user=nobody"] if os.geteuid() == 0 else []), "pgbouncer.ini"),
            cwd=folder,
            env=environment,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            await process.stderr.readuntil(b"process up")
            yield f"postgresql://{behind.username}:{behind.password}@127.0.0.1:{port}"
        finally:
            await end(process)


def _program():
    if found := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"):
        return found, {}
    cache = Cache(cache_directory(os.environ, print), Progress(print))
    home = cache.installed("pgbouncer", "PgBouncer", _unpack)
    libraries = {str(library.parent) for library in home.rglob("*.so.*")}
    return home / "usr/sbin/pgbouncer", {"LD_LIBRARY_PATH": ":".join(libraries)}


def _unpack(installation):
    """Installing the package would also start a PgBouncer for the whole machine."""
    with tempfile.TemporaryDirectory() as temporary:
        apt = _private_apt(state := Path(temporary))
        installation.run(*apt, "update")
        installation.run(*apt, "download", *_PACKAGES, directory=state)
        for package in state.glob("*.deb"):
            installation.run("dpkg-deb", "--extract", str(package), str(installation.staged))
