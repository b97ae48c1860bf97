"""The API requests for batches, as sans-IO exchanges."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from types import NoneType
from typing import Any, TypeAlias

from msgspec.structs import replace

from piecework.sdk.client import requests
from piecework.sdk.client.billing import Amount
from piecework.sdk.client.requests import OrderOptions
from piecework.sdk.client.transport import (
    SLOW_ANSWER_SECONDS,
    Exchange,
    Request,
    encode_body,
    fetch,
    parse_amount,
    path,
    send,
)
from piecework_schemas import wire
from piecework_schemas.batches import (
    ACTIVE,
    Batch,
    BatchRequest,
    BatchResumption,
    DecimalMark,
    ResultFormat,
)
from piecework_schemas.errors import PieceworkError

#: A capability's id, `{"want": FIELDS}` or `{"workflow": STEPS}`.
Work: TypeAlias = str | Mapping[str, Any]
#: A file's path, its content, or the rows themselves.
Rows: TypeAlias = str | PathLike[str] | bytes | Iterable[Mapping[str, Any]]
OnProgress: TypeAlias = Callable[[Batch], object] | None

_PROGRESS_SECONDS = 1
_POLL_PAUSE_SECONDS = 0.05


class BatchOptions(OrderOptions, total=False):
    """The options of a `BatchRequest`, as plain values."""

    input: Mapping[str, Any]
    source: str | None
    columns: Mapping[str, str | None]
    sheet: str | None
    encoding: str | None
    decimal: DecimalMark | None
    skip_bad_rows: bool
    max_row_price: Amount | None
    concurrency: int | None


def run(
    work: Work, rows: Rows, options: BatchOptions, *, waits: bool, on_progress: OnProgress
) -> Exchange[Batch]:
    terms: dict[str, Any] = dict({"capability": work} if isinstance(work, str) else work, **options)
    key = requests.idempotency_key_or_new(terms.pop("idempotency_key", None))
    asked = request_from(terms)
    batch = yield from estimate(asked, *_content(rows), key)
    if asked.max_price is None:
        return batch
    return (
        yield from resume(
            batch.id,
            asked.max_price,
            False,
            asked.concurrency,
            waits=waits,
            on_progress=on_progress,
        )
    )


def request_from(terms: Mapping[str, Any]) -> BatchRequest:
    """The request with its options checked, and no rows yet."""
    amounts = (name for name in ("max_price", "max_row_price") if terms.get(name) is not None)
    parsed = {name: parse_amount(name, terms[name]) for name in amounts}
    requests.refuse_bytes(terms.get("input", {}))
    return wire.convert({**terms, **parsed, "rows": ()}, BatchRequest)


def _content(rows: Rows) -> tuple[bytes, str]:
    if isinstance(rows, str | PathLike):
        return Path(rows).read_bytes(), Path(rows).name
    if isinstance(rows, bytes):
        return rows, "rows"
    return b"".join(map(_line, rows)), "rows.jsonl"


def _line(row: Mapping[str, Any]) -> bytes:
    requests.refuse_bytes(row)
    return encode_body(dict(row)) + b"\n"


def estimate(asked: BatchRequest, content: bytes, name: str, key: str) -> Exchange[Batch]:
    """Makes a batch that waits for its cap, or finds the one that has this key.

    The batch keeps its own copy of the rows, so the upload is deleted.
    """
    file = yield from requests.upload(content, name, None)
    body = encode_body(replace(asked, file=file.id, rows=None, max_price=None))
    post = Request(
        "POST", path("batches"), body, idempotency_key=key, answer_seconds=SLOW_ANSWER_SECONDS
    )
    try:
        batch = yield from fetch(post, Batch, reached=True)
    except PieceworkError:
        yield from _delete_upload(file.id)
        raise
    yield from _delete_upload(file.id)
    return batch


def _delete_upload(file_id: str) -> Exchange[None]:
    with suppress(PieceworkError):
        yield from fetch(Request("DELETE", path("files", file_id)), NoneType)


def resume(
    id: str,
    max_price: Amount | None,
    retry_failed: bool,
    concurrency: int | None,
    *,
    waits: bool,
    on_progress: OnProgress = None,
) -> Exchange[Batch]:
    cap = None if max_price is None else parse_amount("max_price", max_price)
    terms = {"max_price": cap, "retry_failed": retry_failed, "concurrency": concurrency}
    body = encode_body(wire.convert(terms, BatchResumption))
    post = Request("POST", path("batches", id, "resume"), body, is_idempotent=True)
    batch = yield from fetch(post, Batch)
    return (yield from wait(id, on_progress, reached=True)) if waits else batch


def wait(id: str, on_progress: OnProgress, *, reached: bool = False) -> Exchange[Batch]:
    poll = Request("GET", path("batches", id), wait_seconds=_PROGRESS_SECONDS)
    while True:
        batch = yield from fetch(poll, Batch, reached=reached)
        if on_progress:
            on_progress(batch)
        if batch.status not in ACTIVE:
            return batch
        reached = True
        yield _POLL_PAUSE_SECONDS


def get(id: str) -> Exchange[Batch]:
    return fetch(Request("GET", path("batches", id)), Batch)


def cancel(id: str) -> Exchange[Batch]:
    return fetch(Request("POST", path("batches", id, "cancel"), is_idempotent=True), Batch)


def erase(id: str) -> Exchange[None]:
    erasure = Request("DELETE", path("batches", id), answer_seconds=SLOW_ANSWER_SECONDS)
    return fetch(erasure, NoneType)


def results(id: str, format: ResultFormat) -> Exchange[bytes]:
    response = yield from send(
        Request("GET", path("batches", id, "results"), query={"format": format})
    )
    return response.content
