"""What the platform has measured of a listing."""

from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas.money import Money
from piecework_schemas.preferences import Preset


class Scores(Struct, frozen=True, kw_only=True):
    """Three scores from 0 to 1, where more is better, and the figures behind them.

    A figure is None until there is something to measure it on.
    """

    speed: float | None
    quality: float
    cost: float
    p50_seconds: float | None
    p95_seconds: float | None
    verified_rate: float | None
    mean_charge: Money | None
    near_ceiling: Annotated[
        float | None,
        Meta(
            description="The share of bills that had overage and came within a tenth of the "
            "ceiling."
        ),
    ]
    samples: int
    ratings: int


class Standing(Struct, frozen=True):
    """An offer's place under one preset, were every rival running and free."""

    prefer: Preset
    rank: Annotated[int | None, Meta(description="From 1; None while it is cooling down.")]
    among: int
    advice: list[str]
