"""Lays a workflow out from left to right, in pixels. `buying.css` has the same heights."""

from collections import defaultdict
from math import ceil
from statistics import fmean

from msgspec import Struct

from piecework.server.web.buying.nodes import Node

_BOX_WIDTH = 280
_COLUMN_GAP = 52
_ROW_GAP = 16
_HEAD_HEIGHT = 62
_ROW_HEIGHT = 30
_RUNS_PER_LINE = 25
_RUN_LINE_HEIGHT = 10
_RUNS_PADDING = 10
_MARGIN = 4


class Place(Struct, eq=False):
    """A step's box or, with no node, a gap through which lines pass a column."""

    node: Node | None
    column: int
    #: The places in the column before from which a line leads here.
    sources: list["Place"]
    height: int = 0
    middle: int = 0

    @property
    def left(self) -> int:
        return _MARGIN + self.column * (_BOX_WIDTH + _COLUMN_GAP)

    @property
    def right(self) -> int:
        return self.left + _BOX_WIDTH

    @property
    def top(self) -> int:
        return self.middle - self.height // 2


class Edge(Struct, frozen=True):
    path: str
    #: That of the step that it comes from.
    status: str


class Graph(Struct, frozen=True):
    boxes: list[Place]
    edges: list[Edge]
    titles: dict[str, str]
    columns: int
    width: int
    height: int

    def title_of(self, step: str) -> str:
        """As its box has it, with the `[N]` of one of its runs."""
        name, bracket, item = step.partition("[")
        return self.titles[name] + bracket + item


def lay_out(nodes: list[Node]) -> Graph:
    """Each node comes after those that it depends on."""
    columns = _in_columns(nodes)
    height = max(map(_height_of, columns)) + 2 * _MARGIN
    for column in columns:
        _stack(column, height)
    places = [place for column in columns for place in column]
    edges = [_edge(source, place) for place in places for source in place.sources]
    boxes = [place for place in places if place.node]
    titles = {node.name: node.title for node in nodes}
    return Graph(boxes, edges, titles, len(columns), columns[-1][0].right + _MARGIN, height)


def _in_columns(nodes: list[Node]) -> list[list[Place]]:
    columns: defaultdict[int, list[Place]] = defaultdict(list)
    #: By step, its box and then the gaps that its lines run through.
    trails: dict[str, list[Place]] = {}
    for node, parents in zip(nodes, _nearest_parents(nodes), strict=True):
        column = max((trails[name][0].column + 1 for name in parents), default=0)
        sources = [_reach(trails[name], column - 1) for name in parents]
        trails[node.name] = [Place(node, column, sources, _box_height(node))]
    for trail in trails.values():
        for place in trail:
            columns[place.column].append(place)
    return [columns[number] for number in sorted(columns)]


def _nearest_parents(nodes: list[Node]) -> list[list[str]]:
    """A line is left out where a longer way says as much."""
    ancestors: dict[str, set[str]] = {}
    nearest = []
    for node in nodes:
        implied = {name for parent in node.depends_on for name in ancestors[parent]}
        ancestors[node.name] = implied.union(node.depends_on)
        nearest.append([name for name in node.depends_on if name not in implied])
    return nearest


def _reach(trail: list[Place], column: int) -> Place:
    for next in range(trail[-1].column + 1, column + 1):
        trail.append(Place(None, next, [trail[-1]]))
    return trail[column - trail[0].column]


def _box_height(node: Node) -> int:
    lines = ceil(len(node.runs) / _RUNS_PER_LINE)
    runs = lines * _RUN_LINE_HEIGHT + _RUNS_PADDING if lines else 0
    return _HEAD_HEIGHT + runs + len(node.rows) * _ROW_HEIGHT


def _height_of(column: list[Place]) -> int:
    return sum(place.height + _ROW_GAP for place in column) - _ROW_GAP


def _stack(column: list[Place], height: int) -> None:
    """Centred, and in the order of their sources, so that few lines cross."""
    column.sort(key=lambda place: fmean([source.middle for source in place.sources] or [0]))
    top = (height - _height_of(column)) // 2
    for place in column:
        place.middle = top + place.height // 2
        top += place.height + _ROW_GAP


def _edge(source: Place, target: Place) -> Edge:
    bend, start, end = source.right + _COLUMN_GAP // 2, source.middle, target.middle
    curve = f"M{source.right} {start}C{bend} {start} {bend} {end} {target.left - 8} {end}"
    onwards = f"H{target.left - 2}m-5-5l5 5-5 5" if target.node else f"H{target.right}"
    while not source.node:
        [source] = source.sources
    return Edge(curve + onwards, source.node.status)
