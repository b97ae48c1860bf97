"""Saving an answer of any size as a file."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click
import httpx

from piecework.sdk.address import http_options
from piecework.sdk.errors import Unreachable
from piecework.sdk.exchanges import Request, path, send
from piecework.sdk.sessions import Session
from piecework_schemas.errors import InvalidRequest, quoted


def download(target: str, *segments: str, **query: object) -> None:
    """Save it as `target`, or with "-" print it. Nothing is overwritten, or left half written."""
    with httpx.Client(**http_options(None, None)) as http:
        request = Request("GET", path(*segments), query=query, is_streamed=True)
        with closing(Session(http).complete(send(request))) as response:
            if target != "-":
                return click.echo(f"Wrote {_save(_pieces(response), target):,} bytes.")
            for piece in _pieces(response):
                click.echo(piece, nl=False)
    return None


def _pieces(response: httpx.Response) -> Iterator[bytes]:
    try:
        yield from response.iter_bytes()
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
