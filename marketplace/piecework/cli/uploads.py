"""A user's file on its way into the marketplace."""

from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path

from piecework.cli.files import read_bytes
from piecework.sdk.client import Client
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden
from piecework_schemas.files import File

_LATEST_FILES = 100


def read_upload(path: str) -> tuple[bytes, str]:
    """A file's content, and the name to store it under."""
    return read_bytes(path, limits.FILE_BYTES), "file" if path == "-" else Path(path).name


def upload_once(client: Client, path: str) -> File:
    """Reuses a recent upload, so that a repeat under an idempotency key is the same request."""
    content, name = read_upload(path)
    digest = sha256(content).hexdigest()
    with suppress(Forbidden):  # A key may buy without being allowed to list.
        for file in islice(client.files(), _LATEST_FILES):
            if (file.name, file.sha256) == (name, digest):
                return file
    return client.upload(content, name)
