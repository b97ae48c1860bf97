"""Labels: a task's `metadata`, what was spent under each label, and budgets by label."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import LabelKey, LabelValue

#: In a query string, a filter by label is `metadata.KEY=VALUE`.
LABEL_PREFIX = "metadata."
#: The key under which each task that a schedule orders has that schedule's id.
SCHEDULE_LABEL = "piecework.schedule"

Metadata = Annotated[
    dict[LabelKey, LabelValue],
    Meta(
        max_length=limits.METADATA_KEYS,
        description="Your own labels, to find tasks and attribute spending. No seller sees them.",
    ),
]


def parse_labels(texts: Iterable[str]) -> dict[str, str]:
    """Reads labels that were typed as `KEY=VALUE`."""
    labels: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise InvalidRequest(f"metadata: {quoted(text)} is not KEY=VALUE, like user=alice.")
        if labels.setdefault(key, value) != value:
            raise InvalidRequest(f"metadata: {quoted(key)} is given twice. A key has one value.")
    return labels


class LabelUsageQuery(Struct, frozen=True):
    key: LabelKey
    value: LabelValue | None


class LabelUse(Struct, kw_only=True):
    """What was spent under one value of a key."""

    value: Annotated[
        str | None, Meta(description="Null in a total, and for the tasks without the key.")
    ]
    steps: Annotated[int, Meta(description="The steps that were charged, with the free ones.")]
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
    items: Annotated[list[LabelUse], Meta(description="In the order of their values.")]
    next: Annotated[str | None, Meta(description="The `cursor` of the next page, if any.")]
