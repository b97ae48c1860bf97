"""Health checks for a server's machine: folders, disk space, the port and file storage."""

import asyncio
import os
import shutil
import socket
from collections.abc import Mapping
from errno import EADDRINUSE
from importlib.util import find_spec
from pathlib import Path

from piecework.cli.doctor.results import CheckResult, fault, ok, run_check, warning
from piecework.server.settings import Settings, needs_extra

MEGABYTE = 1_000_000
_WARN_BELOW_BYTES = 2_000 * MEGABYTE


def check_writable_folder(check: str, folder: Path, fix: str) -> CheckResult:
    nearest = _nearest_existing(folder)
    if not nearest.is_dir():
        return fault(check, f"{nearest} is not a folder. {fix}")
    if not os.access(nearest, os.W_OK | os.X_OK):
        return fault(check, f"This user cannot write to {nearest}. {fix}")
    return ok(check, f"{folder} {'can be written to' if folder.exists() else 'will be made'}.")


def check_disk_space(folder: Path, min_bytes: int) -> CheckResult:
    free_bytes = shutil.disk_usage(_nearest_existing(folder)).free
    room = f"{free_bytes // MEGABYTE:,} MB are free for {folder}."
    if free_bytes < min_bytes:
        return fault("Disk", f"{room} It needs {min_bytes // MEGABYTE:,} MB. Make room.")
    if free_bytes < _WARN_BELOW_BYTES:
        return warning("Disk", f"{room} A full disk stops the marketplace, so make room soon.")
    return ok("Disk", room)


def check_port(host: str, port: int, *, may_be_ours: bool) -> CheckResult:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, UnicodeError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == EADDRINUSE and may_be_ours:
            return warning("Port", f"{port} is in use. Unless by this marketplace, give --port.")
        cause = os.strerror(number) if number > 0 else "no such address is known"
        return fault("Port", f"Cannot listen on {host} port {port}: {cause}. Choose another.")
    return ok("Port", f"{port} is free on {host}.")


def _nearest_existing(folder: Path) -> Path:
    folder = folder.absolute()
    return next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))


def check_file_storage(settings: Settings, environment: Mapping[str, str]) -> CheckResult:
    if not (url := settings.files_url):
        fix = "Choose another --home, or set PIECEWORK_FILES_URL."
        return check_writable_folder("Files", Path(settings.home) / "files", fix)
    if not find_spec("obstore"):
        return fault("Files", needs_extra("PIECEWORK_FILES_URL", "s3"))
    return run_check("Files", lambda: _bucket(url, environment))


def _bucket(url: str, environment: Mapping[str, str]) -> CheckResult:
    from piecework.server.files.s3 import look_into_bucket

    asyncio.run(look_into_bucket(url, environment))
    return ok("Files", f"{url} can be read. The server tries a write as it starts.")
