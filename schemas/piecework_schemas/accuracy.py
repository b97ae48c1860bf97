"""What a listing shows of how right its results are."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

AccuracyStanding = Literal["unchecked", "probation", "trusted", "disputed", "quarantined"]


class AccuracyCounts(Struct, frozen=True):
    """Results that rivals, answer keys, a checker, the judge or a dispute gave a verdict on."""

    checked: int = 0
    wrong: Annotated[int, Meta(description="How many of those were found wrong.")] = 0
