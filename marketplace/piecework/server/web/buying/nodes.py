"""A quote's or a task's steps, each with what its box in the graph says."""

from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from piecework.server.tasks.state import StepState, TaskState
from piecework.server.tasks.views import runs_of
from piecework_schemas.quotes import Quote, QuotedStep

_MOST_ROWS = 5


class Row(NamedTuple):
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
    rows: list[Row]
    #: The status of each run of a step with `for_each`. These have no box of their own.
    runs: list[str] = []

    @property
    def title(self) -> str:
        """Its name, unless that is only made of its capability."""
        is_default = self.name == self.capability.replace(".", "-")
        return self.capability if is_default else self.name


def of_quote(quote: Quote) -> list[Node]:
    return [_quoted(step) for step in quote.steps]


def of_task(state: TaskState) -> list[Node]:
    return [_under_way(step, state) for step in state.steps if step.item is None]


def _quoted(step: QuotedStep) -> Node:
    return Node(
        name=step.name,
        capability=step.capability,
        depends_on=step.depends_on,
        status="quoted",
        amount=step.expected,
        seconds=step.expected_seconds,
        rows=[Row(step.agent, "chosen"), *(Row(agent, "fallback") for agent in step.fallbacks)],
        runs=["pending"] * step.runs if step.runs > 1 else [],
    )


def _under_way(step: StepState, state: TaskState) -> Node:
    states = runs_of(step, state) if step.is_group else [step]
    runs, tries = [run.shown for run in states], [t for run in states for t in _tries(run)]
    in_order = sorted(tries, key=tries.index) if step.is_group else tries
    return Node(
        name=step.shown.name,
        capability=step.shown.capability,
        depends_on=step.shown.depends_on,
        status=step.shown.status,
        amount=sum(run.charge.total for run in runs),
        seconds=max((run.seconds for run in runs), default=0),
        rows=[Row(*same, len(list(each))) for same, each in groupby(in_order)][-_MOST_ROWS:],
        runs=[run.status for run in runs] if step.is_group else [],
    )


def _tries(step: StepState) -> list[tuple[str, str]]:
    tries: list[tuple[str, str]] = [(each.agent, each.outcome) for each in step.shown.attempts]
    if step.shown.agent and step.shown.status in ("executing", "verifying"):
        tries.append((step.shown.agent, step.shown.status))
    return tries
