"""Where the content of customers' files is kept."""

import asyncio
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from piecework.cli.doctor.findings import Finding, fault, ok, unless_refused
from piecework.cli.doctor.machine import writable_folder
from piecework.server.extras import needs_extra
from piecework.server.settings import Settings


def file_storage(settings: Settings, environment: Mapping[str, str]) -> Finding:
    if not (url := settings.files_url):
        way_out = "Choose another --home, or set PIECEWORK_FILES_URL."
        return writable_folder("Files", Path(settings.home) / "files", way_out)
    if not find_spec("obstore"):
        return fault("Files", needs_extra("PIECEWORK_FILES_URL", "s3"))
    return unless_refused("Files", lambda: _bucket(url, environment))


def _bucket(url: str, environment: Mapping[str, str]) -> Finding:
    from piecework.server.files.bucket import look_into_bucket

    asyncio.run(look_into_bucket(url, environment))
    return ok("Files", f"{url} can be read. The server tries a write as it starts.")
