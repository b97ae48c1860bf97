"""Lists, a page at a time. A cursor is the sort key of the last item given."""

from collections.abc import Callable, Iterable
from heapq import nsmallest
from typing import Any, TypeVar

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, Select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_schemas.pages import Page

T = TypeVar("T")
View = TypeVar("View")


class Window(Struct, frozen=True):
    cursor: str | None
    limit: int


async def newest_first(
    connection: AsyncConnection,
    query: Select[*tuple[Any, ...]],
    id: ColumnElement[str],
    window: Window,
    view: Callable[[Row[*tuple[Any, ...]]], View],
) -> Page[View]:
    """A page of rows, each of which has an `id`. Ids sort by time."""
    if window.cursor:
        query = query.where(id < window.cursor)
    rows = (await connection.execute(query.order_by(id.desc()).limit(window.limit + 1))).all()
    return _page(list(rows), lambda row: row.id, window, view)


def by_name(
    items: Iterable[T], name: Callable[[T], str], window: Window, view: Callable[[T], View]
) -> Page[View]:
    """A page of what is in memory."""
    later = (item for item in items if name(item) > (window.cursor or ""))
    return _page(nsmallest(window.limit + 1, later, key=name), name, window, view)


def _page(
    items: list[T], key: Callable[[T], str], window: Window, view: Callable[[T], View]
) -> Page[View]:
    shown = items[: window.limit]
    return Page([view(item) for item in shown], key(shown[-1]) if items[len(shown) :] else None)
