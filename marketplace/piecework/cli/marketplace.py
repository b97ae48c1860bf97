"""The client that commands talk through."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from piecework.sdk.client import Client, Method

T = TypeVar("T")


def connect() -> "Client":
    """The command's one client, set up from the environment. It closes when the command ends."""
    from piecework.sdk.client import Client

    context = click.get_current_context()
    if __name__ not in context.meta:
        context.meta[__name__] = context.with_resource(Client())
    client: Client = context.meta[__name__]
    return client


def request(
    method: "Method", kind: type[T], *segments: str, body: object = None, **query: object
) -> T:
    """Use a route that the client has no method for. Each segment stays one part of the path."""
    from piecework.sdk.exchanges import path

    return connect().request(method, path(*segments), kind, body=body, query=query)


def listed(kind: type[T], *segments: str) -> Iterator[T]:
    """The items of such a route's list."""
    from piecework.sdk.exchanges import path
    from piecework.sdk.paging import items

    return items(connect(), path(*segments), kind)


def listing_name(given: str) -> str:
    """ACCOUNT/NAME. A bare name stands for one of the account's own."""
    return given if "/" in given else f"{connect().account().name}/{given}"


def listing_segments(given: str) -> tuple[str, ...]:
    from piecework.sdk.listing_exchanges import listing_segments

    return listing_segments(listing_name(given))
