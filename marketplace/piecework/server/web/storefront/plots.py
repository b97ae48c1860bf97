"""The geometry of a plot of rivals. Places are percentages from its top left corner."""

from collections.abc import Callable, Sequence
from math import ceil, dist, floor, log10

from msgspec import Struct

#: Dots that are nearer than this would hide each other.
_NEAR = 2.5
_MOST_SIDE_BY_SIDE = 4
#: Keeps a dot off the plot's edges.
_INSET = 4
_TICKS = 5


class Point(Struct, frozen=True):
    #: Its row of the table.
    number: int
    name: str
    across: float
    up: float
    is_measured: bool


class Dot(Struct, frozen=True):
    point: Point
    x: float
    y: float
    #: How many dots it is set aside by, for those that have its place already.
    aside: int


class Plot(Struct, frozen=True):
    dots: list[Dot]
    #: For each tick its value and its place.
    across: list[tuple[float, float]]
    up: list[tuple[float, float]]


class Axis(Struct, frozen=True):
    ticks: list[float]
    stretch: Callable[[float], float]

    def place(self, value: float) -> float:
        low, high = self.stretch(self.ticks[0]), self.stretch(self.ticks[-1])
        share = (self.stretch(max(value, self.ticks[0])) - low) / (high - low)
        return round(_INSET + share * (100 - 2 * _INSET), 1)


def ratio_axis(values: Sequence[float], least: float) -> Axis:
    """Logarithmic, since only ratios of prices and times count. Zero sits at its start."""
    powers = [log10(max(value, least)) for value in values if value > 0] or [log10(least)]
    low = floor(min(powers))
    high = max(ceil(max(powers)), low + 1)
    step = ceil((high - low) / (_TICKS - 1))
    return Axis([10.0**power for power in range(low, high + step, step)], log10)


def score_axis(values: Sequence[float]) -> Axis:
    low = min(floor(min(values) * 5) / 5, 0.8)
    return Axis([low, (low + 1) / 2, 1], float)


def plot_of(points: Sequence[Point], across: Axis, up: Axis) -> Plot:
    dots: list[Dot] = []
    for point in points:
        x, y = across.place(point.across), round(100 - up.place(point.up), 1)
        crowd = sum(dist((dot.x, dot.y), (x, y)) < _NEAR for dot in dots)
        dots.append(Dot(point, x, y, min(crowd, _MOST_SIDE_BY_SIDE - 1)))
    return Plot(
        dots,
        [(tick, across.place(tick)) for tick in across.ticks],
        [(tick, round(100 - up.place(tick), 1)) for tick in up.ticks],
    )
