"""Uploading a file, and fetching it."""

import mimetypes

from piecework.sdk.exchanges import SLOW_ANSWER_SECONDS, Exchange, Request, fetch, path, send
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, TooLarge, quoted
from piecework_schemas.files import File


def upload(content: bytes, name: str, media_type: str | None) -> Exchange[File]:
    if len(content) > limits.FILE_BYTES:
        raise TooLarge(f"A file may have {limits.FILE_BYTES:,} bytes at most.")
    headers = {"Content-Type": _checked(media_type) if media_type else _guessed(name)}
    post = Request(
        "POST",
        path("files"),
        content,
        {"name": name},
        headers=headers,
        answer_seconds=SLOW_ANSWER_SECONDS,
    )
    return fetch(post, File)


def download(file_id: str) -> Exchange[bytes]:
    response = yield from send(Request("GET", path("files", file_id, "content")))
    return response.content


def _checked(media_type: str) -> str:
    if not (media_type.isascii() and media_type.isprintable() and "/" in media_type):
        raise InvalidRequest(f'{quoted(media_type)} is not a media type, like "application/pdf".')
    return media_type.strip()


def _guessed(name: str) -> str:
    media_type, compression = mimetypes.guess_type(name)
    return media_type if media_type and not compression else "application/octet-stream"
