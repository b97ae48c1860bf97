"""File storage in an S3-compatible bucket. Importing this needs the `s3` extra."""

import asyncio
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import BaseError
from obstore.store import S3Store

from piecework.server.files.storage import PIECE_BYTES, write
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, TryLater

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig, S3Config

_PARTS_AT_ONCE = 2
_PROBE = "probe"
_RETRIES: "RetryConfig" = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}


class Bucket:
    def __init__(self, store: S3Store, scratch: Path) -> None:
        self._store = store
        self._scratch = scratch

    async def put(self, file_id: str, pieces: AsyncIterator[bytes]) -> None:
        """Buffers in a temporary file, so that an abandoned upload leaves no parts in S3."""
        await asyncio.to_thread(self._scratch.mkdir, mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self._scratch) as file, _as_os_errors():
            await write(pieces, file)
            file.seek(0)
            await self._store.put_async(file_id, file, max_concurrency=_PARTS_AT_ONCE)

    async def read(self, file_id: str) -> AsyncGenerator[bytes, None]:
        with _as_os_errors():
            async for piece in (await self._store.get_async(file_id)).stream(PIECE_BYTES):
                yield bytes(piece)

    async def remove(self, file_id: str) -> None:
        with _as_os_errors(), suppress(FileNotFoundError):
            await self._store.delete_async(file_id)


async def open_bucket(url: str, environment: Mapping[str, str], scratch: Path) -> Bucket:
    """Makes a trial write, so that a wrong address or key fails at start-up."""
    with _tried_store(url, environment) as store:
        await store.put_async(_PROBE, b"")
        await store.delete_async(_PROBE)
    return Bucket(store, scratch)


async def look_into_bucket(url: str, environment: Mapping[str, str]) -> None:
    """Tries the address and the keys, and writes nothing."""
    with _tried_store(url, environment) as store:
        await store.list_with_delimiter_async(_PROBE)


@contextmanager
def _tried_store(url: str, environment: Mapping[str, str]) -> Iterator[S3Store]:
    config = _config(environment)
    try:
        with _as_os_errors():
            yield S3Store.from_url(
                url, config=config, client_options=_options(config), retry_config=_RETRIES
            )
    except (OSError, ValueError) as error:
        raise TryLater(
            f"Files cannot be kept in {url} ({error}). Check PIECEWORK_FILES_URL, "
            "AWS_ENDPOINT_URL, AWS_REGION and the keys, and that the bucket exists."
        ) from None


def _config(environment: Mapping[str, str]) -> "S3Config":
    """Given no keys, obstore would ask an instance-metadata address for some."""
    key, secret = environment.get("AWS_ACCESS_KEY_ID"), environment.get("AWS_SECRET_ACCESS_KEY")
    if not (key and secret):
        raise InvalidRequest(
            "PIECEWORK_FILES_URL needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Set both."
        )
    config: S3Config = {"access_key_id": key, "secret_access_key": secret}
    # Files are deleted one at a time anyway, and some stores lack `POST ?delete`.
    config["disable_bulk_delete"] = True
    if endpoint := environment.get("AWS_ENDPOINT_URL"):
        config["endpoint"] = endpoint
    return config


def _options(config: "S3Config") -> "ClientConfig":
    # `timeout` covers a whole download, whose speed depends on the client.
    return {
        "allow_http": config.get("endpoint", "").startswith("http://"),
        "timeout": timedelta(hours=1),
        "read_timeout": timedelta(seconds=60),
    }


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise OSError(str(error).partition("\n")[0][: limits.MESSAGE_CHARS]) from None
