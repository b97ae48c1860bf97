"""One page of a list."""

from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Page(Struct, Generic[T]):
    """Some items, and the `cursor` that gets the next ones, or null at the end."""

    items: list[T]
    next: str | None = None
