"""Labels: a task's `metadata`, what was spent under each label, and budgets by label."""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.money import Money
from piecework_schemas.names import LabelKey, LabelValue

Metadata = Annotated[
    dict[LabelKey, LabelValue],
    Meta(
        max_length=limits.METADATA_KEYS,
        description="Your own labels, to find tasks and attribute spending. No seller sees them.",
    ),
]


class LabelUse(Struct, kw_only=True):
    """What was spent under one value of a key."""

    value: Annotated[
        str | None, Meta(description="Null in a total, and for the tasks without the key.")
    ]
    tasks: Annotated[int, Meta(description="The tasks that were charged, even nothing.")]
    charged: Money
    refunded: Money
    compensation: Money
    net: Annotated[Money, Meta(description="`charged`, less `refunded` and `compensation`.")]


class LabelUsage(Struct, kw_only=True):
    """An account's spending over some days, by the values of one key of `metadata`."""

    key: str
    currency: str
    time_zone: str
    first_day: date
    last_day: date
    total: Annotated[LabelUse, Meta(description="Of every page, and with `unlabelled`.")]
    unlabelled: LabelUse
    items: Annotated[list[LabelUse], Meta(description="The highest `net` first.")]
    next: Annotated[str | None, Meta(description="The `cursor` of the next page, if any.")]
