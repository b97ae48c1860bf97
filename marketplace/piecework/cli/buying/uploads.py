"""A user's file on its way into the marketplace."""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path

import httpx

from piecework.cli.files import read_bytes
from piecework.cli.progress import Work, working
from piecework.sdk.client import Client
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden
from piecework_schemas.files import File

_LATEST_FILES = 100
_PIECE_BYTES = 256 * limits.KIB


class _Counted(httpx.SyncByteStream):
    def __init__(self, content: bytes, work: Work) -> None:
        self._content, self._work = content, work

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self._content), _PIECE_BYTES):
            self._work.done = start
            yield self._content[start : start + _PIECE_BYTES]


def read_upload(path: str) -> tuple[bytes, str]:
    """A file's content, and the name to store it under."""
    return read_bytes(path, limits.FILE_BYTES), "file" if path == "-" else Path(path).name


def upload(client: Client, content: bytes, name: str, media_type: str | None = None) -> File:
    hooks = client._session.http.event_hooks["request"]
    with working(f"Uploading {name}", len(content)) as work:
        hooks.append(lambda request: setattr(request, "stream", _Counted(content, work)))
        try:
            return client.upload(content, name, media_type=media_type)
        finally:
            hooks.pop()


def upload_once(client: Client, path: str) -> File:
    """Reuses a recent upload, so that a repeat under an idempotency key is the same request."""
    content, name = read_upload(path)
    digest = sha256(content).hexdigest()
    with suppress(Forbidden):  # A key may buy without being allowed to list.
        for file in islice(client.files(), _LATEST_FILES):
            if (file.name, file.sha256) == (name, digest):
                return file
    return upload(client, content, name)
