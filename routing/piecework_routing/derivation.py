"""Deriving the best workflow from the fields that a customer wants, with no model."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import exp, inf, log
from operator import attrgetter

from msgspec import Struct, structs

from piecework_routing.dead_ends import no_plan
from piecework_routing.estimates import Estimate, weights_of
from piecework_routing.grounds import CATCH_ALLS, Grounds, Leeway, unchained
from piecework_routing.offers import Link, Offer, OfferIndex, fact_items
from piecework_routing.puzzles import Avoid, Move, Puzzle, Wiring, base_fees, moves_of, totals
from piecework_routing.search import Solution, solve
from piecework_routing.shortlists import Shortlist, Survey
from piecework_schemas.errors import NoPlan, PriceAboveCap
from piecework_schemas.money import Money
from piecework_schemas.preferences import Preference, Weights

#: How many offers are priced. The next size is tried only if the last gave no workflow.
_SHORTLIST_SIZES = (350, 3_000, 30_000)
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
    grounds: Grounds | None = None,
) -> Derivation:
    """The best workflow from `have` and `facts` to `want`, among those with the fewest effects.

    `estimate` gives None for an offer that the customer cannot use, its price aside.
    With `grounds`, the results must come from the input. Raises `NoPlan` or `PriceAboveCap`.
    """
    wanted = tuple(field for field in dict.fromkeys(want) if field not in have)
    survey = Survey(index, have.union(fact_items(facts)), wanted, effects_allowed=True)
    terms = partial(
        Puzzle, wanted=wanted, weights=weights_of(prefer), max_price=max_price, avoid=avoid
    )
    if not wanted:
        return _derivation(terms([]), Solution({}, exact=True), have, want)

    def search(gives: Callable[[Link], tuple[str, ...]]) -> Derivation:
        hunt = _Hunt(survey, _Prices(survey.held, estimate, base_fee, gives), terms)
        return _derivation(*hunt.run(), have, want)

    return _grounded(search, grounds, wanted) if grounds else search(attrgetter("gives"))


def _grounded(
    search: Callable[[Callable[[Link], tuple[str, ...]]], Derivation],
    grounds: Grounds,
    wanted: tuple[str, ...],
) -> Derivation:
    """Steps that take nothing from the input are the last resort."""
    withheld: dict[Link, set[str]] = {}

    def gives(leeway: Leeway, link: Link) -> tuple[str, ...]:
        if len(items := grounds.gives(link, wanted, leeway)) < len(link.gives):
            withheld.setdefault(link, set(link.gives).difference(items))
        return items

    fault, refusals = None, []
    for leeway in (Leeway(), Leeway(catch_alls=False), Leeway(side_inputs=True)):
        if (leeway.side_inputs and not withheld) or not (leeway.catch_alls or fault):
            continue
        try:
            found = search(partial(gives, leeway))
        except (NoPlan, PriceAboveCap) as refusal:
            refusals.append(refusal)
            continue
        if not (fault := grounds.fault(found.steps, found.outputs)):
            return found
    if refusals and (isinstance(refusals[0], PriceAboveCap) or not fault):
        raise _explained(refusals[0], withheld)
    raise NoPlan(fault or "")


def _explained(
    refusal: NoPlan | PriceAboveCap, withheld: dict[Link, set[str]]
) -> NoPlan | PriceAboveCap:
    for link, items in withheld.items():
        if isinstance(refusal, NoPlan) and (fields := items & CATCH_ALLS):
            return NoPlan(f"{refusal.detail} {unchained(min(fields), link.offer)}")
    return refusal


class _Prices:
    """Asks for each offer's estimate once."""

    def __init__(
        self,
        held: frozenset[str],
        estimate: Callable[[Offer], Estimate | None],
        base_fee: Callable[[Offer], int],
        gives: Callable[[Link], tuple[str, ...]],
    ) -> None:
        self._gives = gives
        self._held = held
        self._estimate = estimate
        self.base_fee = base_fee
        self._moves: dict[Link, Move | None] = {}

    def moves(self, links: list[Link]) -> list[Move]:
        self._moves |= {link: self._move(link) for link in links if link not in self._moves}
        return [move for link in links if (move := self._moves[link])]

    def _move(self, link: Link) -> Move | None:
        if (estimate := self._estimate(link.offer)) is None or not (gives := self._gives(link)):
            return None
        success = max(estimate.success, _LEAST_CHANCE)
        return Move(
            link.offer,
            tuple([need for need in link.needs if need not in self._held]),
            gives,
            link.has_effects,
            self.base_fee(link.offer),
            estimate.cost / success,
            estimate.seconds / success,
            -log(max(estimate.quality, _LEAST_CHANCE)),
        )


class _Hunt:
    """Solves ever wider shortlists until one has a workflow."""

    def __init__(
        self, survey: Survey, prices: _Prices, terms: Callable[[list[Move]], Puzzle]
    ) -> None:
        self._survey = survey
        self._prices = prices
        self._terms = terms
        #: The base fees of the cheapest workflow of each shortlist whose workflows broke the cap.
        self._fees: list[int] = []

    def run(self) -> tuple[Puzzle, Solution]:
        tried: list[list[Link]] = []
        for shortlist in self._shortlists():
            if shortlist.links not in tried:
                tried.append(shortlist.links)
                puzzle = self._terms(self._prices.moves(shortlist.links))
                if (solution := self._solve(puzzle)).wiring:
                    return puzzle, Solution(solution.wiring, solution.exact and shortlist.complete)
        raise self._refusal()

    def _shortlists(self) -> Iterator[Shortlist]:
        """Those without effects come first, so that a short list never brings in a needless one."""
        for survey in (structs.replace(self._survey, effects_allowed=False), self._survey):
            for size in _SHORTLIST_SIZES:
                yield (shortlist := survey.shortlist(size))
                if shortlist.complete:
                    break
                if self._fees:
                    yield structs.replace(survey, fee=self._prices.base_fee).shortlist(size)
                    break

    def _solve(self, puzzle: Puzzle) -> Solution:
        solution = solve(puzzle)
        if not solution.wiring and puzzle.max_price < inf and (cheapest := _cheapest(puzzle)):
            fees = base_fees(moves_of(cheapest))
            if fees <= puzzle.max_price:
                return Solution(cheapest, exact=False)
            self._fees.append(fees)
        return solution

    def _refusal(self) -> NoPlan | PriceAboveCap:
        if self._fees:
            fees, cap = Money(min(self._fees)), Money(self._terms([]).max_price)
            return PriceAboveCap(
                f"The cheapest workflow usually costs {fees}, above max_price of {cap}. "
                "Raise max_price, or ask for fewer fields."
            )
        index, wanted = self._survey.index, self._survey.wanted
        last_steps = sum(len(index.givers(field)) for field in wanted)
        nearest = self._survey.upstream(last_steps + _SHORTLIST_SIZES[0])
        return no_plan(index, self._prices.moves(nearest.links), wanted)


def _cheapest(puzzle: Puzzle) -> Wiring | None:
    """The workflow with the lowest base fees, whatever the cap."""
    originals = {
        structs.replace(move, cost=move.base_fee, has_effects=False): move for move in puzzle.moves
    }
    wiring = solve(Puzzle(list(originals), puzzle.wanted, Weights(cost=1))).wiring
    return wiring and {item: originals[move] for item, move in wiring.items()}


def _derivation(
    puzzle: Puzzle, solution: Solution, have: frozenset[str], want: Sequence[str]
) -> Derivation:
    wiring = solution.wiring or {}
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
        exact=solution.exact,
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
