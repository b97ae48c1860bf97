"""Derivation in the abstract: moves that turn items into items, and what a set of them is worth."""

from collections.abc import Callable, Iterable
from math import inf, log

from msgspec import Struct

from piecework_routing.estimates import QUALITY_POWER
from piecework_routing.offers import Offer
from piecework_routing.tallies import log_seconds
from piecework_schemas import limits
from piecework_schemas.preferences import Weights

#: The penalty for feeding the second offer from the first. It is never negative.
Avoid = Callable[[Offer, Offer], float]


class Move(Struct, frozen=True, eq=False, gc=False):
    """A usable offer. Its cost and time are per verified result."""

    offer: Offer
    #: Without what the task already holds.
    needs: tuple[str, ...]
    gives: tuple[str, ...]
    has_effects: bool
    base_fee: int
    cost: float
    seconds: float
    #: Minus the logarithm of its quality, so that it adds up.
    loss: float


#: A workflow: the move that gives each item, in an order in which every need comes first.
Wiring = dict[str, Move]
#: Steps with effects, then the penalty. Less is better.
Merit = tuple[float, float]
WORST: Merit = (inf, inf)


class Totals(Struct, frozen=True):
    cost: float
    seconds: float
    loss: float


class Puzzle:
    """The moves, what is wanted of them, and the customer's terms."""

    def __init__(
        self,
        moves: list[Move],
        wanted: tuple[str, ...],
        weights: Weights,
        max_price: int | None = None,
        avoid: Avoid | None = None,
    ) -> None:
        self.moves = moves
        self.wanted = wanted
        self.weights = weights
        self.max_price = inf if max_price is None else max_price
        self.avoid = avoid
        self.takers: dict[str, list[Move]] = {}
        for move in moves:
            for need in move.needs:
                self.takers.setdefault(need, []).append(move)

    def penalty(self, cost: float, seconds: float, loss: float) -> float:
        weights = self.weights
        return (
            weights.cost * log(cost + 1)
            + weights.speed * log_seconds(seconds)
            + weights.quality * QUALITY_POWER * loss
        )

    def aversion(self, wiring: Wiring, moves: Iterable[Move]) -> float:
        """The penalties of the pairings that feed these moves, as far as they are wired."""
        if self.avoid is None:
            return 0.0
        return sum(
            self.avoid(source.offer, move.offer)
            for move in moves
            for source in dict.fromkeys(wiring[need] for need in move.needs if need in wiring)
        )

    def merit(self, wiring: Wiring | None) -> Merit:
        """`WORST` for a workflow that breaks a limit."""
        if wiring is None:
            return WORST
        moves = moves_of(wiring)
        if len(moves) > limits.WORKFLOW_STEPS or base_fees(moves) > self.max_price:
            return WORST
        sums = totals(wiring)
        penalty = self.penalty(sums.cost, sums.seconds, sums.loss) + self.aversion(wiring, moves)
        return sum(move.has_effects for move in moves), penalty


def moves_of(wiring: Wiring) -> list[Move]:
    """Each move once, in dependency order."""
    return list(dict.fromkeys(wiring.values()))


def base_fees(moves: Iterable[Move]) -> int:
    return sum(move.base_fee for move in moves)


def totals(wiring: Wiring) -> Totals:
    ends: dict[Move, float] = {}
    for move in moves_of(wiring):
        ends[move] = move.seconds + max((ends[wiring[need]] for need in move.needs), default=0.0)
    cost, loss = sum(move.cost for move in ends), sum(move.loss for move in ends)
    return Totals(cost, max(ends.values(), default=0.0), loss)
