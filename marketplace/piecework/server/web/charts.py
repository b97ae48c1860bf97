"""The geometry of charts: bars and lines over time, and scatter plots that compare listings.

The templates draw them as SVG. Coordinates are percentages from the top left corner.
"""

from collections.abc import Callable, Mapping, Sequence
from math import ceil, dist, floor, log10
from typing import Literal

from msgspec import Struct

_ROUND_TOPS = (1, 2, 4, 6, 8, 10)
_BAR_SHARE = 0.7
#: Dots that are nearer than this would hide each other.
_NEAR = 2.5
_MOST_SIDE_BY_SIDE = 4
#: Keeps a dot off the plot's edges.
_INSET = 4
_TICKS = 5


class Bar(Struct, frozen=True):
    series: int
    x: float
    y: float
    width: float
    height: float


class Chart(Struct, frozen=True):
    #: The values at its top, middle and bottom.
    ticks: tuple[float, float, float]
    bars: list[Bar]
    #: For each series, the `d` of an SVG path.
    lines: list[str]


def chart_of(series: Mapping[str, Sequence[float | None]], kind: Literal["bars", "lines"]) -> Chart:
    """Bars are stacked, and a line skips values of None. Nothing is drawn below zero."""
    columns = [[max(0, each or 0) for each in at] for at in zip(*series.values(), strict=True)]
    top = _round_top(max(map(sum if kind == "bars" else max, columns), default=0))
    step = 100 / max(1, len(columns))
    if kind == "lines":
        return Chart((top, top / 2, 0), [], [_line(each, step, top) for each in series.values()])
    bars = [bar for at, column in enumerate(columns) for bar in _stack(column, at, step, top)]
    return Chart((top, top / 2, 0), bars, [])


def _round_top(most: float) -> float:
    """A round top for the axis. Its half is round too, and is whole if the values are."""
    if most <= 0:
        return 2
    scale: float = 10 ** floor(log10(most))
    top = next(top * scale for top in _ROUND_TOPS if top * scale >= most)
    return 2 if top == 1 else top


def _stack(column: list[float], at: int, step: float, top: float) -> list[Bar]:
    x, foot, bars = (at + (1 - _BAR_SHARE) / 2) * step, 100.0, []
    for number, value in enumerate(column):
        if value:
            height = max(0.6, value / top * 100)
            foot -= height
            sizes = (x, foot, step * _BAR_SHARE, height)
            bars.append(Bar(number, *(round(size, 2) for size in sizes)))
    return bars


def _line(values: Sequence[float | None], step: float, top: float) -> str:
    """The path begins with a segment of no length, so that a single value shows as a dot."""
    points = [
        f"{(at + 0.5) * step:.2f} {100 - max(0, value) / top * 100:.2f}"
        for at, value in enumerate(values)
        if value is not None
    ]
    return f"M{points[0]} L{' '.join(points)}" if points else ""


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
    #: How many dot widths it is shifted by, because earlier dots are in the same position.
    aside: int


class Plot(Struct, frozen=True):
    dots: list[Dot]
    #: For each tick its value and its position.
    across: list[tuple[float, float]]
    up: list[tuple[float, float]]


class Axis(Struct, frozen=True):
    ticks: list[float]
    scale: Callable[[float], float]

    def place(self, value: float) -> float:
        low, high = self.scale(self.ticks[0]), self.scale(self.ticks[-1])
        share = (self.scale(max(value, self.ticks[0])) - low) / (high - low)
        return round(_INSET + share * (100 - 2 * _INSET), 1)


def ratio_axis(values: Sequence[float], least: float) -> Axis:
    """A logarithmic axis, since prices and times compare by ratio. Zero is at its start."""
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
