"""One page of a list."""

from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Page(Struct, Generic[T]):
    """Some items of a list."""

    items: list[T]
    #: The `cursor` for the next page, or null at the end.
    next: str | None = None
