"""Saving an answer of any size as a file."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click
import httpx

from piecework.cli.marketplace import connect
from piecework.cli.output import counted, print_done
from piecework.cli.progress import Work, working
from piecework.sdk.errors import Unreachable
from piecework.sdk.exchanges import Request, path, send
from piecework_schemas.errors import InvalidRequest, quoted


def download(target: str, as_json: bool, *segments: str, **query: object) -> None:
    """Save it as `target`, or with "-" print it. Nothing is overwritten, or left half written."""
    if target == "-" and as_json:
        raise click.UsageError("Standard output can have the file or --json, but not both.")
    request = Request("GET", path(*segments), query=query, is_streamed=True)
    with closing(connect()._session.complete(send(request))) as response:
        if target == "-":
            for piece in _pieces(response, Work("Downloading")):
                click.echo(piece, nl=False)
            return
        with working("Downloading") as work:
            size = _save(_pieces(response, work), target)
    print_done(
        f"Wrote {counted(size, 'byte')} to {target}.", {"file": target, "size": size}, as_json
    )


def _pieces(response: httpx.Response, work: Work) -> Iterator[bytes]:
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
