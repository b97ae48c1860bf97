"""Deriving the best workflow from the fields that a customer wants, with no model."""

from collections.abc import Callable, Iterator, Sequence
from math import exp, log

from msgspec import Struct, structs

from piecework_routing.dead_ends import no_plan
from piecework_routing.estimates import Estimate, weights_of
from piecework_routing.offers import Link, Offer, OfferIndex, fact_items
from piecework_routing.puzzles import Avoid, Move, Puzzle, Wiring, base_fees, moves_of, totals
from piecework_routing.search import solve
from piecework_routing.shortlists import Shortlist, Survey
from piecework_schemas.errors import PriceAboveCap
from piecework_schemas.money import Money
from piecework_schemas.preferences import Preference, Weights

#: How many offers are priced. The next size is tried only if the last gave no workflow.
_SHORTLIST_SIZES = (400, 3_000, 30_000)
_LEAST_CHANCE = 1e-6


class DerivedStep(Struct, frozen=True):
    offer: Offer
    #: For each input, the index of the step that feeds it, or None for the task's input.
    sources: dict[str, int | None]
    #: Every step that it waits for directly: for a field, or for a fact.
    after: tuple[int, ...]


class Derivation(Struct, frozen=True, kw_only=True):
    """A workflow, with what is expected of it. Cost and time are per verified result."""

    #: In dependency order. There are none if the input already has every wanted field.
    steps: list[DerivedStep]
    #: For each wanted field, the index of the step that gives it, or None for the task's input.
    outputs: dict[str, int | None]
    cost: int
    seconds: float
    quality: float
    #: What the search minimised.
    penalty: float
    #: Whether every workflow was accounted for, rather than the search being cut short.
    exact: bool


def listed_base_fee(offer: Offer) -> int:
    return offer.capability.price.base


def derive(
    index: OfferIndex,
    have: frozenset[str],
    facts: frozenset[str],
    want: Sequence[str],
    estimate: Callable[[Offer], Estimate | None],
    prefer: Preference = "balanced",
    max_price: int | None = None,
    avoid: Avoid | None = None,
    base_fee: Callable[[Offer], int] = listed_base_fee,
) -> Derivation:
    """The best workflow from `have` and `facts` to `want`, among those with the fewest effects.

    `estimate` gives None for an offer that the customer cannot use, its price aside.
    Raises `NoPlan` or `PriceAboveCap`.
    """
    wanted = tuple(field for field in dict.fromkeys(want) if field not in have)
    survey = Survey(index, have.union(fact_items(facts)), wanted, effects_allowed=True)
    prices = _Prices(survey.held, estimate, base_fee)
    if not wanted:
        return _derivation(Puzzle([], wanted, weights_of(prefer)), {}, have, want, exact=True)
    fees: list[int] = []
    for shortlist in _shortlists(survey):
        puzzle = Puzzle(prices.moves(shortlist.links), wanted, weights_of(prefer), max_price, avoid)
        solution = solve(puzzle)
        if solution.wiring:
            exact = solution.exact and shortlist.complete
            return _derivation(puzzle, solution.wiring, have, want, exact=exact)
        if max_price is not None and (cheapest := _cheapest(puzzle)):
            fees.append(base_fees(moves_of(cheapest)))
            if fees[-1] <= max_price:
                return _derivation(puzzle, cheapest, have, want, exact=False)
    if fees and max_price is not None:
        raise _above_cap(min(fees), max_price)
    nearest = survey.upstream(_SHORTLIST_SIZES[0] + sum(len(index.givers(f)) for f in wanted))
    raise no_plan(index, prices.moves(nearest.links), wanted)


class _Prices:
    """Asks for each offer's estimate once."""

    def __init__(
        self,
        held: frozenset[str],
        estimate: Callable[[Offer], Estimate | None],
        base_fee: Callable[[Offer], int],
    ) -> None:
        self._held = held
        self._estimate = estimate
        self._base_fee = base_fee
        self._moves: dict[Link, Move | None] = {}

    def moves(self, links: list[Link]) -> list[Move]:
        self._moves |= {link: self._move(link) for link in links if link not in self._moves}
        return [move for link in links if (move := self._moves[link])]

    def _move(self, link: Link) -> Move | None:
        if (estimate := self._estimate(link.offer)) is None:
            return None
        success = max(estimate.success, _LEAST_CHANCE)
        return Move(
            link.offer,
            tuple([need for need in link.needs if need not in self._held]),
            link.gives,
            link.has_effects,
            self._base_fee(link.offer),
            estimate.cost / success,
            estimate.seconds / success,
            -log(max(estimate.quality, _LEAST_CHANCE)),
        )


def _shortlists(survey: Survey) -> Iterator[Shortlist]:
    """Those without effects come first, so that a short list never brings in a needless one."""
    for view in (structs.replace(survey, effects_allowed=False), survey):
        for size in _SHORTLIST_SIZES:
            yield (shortlist := view.shortlist(size))
            if shortlist.complete:
                break


def _cheapest(puzzle: Puzzle) -> Wiring | None:
    """The workflow with the lowest base fees, whatever the cap."""
    originals = {
        structs.replace(move, cost=move.base_fee, has_effects=False): move for move in puzzle.moves
    }
    wiring = solve(Puzzle(list(originals), puzzle.wanted, Weights(cost=1))).wiring
    return wiring and {item: originals[move] for item, move in wiring.items()}


def _above_cap(fees: int, max_price: int) -> PriceAboveCap:
    return PriceAboveCap(
        f"The cheapest workflow's base fees come to {Money(fees)}, above max_price of "
        f"{Money(max_price)}. Raise max_price, or ask for fewer fields."
    )


def _derivation(
    puzzle: Puzzle, wiring: Wiring, have: frozenset[str], want: Sequence[str], *, exact: bool
) -> Derivation:
    places = {move: place for place, move in enumerate(moves_of(wiring))}
    givers = {item: places[move] for item, move in wiring.items()}
    sums = totals(wiring)
    return Derivation(
        steps=_steps(list(places), givers, have),
        outputs={field: givers.get(field) for field in want},
        cost=round(sums.cost),
        seconds=sums.seconds,
        quality=exp(-sums.loss),
        penalty=puzzle.merit(wiring)[1],
        exact=exact,
    )


def _steps(moves: list[Move], givers: dict[str, int], have: frozenset[str]) -> list[DerivedStep]:
    steps: list[DerivedStep] = []
    ancestors: list[set[int]] = []
    for move in moves:
        capability, after = move.offer.capability, {givers[need] for need in move.needs}
        ancestors.append(after.union(*(ancestors[place] for place in after)))
        # An optional input never makes a step wait, or fail, for one that it did not need.
        at_hand: dict[str, int | None] = {
            field: place for place in sorted(ancestors[-1]) for field in moves[place].gives
        }
        at_hand |= {need: givers[need] for need in move.needs} | dict.fromkeys(have)
        sources = {field: at_hand[field] for field in capability.all_inputs if field in at_hand}
        after.update(place for place in sources.values() if place is not None)
        steps.append(DerivedStep(move.offer, sources, tuple(sorted(after))))
    return steps
