"""One page of a list."""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

T = TypeVar("T")


class Page(Struct, Generic[T]):
    """Some items of a list."""

    items: list[T]
    next: Annotated[
        str | None, Meta(description="The `cursor` for the next page, or null at the end.")
    ] = None
