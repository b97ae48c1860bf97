"""A list of the API, read page by page as its items are wanted."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

from piecework_schemas.pages import Page

if TYPE_CHECKING:
    from piecework.sdk.client import Client

T = TypeVar("T")

_PAGE_ITEMS = 100


def items(client: "Client", where: str, kind: type[T], **query: object) -> Iterator[T]:
    page_kind = Page[kind]  # type: ignore[valid-type]
    query |= {"limit": _PAGE_ITEMS}
    page = client.request("GET", where, page_kind, query=query)
    yield from page.items
    while page.next is not None:
        page = client.request("GET", where, page_kind, query=query | {"cursor": page.next})
        yield from page.items
