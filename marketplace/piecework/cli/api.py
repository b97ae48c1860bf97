"""How commands call the HTTP API: one shared client, and helpers for routes and lists."""

import atexit
import gc
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from piecework.sdk.client.sync_client import Client, Method

T = TypeVar("T")


def connect() -> "Client":
    """The command's one client. It closes when the command ends."""
    from piecework.sdk.client.sync_client import Client

    context = click.get_current_context()
    if __name__ not in context.meta:
        # Collecting garbage on the way out would take a fifth of a short command's time.
        atexit.register(gc.freeze)
        context.meta[__name__] = context.with_resource(Client())
    client: Client = context.meta[__name__]
    return client


def request(
    method: "Method", kind: type[T], *segments: str, body: object = None, **query: object
) -> T:
    """Use a route that the client has no method for. Each segment stays one part of the path."""
    from piecework.sdk.client.transport import path

    return connect().request(method, path(*segments), kind, body=body, query=query)


def post_once(kind: type[T], *segments: str, body: object, idempotency_key: str | None) -> T:
    """POST with an idempotency key, generated if need be, so a retry cannot move money twice."""
    from piecework.sdk.client.requests import idempotency_key_or_new
    from piecework.sdk.client.transport import path

    key = idempotency_key_or_new(idempotency_key)
    return connect().request("POST", path(*segments), kind, body=body, idempotency_key=key)


def list_items_at(kind: type[T], *segments: str, **query: object) -> Iterator[T]:
    """Iterate over a paginated route that the client has no method for."""
    from piecework.sdk.client.sync_client import paginate
    from piecework.sdk.client.transport import path

    return paginate(connect(), path(*segments), kind, **query)


def take(items: Iterable[T], limit: int | None) -> list[T]:
    """The first `limit` items. If there are more, a note follows on standard error."""
    found = list(islice(items, limit and limit + 1))
    if limit and len(found) > limit:
        note = f"There are more than these {limit:,}. Use --limit N, or --all."
        click.get_current_context().call_on_close(partial(click.echo, note, err=True))
    return found[:limit]


def listing_name(given: str) -> str:
    """ACCOUNT/NAME. A bare name stands for one of the account's own."""
    return given if "/" in given else f"{connect().account().name}/{given}"


def listing_segments(given: str) -> tuple[str, ...]:
    from piecework.sdk.client.requests import listing_segments

    return listing_segments(listing_name(given))
