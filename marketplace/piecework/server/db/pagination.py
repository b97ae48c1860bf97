"""Keyset pagination. A cursor is a checksum followed by the last item's sort key."""

from collections.abc import Callable, Iterable
from heapq import nsmallest
from typing import Any, TypeVar
from zlib import crc32

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, Select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_schemas.errors import InvalidRequest
from piecework_schemas.pages import Page

T = TypeVar("T")
View = TypeVar("View")


class PageRequest(Struct, frozen=True):
    cursor: str | None
    limit: int


async def newest_first(
    connection: AsyncConnection,
    query: Select[*tuple[Any, ...]],
    id: ColumnElement[str],
    window: PageRequest,
    view: Callable[[Row[*tuple[Any, ...]]], View],
) -> Page[View]:
    """A page of rows, each of which has an `id`. Ids sort by time."""
    if window.cursor:
        query = query.where(id < key_in(window.cursor))
    rows = (await connection.execute(query.order_by(id.desc()).limit(window.limit + 1))).all()
    return _page(list(rows), lambda row: row.id, window, view)


def by_name(
    items: Iterable[T], name: Callable[[T], str], window: PageRequest, view: Callable[[T], View]
) -> Page[View]:
    """A page of what is in memory."""
    last = key_in(window.cursor) if window.cursor else ""
    later = (item for item in items if name(item) > last)
    return _page(nsmallest(window.limit + 1, later, key=name), name, window, view)


def _page(
    items: list[T], key: Callable[[T], str], window: PageRequest, view: Callable[[T], View]
) -> Page[View]:
    shown = items[: window.limit]
    cursor = cursor_at(key(shown[-1])) if items[len(shown) :] else None
    return Page([view(item) for item in shown], cursor)


def bad_cursor() -> InvalidRequest:
    return InvalidRequest("cursor must be the `next` of the page before. Leave it out to begin.")


def cursor_at(key: str) -> str:
    return f"{crc32(key.encode()):08x}.{key}"


def key_in(cursor: str) -> str:
    key = cursor.partition(".")[2]
    if cursor != cursor_at(key):
        raise bad_cursor()
    return key
