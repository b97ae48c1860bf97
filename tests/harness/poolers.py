"""A real PgBouncer on loopback."""

import asyncio
import shutil
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.chaos.pgbouncer import configure, installed
from tests.harness.servers import end, free_port


@asynccontextmanager
async def pgbouncer(database_url, mode, *, certificates=None):
    """Yields the URL's scheme, login and address. With `certificates` it insists on TLS."""
    behind, port = urlsplit(database_url), free_port()
    command, environment = await asyncio.to_thread(installed)
    # Another user cannot reach a test's own folder.
    with tempfile.TemporaryDirectory() as temporary:
        folder, settings = Path(temporary), {"listen_port": port, "pool_mode": mode}
        if certificates:
            settings["client_tls_sslmode"] = "require"
            for kind, file in zip(("cert", "key"), certificates, strict=True):
                settings[f"client_tls_{kind}_file"] = shutil.copyfile(file, folder / file.name)
        configure(folder, database_url, settings)
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, env=environment, stderr=asyncio.subprocess.PIPE
        )
        try:
            await process.stderr.readuntil(b"process up")
            yield f"postgresql://{behind.username}:{behind.password}@127.0.0.1:{port}"
        finally:
            await end(process)
