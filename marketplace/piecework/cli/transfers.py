"""Uploading and downloading files, with a progress bar."""

import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path
from secrets import token_hex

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
_CHUNK_BYTES = 256 * limits.KIB


def download(target: str, as_json: bool, *segments: str, **query: object) -> None:
    """Save a response as `target`, or print it for "-". Nothing is overwritten or half written."""
    if target == "-" and as_json:
        raise click.UsageError("Standard output can have the file or --json, but not both.")
    size = save(target, *segments, replaces=False, **query)
    if target != "-":
        details = {"file": target, "size": size}
        print_done(f"Wrote {counted(size, 'byte')} to {target}.", details, as_json)


def save(target: str, *segments: str, replaces: bool, **query: object) -> int:
    """Returns the size. With `replaces`, an old file stays until the new one is whole."""
    request = Request("GET", path(*segments), query=query, is_streamed=True)
    with closing(connect()._session.complete(send(request))) as response:
        if target == "-":
            for chunk in _chunks(response, Progress("Downloading")):
                click.echo(chunk, nl=False)
            return response.num_bytes_downloaded
        with show_progress("Downloading") as progress:
            return _save(_chunks(response, progress), target, replaces)


def _chunks(response: httpx.Response, progress: Progress) -> Iterator[bytes]:
    progress.total = int(response.headers.get("Content-Length", 0))
    try:
        for chunk in response.iter_bytes():
            progress.done = response.num_bytes_downloaded
            yield chunk
    except httpx.RequestError:
        raise Unreachable("The marketplace broke off before the end. Try again.") from None


def _save(chunks: Iterator[bytes], target: str, replaces: bool) -> int:
    try:
        written = destination = Path(target).expanduser()
        # A device or a pipe is written to, and never replaced.
        if replaces and destination.exists() and not destination.is_file():
            with destination.open("wb") as file:
                return sum(map(file.write, chunks))
        if replaces:
            destination = destination.resolve()
            written = destination.with_name(f".{destination.name}.{token_hex(4)}")
        with written.open("xb") as file:
            try:
                if replaces and destination.exists():
                    shutil.copymode(destination, written)
                size = sum(map(file.write, chunks))
            except BaseException:
                written.unlink()
                raise
        written.replace(destination)
        return size
    except (OSError, RuntimeError) as fault:
        cause = getattr(fault, "strerror", None) or fault
        raise InvalidRequest(f"{quoted(target, 200)} cannot be written: {cause}.") from None


class _ProgressStream(httpx.SyncByteStream):
    def __init__(self, content: bytes, progress: Progress) -> None:
        self._content, self._progress = content, progress

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self._content), _CHUNK_BYTES):
            self._progress.done = start
            yield self._content[start : start + _CHUNK_BYTES]


def read_upload(path: str) -> tuple[bytes, str]:
    """A file's content, and the name to store it under."""
    return read_bytes(path, limits.FILE_BYTES), "file" if path == "-" else Path(path).name


def upload(client: Client, content: bytes, name: str, media_type: str | None = None) -> File:
    hooks = client._session.http.event_hooks["request"]
    with show_progress(f"Uploading {name}", len(content)) as progress:
        hooks.append(lambda request: setattr(request, "stream", _ProgressStream(content, progress)))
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
