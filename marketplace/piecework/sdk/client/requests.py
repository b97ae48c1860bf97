"""The API requests that both clients make, as sans-IO exchanges: tasks, files and listings."""

import mimetypes
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from types import NoneType
from typing import Any, Literal, TypedDict, TypeVar

from piecework.sdk.client.transport import (
    ANSWER_SECONDS,
    SLOW_ANSWER_SECONDS,
    Exchange,
    Request,
    encode_body,
    fetch,
    parse_amount,
    path,
    send,
)
from piecework_schemas import limits, wire
from piecework_schemas.accounts import Account, AccountChange
from piecework_schemas.errors import InvalidInput, InvalidRequest, PieceworkError, TooLarge, quoted
from piecework_schemas.files import SEND_AS_FILE, File
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Manifest
from piecework_schemas.messages import Credentials, CredentialsRequest
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.presentation import ListingEdit
from piecework_schemas.prices import PriceChange
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import Preset, Reply, TaskRequest
from piecework_schemas.tasks import RatingRequest, Task, TaskRating, is_finished_or_asking
from piecework_schemas.traces import AttemptLog, Routing, Trace

#: Below the minute after which many proxies cut an idle connection.
_WAIT_SECONDS = 30
_POLL_PAUSE_SECONDS = 0.1
_PAGE_ITEMS = 100
T = TypeVar("T")


class TaskOptions(TypedDict, total=False):
    """The options of a `TaskRequest`, as plain values."""

    max_price: Money | Decimal | str | None
    prefer: Preset | Mapping[str, float]
    agent: str | None
    version: str | None
    allow: Sequence[str]
    deny: Sequence[str]
    max_latency_seconds: float | None
    min_quality: float | None
    trials: bool
    agree: Literal[1, 2]
    facts: Sequence[str]
    checks: Mapping[str, Mapping[str, Any]]
    on_failure: Literal["skip", "rollback"]
    deadline_seconds: float | None
    conversation: str | None
    after: str | None
    metadata: Mapping[str, str]


class OrderOptions(TaskOptions, total=False):
    idempotency_key: str | None


class KeyTerms(TypedDict, total=False):
    """What bounds a key."""

    #: Such as `{"amount": "5.00", "period": "day"}`.
    budget: Mapping[str, Money | Decimal | str] | None
    #: With a time zone.
    expires_at: datetime | str | None


class AccountSettings(TypedDict, total=False):
    """What an account sets for itself. `None` clears a setting."""

    deny: Sequence[str] | None
    prefer: Preset | Mapping[str, float] | None
    max_price: Money | Decimal | str | None
    time_zone: str
    low_balance: Money | Decimal | str | None


def call_request(capability: str, input: Mapping[str, Any], options: TaskOptions) -> TaskRequest:
    """The request for one capability, with its options checked."""
    refuse_bytes(input)
    return _task_request({"capability": capability, "input": dict(input), **options})


def order(
    kind: str, asked: object, input: Mapping[str, Any], options: OrderOptions
) -> Exchange[Task]:
    """Run a task. `kind` is the request's key, such as "capability" or "goal", for `asked`."""
    terms = {kind: asked, "input": dict(input), **options}
    terms.pop("idempotency_key", None)
    return run(_task_request(terms), options.get("idempotency_key"))


def run(request: TaskRequest, idempotency_key: str | None) -> Exchange[Task]:
    task = yield from submit(request, idempotency_key, _WAIT_SECONDS)
    return task if is_finished_or_asking(task) else (yield from wait(task.id, reached=True))


def submit(request: TaskRequest, idempotency_key: str | None, wait_seconds: int) -> Exchange[Task]:
    key = idempotency_key_or_new(idempotency_key)
    post = replace(_post_request("tasks", request), idempotency_key=key, wait_seconds=wait_seconds)
    return fetch(post, Task)


def quote(request: TaskRequest) -> Exchange[Quote]:
    """A quote is safe to repeat, except for a goal, which uses up the daily LLM allowance."""
    return fetch(replace(_post_request("quotes", request), is_idempotent=not request.goal), Quote)


def acceptance(offer: Quote | str) -> TaskRequest:
    return _task_request({"quote": offer.id if isinstance(offer, Quote) else offer})


def wait(task_id: str, *, reached: bool = False) -> Exchange[Task]:
    poll = Request("GET", path("tasks", task_id), wait_seconds=_WAIT_SECONDS)
    for polls in range(int(limits.TASK_SECONDS / _POLL_PAUSE_SECONDS)):
        task = yield from fetch(poll, Task, reached=reached or polls > 0)
        if is_finished_or_asking(task):
            return task
        yield _POLL_PAUSE_SECONDS
    raise PieceworkError(f"{task_id} is still running, past the longest time that a task may take.")


def get_task(task_id: str, *, reached: bool = False) -> Exchange[Task]:
    return fetch(Request("GET", path("tasks", task_id)), Task, reached=reached)


def reply(
    task_id: str,
    message: str,
    input: Mapping[str, Any] | None,
    step: str | None,
    question: str | None,
    waits: bool,
) -> Exchange[Task]:
    """A reply is not safe to repeat, so the long poll is a separate request that is."""
    given = {"message": message, "input": dict(input or {}), "step": step, "question": question}
    answer = wire.convert(given, Reply)
    task = yield from fetch(Request("POST", path("tasks", task_id, "reply"), _body(answer)), Task)
    return (
        task
        if is_finished_or_asking(task) or not waits
        else (yield from wait(task_id, reached=True))
    )


def cancel(task_id: str) -> Exchange[Task]:
    return fetch(Request("POST", path("tasks", task_id, "cancel"), is_idempotent=True), Task)


def erase(task_id: str) -> Exchange[Task]:
    return fetch(Request("POST", path("tasks", task_id, "erase"), is_idempotent=True), Task)


def trace(trace_id: str) -> Exchange[Trace]:
    return fetch(Request("GET", path("traces", trace_id)), Trace)


def attempt_log(attempt_id: str) -> Exchange[AttemptLog]:
    return fetch(Request("GET", path("attempts", attempt_id, "log")), AttemptLog)


def routing(task_id: str) -> Exchange[list[Routing]]:
    page = yield from fetch(Request("GET", path("tasks", task_id, "routing")), Page[Routing])
    return page.items


def rate(task_id: str, stars: int) -> Exchange[TaskRating]:
    body = encode_body(wire.convert({"stars": stars}, RatingRequest))
    return fetch(Request("POST", path("tasks", task_id, "rating"), body), TaskRating)


def page(
    where: str, kind: type[T], query: Mapping[str, object], cursor: str | None
) -> Exchange[Page[T]]:
    asked = Request("GET", where, query={**query, "limit": _PAGE_ITEMS, "cursor": cursor})
    return fetch(asked, Page[kind])  # type: ignore[valid-type]


def update_account(settings: AccountSettings) -> Exchange[Account]:
    terms: dict[str, object] = dict(settings)
    for name in ("max_price", "low_balance"):
        if terms.get(name) is not None:
            terms[name] = parse_amount(name, terms[name])
    body = encode_body(wire.convert(terms, AccountChange))
    return fetch(Request("PATCH", path("account"), body, is_idempotent=True), Account)


def idempotency_key_or_new(key: str | None) -> str:
    """The caller's idempotency key, or a new one."""
    if key is None:
        return secrets.token_hex(16)
    fits = 0 < len(key) <= limits.IDEMPOTENCY_KEY_CHARS
    if not (fits and key.isascii() and key.isprintable() and key == key.strip()):
        raise InvalidRequest(
            f"An idempotency key is 1 to {limits.IDEMPOTENCY_KEY_CHARS} printable ASCII "
            "characters, with no space at either end."
        )
    return key


def _task_request(terms: Mapping[str, object]) -> TaskRequest:
    if (cap := terms.get("max_price")) is not None:
        terms = {**terms, "max_price": parse_amount("max_price", cap)}
    return wire.convert(terms, TaskRequest)


def _post_request(collection: str, request: TaskRequest) -> Request:
    seconds = SLOW_ANSWER_SECONDS if request.goal else ANSWER_SECONDS
    return Request("POST", path(collection), _body(request), answer_seconds=seconds)


def refuse_bytes(input: Mapping[str, Any]) -> None:
    """Bytes would be sent as Base64, which fits any text field, so the task would be charged."""
    for name, value in input.items():
        items = value if isinstance(value, list | tuple) else (value,)
        if any(isinstance(item, bytes | bytearray | memoryview) for item in items):
            raise InvalidInput(
                f"input.{name}: JSON has no bytes. Give text, as from .decode() or "
                "base64.b64encode(...).decode(), or for a file field the id of an upload."
            )


def _body(request: TaskRequest | Reply) -> bytes:
    refuse_bytes(request.input)
    if len(body := encode_body(request)) > limits.TASK_BYTES:
        raise TooLarge(
            f"The request is {len(body):,} bytes as JSON, and the limit is {limits.TASK_BYTES:,}. "
            + SEND_AS_FILE
        )
    return body


def upload(content: bytes, name: str, media_type: str | None) -> Exchange[File]:
    if len(content) > limits.FILE_BYTES:
        raise TooLarge(f"A file may have {limits.FILE_BYTES:,} bytes at most.")
    headers = {
        "Content-Type": _checked_media_type(media_type) if media_type else _guess_media_type(name)
    }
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


def _checked_media_type(media_type: str) -> str:
    if not (media_type.isascii() and media_type.isprintable() and "/" in media_type):
        raise InvalidRequest(f'{quoted(media_type)} is not a media type, like "application/pdf".')
    return media_type.strip()


def _guess_media_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type(name)
    return media_type if media_type and not compression else "application/octet-stream"


def listing_path(name: str, *rest: str) -> str:
    return path(*listing_segments(name), *rest)


def listing_segments(name: str) -> tuple[str, ...]:
    if name.count("/") != 1:
        raise InvalidRequest(
            f'{quoted(name)} is not a listing. Write ACCOUNT/NAME, like "acme/page-reader".'
        )
    return ("agents", *name.split("/"))


def publish(manifest: Manifest) -> Exchange[Listing]:
    """Safe to repeat: publishing an unchanged version again changes nothing."""
    post = Request("POST", path("agents"), wire.encode(manifest), is_idempotent=True)
    return fetch(post, Listing)


def release(name: str, action: str, **body: object) -> Exchange[Listing]:
    """It is not retried, since a second rollback would go back a second version."""
    return fetch(Request("POST", listing_path(name, action), wire.encode(body)), Listing)


def edit_listing(name: str, changes: Mapping[str, object]) -> Exchange[Listing]:
    body = wire.encode(wire.convert(wire.to_plain(dict(changes)), ListingEdit))
    return fetch(Request("PATCH", listing_path(name), body, is_idempotent=True), Listing)


def set_price(name: str, capability: str, parts: Mapping[str, object]) -> Exchange[Listing]:
    body = wire.encode(wire.convert(wire.to_plain(dict(parts)), PriceChange))
    target = listing_path(name, "prices", capability)
    return fetch(Request("PATCH", target, body, is_idempotent=True), Listing)


def delete_listing(name: str) -> Exchange[None]:
    return fetch(Request("DELETE", listing_path(name)), NoneType)


def get_listing(name: str) -> Exchange[Listing]:
    return fetch(Request("GET", listing_path(name)), Listing)


def credentials(name: str, version: str, instance: str | None) -> Exchange[Credentials]:
    body = wire.encode(CredentialsRequest(version, instance))
    return fetch(Request("POST", listing_path(name, "credentials"), body), Credentials)
