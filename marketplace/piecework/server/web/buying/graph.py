"""The graph of a quote's or a task's steps, laid out in columns from left to right.

Sizes are in pixels, and `buying.css` has the same heights.
"""

from collections import defaultdict
from itertools import groupby
from math import ceil
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from piecework.server.tasks.state import StepState, TaskState
from piecework.server.tasks.views import runs_of
from piecework.server.web.titles import Titles
from piecework_schemas.quotes import Quote, QuotedStep

_MOST_ROWS = 5
_BOX_WIDTH = 280
_COLUMN_GAP = 52
_ROW_GAP = 16
_HEAD_HEIGHT = 62
_ROW_HEIGHT = 30
_RUNS_PER_LINE = 25
_RUN_LINE_HEIGHT = 10
_RUNS_PADDING = 10
_MARGIN = 4


class AgentRow(NamedTuple):
    agent: str
    #: An attempt's outcome, the status of the one under way, "chosen" or "fallback".
    role: str
    times: int = 1


class Node(Struct, frozen=True, kw_only=True):
    name: str
    capability: str
    depends_on: tuple[str, ...]
    #: A step's status, or "quoted".
    status: str
    amount: int
    seconds: float
    rows: list[AgentRow]
    #: The status of each run of a step with `for_each`. These have no box of their own.
    runs: list[str] = []

    @property
    def has_own_name(self) -> bool:
        return self.name != self.capability.replace(".", "-")


def nodes_of_quote(quote: Quote) -> list[Node]:
    return [_quote_node(step) for step in quote.steps]


def nodes_of_task(state: TaskState) -> list[Node]:
    return [_task_node(step, state) for step in state.steps if step.item is None]


def _quote_node(step: QuotedStep) -> Node:
    return Node(
        name=step.name,
        capability=step.capability,
        depends_on=step.depends_on,
        status="quoted",
        amount=step.expected,
        seconds=step.expected_seconds,
        rows=[
            AgentRow(step.agent, "chosen"),
            *(AgentRow(agent, "fallback") for agent in step.fallbacks),
        ],
        runs=["pending"] * step.runs if step.runs > 1 else [],
    )


def _task_node(step: StepState, state: TaskState) -> Node:
    states = runs_of(step, state) if step.is_group else [step]
    runs, attempts = [run.shown for run in states], [t for run in states for t in _attempts(run)]
    in_order = sorted(attempts, key=attempts.index) if step.is_group else attempts
    return Node(
        name=step.shown.name,
        capability=step.shown.capability,
        depends_on=step.shown.depends_on,
        status=step.shown.status,
        amount=sum(run.charge.total for run in runs),
        seconds=max((run.seconds for run in runs), default=0),
        rows=[AgentRow(*same, len(list(each))) for same, each in groupby(in_order)][-_MOST_ROWS:],
        runs=[run.status for run in runs] if step.is_group else [],
    )


def _attempts(step: StepState) -> list[tuple[str, str]]:
    attempts: list[tuple[str, str]] = [(each.agent, each.outcome) for each in step.shown.attempts]
    if step.shown.agent and step.shown.status in ("executing", "verifying"):
        attempts.append((step.shown.agent, step.shown.status))
    return attempts


class Cell(Struct, eq=False):
    """A step's box or, with no node, a gap through which edges cross a column."""

    node: Node | None
    column: int
    #: The cells in the previous column from which an edge leads here.
    sources: list["Cell"]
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
    #: The status of the step that the edge comes from.
    status: str


class Graph(Struct, frozen=True):
    boxes: list[Cell]
    edges: list[Edge]
    titles: dict[str, str]
    columns: int
    width: int
    height: int

    def title_of(self, step: str) -> str:
        """The title of a step's box, with a `for_each` run's `[N]` or a second result's `#2`."""
        name = step.partition("[")[0].partition("#")[0]
        return self.titles.get(name, name) + step.removeprefix(name).replace("#", " #")


def lay_out(nodes: list[Node], titles: Titles) -> Graph:
    """`nodes` must be in topological order."""
    columns = _in_columns(nodes)
    height = max(map(_height_of, columns)) + 2 * _MARGIN
    for column in columns:
        _stack(column, height)
    cells = [cell for column in columns for cell in column]
    edges = [_edge(source, cell) for cell in cells for source in cell.sources]
    boxes = [cell for cell in cells if cell.node]
    named = {
        n.name: n.name if n.has_own_name else titles.of_capability(n.capability) for n in nodes
    }
    return Graph(boxes, edges, named, len(columns), columns[-1][0].right + _MARGIN, height)


def _in_columns(nodes: list[Node]) -> list[list[Cell]]:
    columns: defaultdict[int, list[Cell]] = defaultdict(list)
    #: By step, its box and then the gaps that its edges run through.
    trails: dict[str, list[Cell]] = {}
    for node, parents in zip(nodes, _nearest_parents(nodes), strict=True):
        column = max((trails[name][0].column + 1 for name in parents), default=0)
        sources = [_reach(trails[name], column - 1) for name in parents]
        trails[node.name] = [Cell(node, column, sources, _box_height(node))]
    for trail in trails.values():
        for cell in trail:
            columns[cell.column].append(cell)
    return [columns[number] for number in sorted(columns)]


def _nearest_parents(nodes: list[Node]) -> list[list[str]]:
    """The transitive reduction: an edge is left out if a longer path implies it."""
    ancestors: dict[str, set[str]] = {}
    nearest = []
    for node in nodes:
        implied = {name for parent in node.depends_on for name in ancestors[parent]}
        ancestors[node.name] = implied.union(node.depends_on)
        nearest.append([name for name in node.depends_on if name not in implied])
    return nearest


def _reach(trail: list[Cell], column: int) -> Cell:
    for next in range(trail[-1].column + 1, column + 1):
        trail.append(Cell(None, next, [trail[-1]]))
    return trail[column - trail[0].column]


def _box_height(node: Node) -> int:
    lines = ceil(len(node.runs) / _RUNS_PER_LINE)
    runs = lines * _RUN_LINE_HEIGHT + _RUNS_PADDING if lines else 0
    return _HEAD_HEIGHT + runs + len(node.rows) * _ROW_HEIGHT


def _height_of(column: list[Cell]) -> int:
    return sum(cell.height + _ROW_GAP for cell in column) - _ROW_GAP


def _stack(column: list[Cell], height: int) -> None:
    """Centre a column, and sort it by the cells' sources, so that few edges cross."""
    column.sort(key=lambda cell: fmean([source.middle for source in cell.sources] or [0]))
    top = (height - _height_of(column)) // 2
    for cell in column:
        cell.middle = top + cell.height // 2
        top += cell.height + _ROW_GAP


def _edge(source: Cell, target: Cell) -> Edge:
    bend, start, end = source.right + _COLUMN_GAP // 2, source.middle, target.middle
    curve = f"M{source.right} {start}C{bend} {start} {bend} {end} {target.left - 8} {end}"
    onwards = f"H{target.left - 2}m-5-5l5 5-5 5" if target.node else f"H{target.right}"
    while not source.node:
        [source] = source.sources
    return Edge(curve + onwards, source.node.status)
