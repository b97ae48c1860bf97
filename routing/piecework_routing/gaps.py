"""What keeps one offer behind another, measure by measure."""

from math import log
from typing import Literal

from piecework_routing.estimates import QUALITY_POWER, Estimate, success_power
from piecework_routing.tallies import log_seconds
from piecework_schemas.preferences import Weights

Measure = Literal["cost", "speed", "reliability", "marks"]
#: A gap in penalty of less than this is too small to name.
NEGLIGIBLE = 0.005


def gaps(behind: Estimate, ahead: Estimate, weights: Weights) -> dict[Measure, float]:
    """Each measure's part in the difference of the two penalties."""
    grades = (ahead.quality / ahead.success) / (behind.quality / behind.success)
    return {
        "cost": weights.cost * log((behind.cost + 1) / (ahead.cost + 1)),
        "speed": weights.speed * (log_seconds(behind.seconds) - log_seconds(ahead.seconds)),
        "reliability": success_power(weights) * log(ahead.success / behind.success),
        "marks": weights.quality * QUALITY_POWER * log(grades),
    }


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
