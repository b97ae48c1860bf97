"""Saying why there is no workflow, and what would make one."""

from collections.abc import Iterable

from msgspec import structs

from piecework_routing.estimates import PRESETS
from piecework_routing.offers import FACT_MARK, OfferIndex
from piecework_routing.puzzles import Move, Puzzle, moves_of
from piecework_routing.sketches import sketch
from piecework_schemas import limits
from piecework_schemas.errors import NoPlan, quoted

_MOST_NAMED = 5


def no_plan(index: OfferIndex, moves: list[Move], wanted: tuple[str, ...]) -> NoPlan:
    for field in wanted:
        if not index.givers(field):
            return NoPlan(f"No capability produces {quoted(field)}. Ask for other fields.")
    given = {item for move in moves for item in move.gives}
    for field in wanted:
        if field not in given:
            return NoPlan(
                f"No agent that this task can use produces {quoted(field)}: "
                "they are unavailable, or the task's limits leave them out."
            )
    problem = f"No workflow of at most {limits.WORKFLOW_STEPS} steps leads to {_listed(wanted)}."
    return NoPlan(problem + _way_out(index, _unlocking(moves, wanted, given), given))


def _unlocking(moves: list[Move], wanted: tuple[str, ...], given: set[str]) -> list[str]:
    """Few items that would be enough, found by letting the customer supply any at a price."""
    needs = {need: move for move in moves for need in move.needs if need not in wanted}
    supplies = {
        # Raw material is the likelier thing for a customer to have.
        structs.replace(move, needs=(), gives=(need,)): 1.5 if need in given else 1.0
        for need, move in needs.items()
    }
    puzzle = Puzzle([*moves, *supplies], wanted, PRESETS["balanced"])
    wiring = sketch(puzzle, lambda move: supplies.get(move, 0.001)) or {}
    return [move.gives[0] for move in moves_of(wiring) if move in supplies]


def _way_out(index: OfferIndex, items: list[str], given: set[str]) -> str:
    if not items:
        return " Ask for fewer fields, or give one of them as input."
    fields = [item for item in items if not item.startswith(FACT_MARK)]
    facts = [item.removeprefix(FACT_MARK) for item in items if item not in fields]
    additions = [
        f"{_listed(names)} to {where}"
        for names, where in ((fields, "input"), (facts, "facts"))
        if names
    ]
    advice = f" Adding {', and '.join(additions)} would unlock one."
    if barred := [field for field in fields if field not in given and index.givers(field)]:
        return f"{advice} No agent that this task can use produces {_listed(barred)}."
    return advice


def _listed(names: Iterable[str]) -> str:
    shown = [quoted(name) for name in names]
    if len(shown) > _MOST_NAMED:
        shown[_MOST_NAMED - 1 :] = [f"{len(shown) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
