"""How a listing is shown and tried. It belongs to no version, so it may change at any time."""

from base64 import b64encode
from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType

from piecework_schemas import limits
from piecework_schemas.errors import TooLarge
from piecework_schemas.names import Readme, Title

Category = Literal[
    "assistants",
    "code",
    "commerce",
    "data",
    "documents",
    "finance",
    "media",
    "productivity",
    "research",
    "text",
    "travel",
    "web",
]
CATEGORIES: tuple[Category, ...] = get_args(Category)
Categories = Annotated[tuple[Category, ...], Meta(max_length=limits.CATEGORIES_PER_LISTING)]
Icon = Annotated[
    str,
    Meta(max_length=2 * limits.ICON_BYTES),
    Meta(description="A PNG, JPEG, WebP or GIF image in base64, alone or as a `data:` URL."),
]
_Calls = Annotated[int, Meta(ge=1, le=limits.FREE_CALLS)]


class FreeCalls(Struct, frozen=True, forbid_unknown_fields=True):
    """Calls that cost a customer nothing, and earn the seller nothing."""

    per_customer: Annotated[_Calls, Meta(description="The results that each account gets free.")]
    per_day: Annotated[
        _Calls, Meta(description="The most that all customers together may start in a UTC day.")
    ] = 100


class ListingEdit(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is left out stays as it is, and null removes it."""

    title: Title | UnsetType | None = UNSET
    readme: Readme | UnsetType | None = UNSET
    icon: Icon | UnsetType | None = UNSET
    categories: Categories | UnsetType | None = UNSET
    free_calls: FreeCalls | UnsetType | None = UNSET


#: These keys of a manifest are no part of its version.
PRESENTATION_KEYS = ListingEdit.__struct_fields__


class ShownExample(Struct, frozen=True, kw_only=True):
    """One of a listing's examples, with its output."""

    capability: str
    input: dict[str, Any]
    output: dict[str, Any]
    produced_at: Annotated[
        datetime | None,
        Meta(
            description="When the serving version gave this output to the marketplace. Null if "
            "its seller wrote it."
        ),
    ]


def encode_icon(content: bytes, field: str = "icon") -> str:
    if len(content) > limits.ICON_BYTES:
        raise TooLarge(f"{field}: it may have {limits.ICON_BYTES:,} bytes at most.")
    return b64encode(content).decode()
