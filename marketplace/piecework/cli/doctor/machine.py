"""What any server needs of its machine: folders, room on the disk, and a port."""

import os
import shutil
import socket
from errno import EADDRINUSE
from pathlib import Path

from piecework.cli.doctor.findings import Finding, fault, ok, warning

MEGABYTE = 1_000_000
_COMFORTABLE_BYTES = 2_000 * MEGABYTE


def writable_folder(check: str, folder: Path, way_out: str) -> Finding:
    nearest = _nearest_existing(folder)
    if not nearest.is_dir():
        return fault(check, f"{nearest} is not a folder. {way_out}")
    if not os.access(nearest, os.W_OK | os.X_OK):
        return fault(check, f"This user cannot write to {nearest}. {way_out}")
    return ok(check, f"{folder} {'can be written to' if folder.exists() else 'will be made'}.")


def room_on_disk(folder: Path, least_bytes: int) -> Finding:
    free_bytes = shutil.disk_usage(_nearest_existing(folder)).free
    room = f"{free_bytes // MEGABYTE:,} MB are free for {folder}."
    if free_bytes < least_bytes:
        return fault("Disk", f"{room} It needs {least_bytes // MEGABYTE:,} MB. Make room.")
    if free_bytes < _COMFORTABLE_BYTES:
        return warning("Disk", f"{room} A full disk stops the marketplace, so make room soon.")
    return ok("Disk", room)


def free_port(host: str, port: int, *, may_be_ours: bool) -> Finding:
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
