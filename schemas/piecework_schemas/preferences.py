"""What a customer values when rivals offer the same capability."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Preset = Literal["balanced", "speed", "quality", "cost"]
_Weight = Annotated[float, Meta(ge=0, le=1_000_000)]


class Weights(Struct, frozen=True, forbid_unknown_fields=True):
    """How much each measure matters. Only the proportions count."""

    speed: _Weight = 0.0
    quality: _Weight = 0.0
    cost: _Weight = 0.0

    def __post_init__(self) -> None:
        if not self.speed + self.quality + self.cost:
            raise ValueError("at least one of speed, quality and cost must be above 0")


Preference = Preset | Weights
