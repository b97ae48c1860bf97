"""Saving an answer of any size as a file.

MERGED:
A user's file on its way into the marketplace.
"""

from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path

import click
import httpx

from piecework.cli.api import connect
from piecework.cli.files import read_bytes
from piecework.cli.output import counted, print_done
from piecework.cli.terminal import Progress, show_progress
from piecework.sdk.client.sync_client import Client
from piecework.sdk.client.transport import Request, path, send
from piecework.sdk.errors import Unreachable
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, InvalidRequest, quoted
from piecework_schemas.files import File

_LATEST_FILES = 100
_PIECE_BYTES = 256 * limits.KIB


def download(target: str, as_json: bool, *segments: str, **query: object) -> None:
    """Save it as `target`, or with "-" print it. Nothing is overwritten, or left half written."""
    if target == "-" and as_json:
        raise click.UsageError("Standard output can have the file or --json, but not both.")
    request = Request("GET", path(*segments), query=query, is_streamed=True)
    with closing(connect()._session.complete(send(request))) as response:
        if target == "-":
            for piece in _pieces(response, Progress("Downloading")):
                click.echo(piece, nl=False)
            return
        with show_progress("Downloading") as work:
            size = _save(_pieces(response, work), target)
    print_done(
        f"Wrote {counted(size, 'byte')} to {target}.", {"file": target, "size": size}, as_json
    )


def _pieces(response: httpx.Response, work: Progress) -> Iterator[bytes]:
    work.total = int(response.headers.get("Content-Length", 0))
    try:
        for piece in response.iter_bytes():
            work.done = response.num_bytes_downloaded
            yield piece
    except httpx.RequestError:
        raise Unreachable("The marketplace broke off before the end. Try again.") from None


def _save(pieces: Iterator[bytes], target: str) -> int:
    try:
        with (place := Path(target).expanduser()).open("xb") as file:
            try:
                return sum(map(file.write, pieces))
            except BaseException:
                place.unlink()
                raise
    except (OSError, RuntimeError) as fault:
        cause = getattr(fault, "strerror", None) or fault
        raise InvalidRequest(f"{quoted(target, 200)} cannot be written: {cause}.") from None


class _Counted(httpx.SyncByteStream):
    def __init__(self, content: bytes, work: Progress) -> None:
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
    with show_progress(f"Uploading {name}", len(content)) as work:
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
