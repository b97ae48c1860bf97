"""The geometry of a plot of rivals. Places are percentages from its top left corner."""

from collections.abc import Callable, Sequence
from math import ceil, floor, log10

from msgspec import Struct

_LABELS = 12
#: How much room a label needs, across and down.
_LABEL_ROOM = (45, 7)
#: Keeps a dot off the plot's edges.
_INSET = 4
_TICKS = 4


class Point(Struct, frozen=True):
    name: str
    across: float
    up: float
    is_measured: bool


class Dot(Struct, frozen=True):
    point: Point
    x: float
    y: float
    is_labelled: bool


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
    """The earlier points are labelled, where there is room."""
    dots: list[Dot] = []
    labelled: list[Dot] = []
    for point in points:
        x, y = across.place(point.across), round(100 - up.place(point.up), 1)
        has_room = len(labelled) < _LABELS and not any(_crowds(dot, x, y) for dot in labelled)
        dots.append(Dot(point, x, y, has_room))
        labelled += dots[-1:] if has_room else []
    return Plot(
        dots,
        [(tick, across.place(tick)) for tick in across.ticks],
        [(tick, round(100 - up.place(tick), 1)) for tick in up.ticks],
    )


def _crowds(dot: Dot, x: float, y: float) -> bool:
    return abs(dot.x - x) < _LABEL_ROOM[0] and abs(dot.y - y) < _LABEL_ROOM[1]
