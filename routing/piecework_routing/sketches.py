"""Good workflows, found quickly by Knuth's generalisation of Dijkstra's shortest paths."""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import count

from piecework_routing.estimates import QUALITY_POWER
from piecework_routing.puzzles import Move, Puzzle, Totals, Wiring, moves_of, totals
from piecework_routing.tallies import UNNOTICED_SECONDS
from piecework_schemas import limits

#: Outweighs any difference in cost, time or quality.
_EFFECT_WEIGHT = 1e9


def least(puzzle: Puzzle, measure: Callable[[Move], float]) -> dict[str, float]:
    """For each item within reach, the least that its longest chain of moves can add up to."""
    settled: dict[str, float] = {}
    unmet = {move: len(move.needs) for move in puzzle.moves}
    queue = sorted((measure(move), item) for move in unmet if not move.needs for item in move.gives)
    while queue:
        value, item = heappop(queue)
        if item not in settled:
            settled[item] = value
            for move in puzzle.takers.get(item, ()):
                unmet[move] -= 1
                if not unmet[move]:
                    for given in move.gives:
                        if given not in settled:
                            heappush(queue, (value + measure(move), given))
    return settled


def sketch(puzzle: Puzzle, weight: Callable[[Move], float], per_second: float = 0) -> Wiring | None:
    """Give each item its lightest workflow, and join those of the wanted ones."""
    return _Sketch(puzzle, weight, per_second).wiring()


def sketch_near(puzzle: Puzzle, guess: Totals) -> Wiring | None:
    """A sketch by the penalty's tangent at `guess`, which is linear where the penalty is not."""
    weights = puzzle.weights
    per_micro, per_loss = weights.cost / (guess.cost + 1), weights.quality * QUALITY_POWER

    def weight(move: Move) -> float:
        return per_micro * move.cost + per_loss * move.loss + _EFFECT_WEIGHT * move.has_effects

    return sketch(puzzle, weight, weights.speed / (guess.seconds + UNNOTICED_SECONDS))


def trimmed(puzzle: Puzzle, wiring: Wiring) -> Wiring:
    """The workflow without the moves whose work another of its moves does anyway."""
    for spare in _spares(wiring):
        moves = [move for move in moves_of(wiring) if move is not spare]
        rest = Puzzle(moves, puzzle.wanted, puzzle.weights, avoid=puzzle.avoid)
        shorter = sketch_near(rest, totals(wiring))
        if shorter is not None and puzzle.merit(shorter) <= puzzle.merit(wiring):
            wiring = shorter
    return wiring


def _spares(wiring: Wiring) -> list[Move]:
    moves = moves_of(wiring)
    doubled = {item for move in moves for item in move.gives if wiring.get(item) is not move}
    needed = {move for item, move in wiring.items() if item not in doubled}
    return [move for move in moves if move not in needed]


class _Sketch:
    def __init__(self, puzzle: Puzzle, weight: Callable[[Move], float], per_second: float) -> None:
        self._puzzle = puzzle
        self._weight = weight
        self._per_second = per_second
        self._settled: Wiring = {}
        #: For a move that is ready: it and all before it, with their weights; and when it ends.
        self._before: dict[Move, dict[Move, float]] = {}
        self._ends: dict[Move, float] = {}
        self._queue: list[tuple[float, int, Move]] = []
        self._order = count()

    def wiring(self) -> Wiring | None:
        missing = set(self._puzzle.wanted)
        for item in self._settle():
            missing.discard(item)
            if not missing:
                return self._used()
        return None

    def _settle(self) -> Iterator[str]:
        unmet = {move: len(move.needs) for move in self._puzzle.moves}
        for move in unmet:
            if not move.needs:
                self._enqueue(move)
        while self._queue:
            move = heappop(self._queue)[2]
            for item in move.gives:
                if item not in self._settled:
                    self._settled[item] = move
                    yield item
                    for taker in self._puzzle.takers.get(item, ()):
                        unmet[taker] -= 1
                        if not unmet[taker]:
                            self._enqueue(taker)

    def _enqueue(self, move: Move) -> None:
        if all(map(self._settled.__contains__, move.gives)):
            return
        before = {move: self._weight(move) + self._puzzle.aversion(self._settled, [move])}
        start = 0.0
        for need in move.needs:
            source = self._settled[need]
            before |= self._before[source]
            start = max(start, self._ends[source])
        if len(before) <= limits.WORKFLOW_STEPS:
            self._before[move], self._ends[move] = before, start + move.seconds
            value = sum(before.values()) + self._per_second * self._ends[move]
            heappush(self._queue, (value, next(self._order), move))

    def _used(self) -> Wiring:
        wanted = self._puzzle.wanted
        moves = {move for item in wanted for move in self._before[self._settled[item]]}
        items = {*wanted, *(need for move in moves for need in move.needs)}
        return {item: move for item, move in self._settled.items() if item in items}
