"""The best whole workflow, by branch and bound from the wanted items backwards."""

from operator import attrgetter

from msgspec import Struct

from piecework_routing.puzzles import WORST, Merit, Move, Puzzle, Totals, Wiring, moves_of, totals
from piecework_routing.sketches import least, sketch, sketch_near, trimmed
from piecework_schemas import limits

#: How many items may be wired, over all the drafts that are weighed, before the best so far stands.
_WORK = 2_500
_SMALL_CATALOG_MOVES, _SMALL_CATALOG_WORK = 20, 100_000
_TIE = 1e-9
_COST, _SECONDS, _LOSS = attrgetter("cost"), attrgetter("seconds"), attrgetter("loss")

#: The cost, seconds and loss along the longest chain that ends in an item.
_Chain = tuple[float, float, float]


class Solution(Struct, frozen=True):
    wiring: Wiring | None
    #: Whether the search ran to its end, so that there is nothing better.
    exact: bool


class _Draft(Struct, frozen=True):
    """A workflow with items still to wire, and a merit that no completion of it can beat."""

    bound: Merit
    wiring: Wiring
    unwired: tuple[str, ...]


def solve(puzzle: Puzzle) -> Solution:
    costs = least(puzzle, _COST)
    if not all(item in costs for item in puzzle.wanted):
        return Solution(None, exact=True)
    seconds, losses = least(puzzle, _SECONDS), least(puzzle, _LOSS)
    floors = {item: (cost, seconds[item], losses[item]) for item, cost in costs.items()}
    return _Search(puzzle, floors).run()


class _Search:
    def __init__(self, puzzle: Puzzle, floors: dict[str, _Chain]) -> None:
        self._puzzle = puzzle
        self._floors = floors
        self._best: Wiring | None = None
        self._merit = WORST
        self._givers: dict[str, list[Move]] = {}
        runnable = [move for move in puzzle.moves if all(map(floors.__contains__, move.needs))]
        for move in runnable:
            for item in move.gives:
                self._givers.setdefault(item, []).append(move)
        self._work = _SMALL_CATALOG_WORK if len(runnable) <= _SMALL_CATALOG_MOVES else _WORK

    def run(self) -> Solution:
        self._start_from_sketches()
        stack = [_Draft((0, -WORST[1]), {}, self._puzzle.wanted)]
        while stack and self._work > 0:
            draft = stack.pop()
            if draft.bound < self._merit:
                stack += sorted(self._branches(draft), key=attrgetter("bound"), reverse=True)
        return Solution(self._best and trimmed(self._puzzle, self._best), exact=self._work > 0)

    def _start_from_sketches(self) -> None:
        puzzle = self._puzzle
        floor = Totals(*map(max, zip(*map(self._floors.__getitem__, puzzle.wanted), strict=True)))
        if first := sketch_near(puzzle, floor):
            self._consider(first)
            self._consider(sketch_near(puzzle, totals(first)))
        if self._best is None:
            self._consider(sketch(puzzle, attrgetter("base_fee")))
        if self._best is None:
            self._consider(sketch(puzzle, lambda _: 1))

    def _consider(self, wiring: Wiring | None) -> None:
        if wiring is not None:
            wiring = trimmed(self._puzzle, wiring)
            effects, penalty = self._puzzle.merit(wiring)
            if (effects, penalty) < self._merit:
                self._best, self._merit = wiring, (effects, penalty - _TIE)

    def _branches(self, draft: _Draft) -> list[_Draft]:
        """Wire one more item in each way. Finished workflows are considered, not returned."""
        item, *rest = draft.unwired
        branches = []
        for move in self._givers[item]:
            if self._work <= 0:
                break
            wiring = {**draft.wiring, item: move}
            unwired = (
                *(need for need in move.needs if need not in wiring and need not in rest),
                *rest,
            )
            self._work -= len(wiring) + len(unwired)
            chains: dict[Move, _Chain | None] = {}
            if (bound := self._bound(wiring, chains)) < self._merit:
                if unwired:
                    branches.append(_Draft(bound, wiring, unwired))
                else:
                    self._consider(_in_order(wiring, list(chains)))
        return branches

    def _bound(self, wiring: Wiring, chains: dict[Move, _Chain | None]) -> Merit:
        puzzle, moves = self._puzzle, moves_of(wiring)
        cost = loss = fees = effects = 0.0
        for move in moves:
            cost += move.cost
            loss += move.loss
            fees += move.base_fee
            effects += move.has_effects
        if len(moves) > limits.WORKFLOW_STEPS or fees > puzzle.max_price:
            return WORST
        if (chain := self._longest(puzzle.wanted, wiring, chains)) is None:
            return WORST
        penalty = puzzle.penalty(max(cost, chain[0]), chain[1], max(loss, chain[2]))
        return effects, penalty + puzzle.aversion(wiring, moves)

    def _longest(
        self, items: tuple[str, ...], wiring: Wiring, chains: dict[Move, _Chain | None]
    ) -> _Chain | None:
        """None for a cycle. `chains` ends up in dependency order."""
        cost = seconds = loss = 0.0
        for item in items:
            move = wiring.get(item)
            if move is not None and move not in chains:
                chains[move] = None
                if before := self._longest(move.needs, wiring, chains):
                    del chains[move]
                    chains[move] = (
                        before[0] + move.cost,
                        before[1] + move.seconds,
                        before[2] + move.loss,
                    )
            chain = self._floors[item] if move is None else chains[move]
            if chain is None:
                return None
            cost, seconds, loss = max(cost, chain[0]), max(seconds, chain[1]), max(loss, chain[2])
        return cost, seconds, loss


def _in_order(wiring: Wiring, moves: list[Move]) -> Wiring:
    return {item: move for move in moves for item in move.gives if wiring.get(item) is move}
