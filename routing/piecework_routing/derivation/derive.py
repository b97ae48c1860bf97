"""Derives the best workflow for the fields that a customer wants, or explains why there is none.

It uses no language model: it shortlists offers, prices them and searches them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import exp, inf, log
from operator import attrgetter

from msgspec import Struct, structs

from piecework_routing.derivation.grounding import (
    Grounding,
    Relaxation,
    catch_all_refusal,
)
from piecework_routing.derivation.search import (
    Action,
    Avoid,
    PlanningProblem,
    Solution,
    Wiring,
    actions_of,
    base_fees,
    greedy,
    solve,
    totals,
)
from piecework_routing.derivation.shortlists import Shortlist, Shortlister
from piecework_routing.offers import FACT_MARK, Link, Offer, OfferIndex, fact_items
from piecework_routing.ranking.estimates import PRESETS, Estimate, weights_of
from piecework_schemas import limits
from piecework_schemas.errors import NoPlan, PriceAboveCap, quoted
from piecework_schemas.fields import CATCH_ALLS
from piecework_schemas.money import Money
from piecework_schemas.requests import Preference, Weights

_MOST_NAMED = 5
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
    grounding: Grounding | None = None,
) -> Derivation:
    """The best workflow from `have` and `facts` to `want`, among those with the fewest effects.

    `estimate` gives None for an offer that the customer cannot use, its price aside.
    With `grounding`, the results must come from the input. Raises `NoPlan` or `PriceAboveCap`.
    """
    wanted = tuple(field for field in dict.fromkeys(want) if field not in have)
    shortlister = Shortlister(index, have.union(fact_items(facts)), wanted, effects_allowed=True)
    terms = partial(
        PlanningProblem, wanted=wanted, weights=weights_of(prefer), max_price=max_price, avoid=avoid
    )
    if not wanted:
        return _derivation(terms([]), Solution({}, exact=True), have, want)

    def search(gives: Callable[[Link], tuple[str, ...]]) -> Derivation:
        widening = _WideningSearch(
            shortlister, _Prices(shortlister.held, estimate, base_fee, gives), terms
        )
        return _derivation(*widening.run(), have, want)

    return _grounded(search, grounding, wanted) if grounding else search(attrgetter("gives"))


def _grounded(
    search: Callable[[Callable[[Link], tuple[str, ...]]], Derivation],
    grounding: Grounding,
    wanted: tuple[str, ...],
) -> Derivation:
    """Searches with ever looser grounding. Steps that take no input come last."""
    withheld: dict[Link, set[str]] = {}

    def gives(relaxation: Relaxation, link: Link) -> tuple[str, ...]:
        if len(items := grounding.gives(link, wanted, relaxation)) < len(link.gives):
            withheld.setdefault(link, set(link.gives).difference(items))
        return items

    fault, refusals = None, []
    for relaxation in (Relaxation(), Relaxation(catch_alls=False), Relaxation(side_inputs=True)):
        if (relaxation.side_inputs and not withheld) or not (relaxation.catch_alls or fault):
            continue
        try:
            found = search(partial(gives, relaxation))
        except (NoPlan, PriceAboveCap) as refusal:
            refusals.append(refusal)
            continue
        if not (fault := grounding.fault(found.steps, found.outputs)):
            return found
    if refusals and (isinstance(refusals[0], PriceAboveCap) or not fault):
        raise _explained(refusals[0], withheld)
    raise NoPlan(fault or "")


def _explained(
    refusal: NoPlan | PriceAboveCap, withheld: dict[Link, set[str]]
) -> NoPlan | PriceAboveCap:
    for link, items in withheld.items():
        if isinstance(refusal, NoPlan) and (fields := items & CATCH_ALLS):
            return NoPlan(f"{refusal.detail} {catch_all_refusal(min(fields), link.offer)}")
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
        self._actions: dict[Link, Action | None] = {}

    def actions(self, links: list[Link]) -> list[Action]:
        self._actions |= {link: self._action(link) for link in links if link not in self._actions}
        return [action for link in links if (action := self._actions[link])]

    def _action(self, link: Link) -> Action | None:
        if (estimate := self._estimate(link.offer)) is None or not (gives := self._gives(link)):
            return None
        success = max(estimate.success, _LEAST_CHANCE)
        return Action(
            link.offer,
            tuple([need for need in link.needs if need not in self._held]),
            gives,
            link.has_effects,
            self.base_fee(link.offer),
            estimate.cost / success,
            estimate.seconds / success,
            -log(max(estimate.quality, _LEAST_CHANCE)),
        )


class _WideningSearch:
    """Solves ever wider shortlists until one has a workflow."""

    def __init__(
        self,
        shortlister: Shortlister,
        prices: _Prices,
        terms: Callable[[list[Action]], PlanningProblem],
    ) -> None:
        self._shortlister = shortlister
        self._prices = prices
        self._terms = terms
        #: The base fees of the cheapest workflow of each shortlist whose workflows broke the cap.
        self._fees: list[int] = []

    def run(self) -> tuple[PlanningProblem, Solution]:
        tried: list[list[Link]] = []
        for shortlist in self._shortlists():
            if shortlist.links not in tried:
                tried.append(shortlist.links)
                problem = self._terms(self._prices.actions(shortlist.links))
                if (solution := self._solve(problem)).wiring:
                    return problem, Solution(solution.wiring, solution.exact and shortlist.complete)
        raise self._refusal()

    def _shortlists(self) -> Iterator[Shortlist]:
        """Lists without effects come first, so that no effect is used needlessly."""
        for shortlister in (
            structs.replace(self._shortlister, effects_allowed=False),
            self._shortlister,
        ):
            for size in _SHORTLIST_SIZES:
                yield (shortlist := shortlister.shortlist(size))
                if shortlist.complete:
                    break
                if self._fees:
                    yield structs.replace(shortlister, fee=self._prices.base_fee).shortlist(size)
                    break

    def _solve(self, problem: PlanningProblem) -> Solution:
        solution = solve(problem)
        if not solution.wiring and problem.max_price < inf and (cheapest := _cheapest(problem)):
            fees = base_fees(actions_of(cheapest))
            if fees <= problem.max_price:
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
        index, wanted = self._shortlister.index, self._shortlister.wanted
        last_steps = sum(len(index.links_giving(field)) for field in wanted)
        nearest = self._shortlister.upstream(last_steps + _SHORTLIST_SIZES[0])
        return _no_plan(index, self._prices.actions(nearest.links), wanted)


def _cheapest(problem: PlanningProblem) -> Wiring | None:
    """The workflow with the lowest base fees, whatever the cap."""
    originals = {
        structs.replace(action, cost=action.base_fee, has_effects=False): action
        for action in problem.actions
    }
    wiring = solve(PlanningProblem(list(originals), problem.wanted, Weights(cost=1))).wiring
    return wiring and {item: originals[action] for item, action in wiring.items()}


def _derivation(
    problem: PlanningProblem, solution: Solution, have: frozenset[str], want: Sequence[str]
) -> Derivation:
    wiring = solution.wiring or {}
    places = {action: place for place, action in enumerate(actions_of(wiring))}
    producers = {item: places[action] for item, action in wiring.items()}
    sums = totals(wiring)
    return Derivation(
        steps=_steps(list(places), producers, have),
        outputs={field: producers.get(field) for field in want},
        cost=round(sums.cost),
        seconds=sums.seconds,
        quality=exp(-sums.loss),
        penalty=problem.merit(wiring)[1],
        exact=solution.exact,
    )


def _steps(
    actions: list[Action], producers: dict[str, int], have: frozenset[str]
) -> list[DerivedStep]:
    steps: list[DerivedStep] = []
    ancestors: list[set[int]] = []
    for action in actions:
        capability, after = action.offer.capability, {producers[need] for need in action.needs}
        ancestors.append(after.union(*(ancestors[place] for place in after)))
        # An optional input never makes a step wait, or fail, for one that it did not need.
        at_hand: dict[str, int | None] = {
            field: place for place in sorted(ancestors[-1]) for field in actions[place].gives
        }
        at_hand |= {need: producers[need] for need in action.needs} | dict.fromkeys(have)
        shared = at_hand.keys() - capability.own_names
        sources = {field: at_hand[field] for field in capability.all_inputs if field in shared}
        after.update(place for place in sources.values() if place is not None)
        steps.append(DerivedStep(action.offer, sources, tuple(sorted(after))))
    return steps


def _no_plan(index: OfferIndex, actions: list[Action], wanted: tuple[str, ...]) -> NoPlan:
    for field in wanted:
        if not index.links_giving(field):
            return NoPlan(f"No capability produces {quoted(field)}. Ask for other fields.")
    given = {item for action in actions for item in action.gives}
    for field in wanted:
        if field not in given:
            return NoPlan(
                f"No agent that this task can use produces {quoted(field)}: "
                "they are unavailable, or the task's limits leave them out."
            )
    problem = f"No workflow of at most {limits.WORKFLOW_STEPS} steps leads to {_listed(wanted)}."
    return NoPlan(problem + _advice(index, _unlocking(actions, wanted, given), given))


def _unlocking(actions: list[Action], wanted: tuple[str, ...], given: set[str]) -> list[str]:
    """A few more inputs that would make a workflow possible.

    They are found by a search in which the customer may supply any item at a cost.
    """
    needs = {need: action for action in actions for need in action.needs if need not in wanted}
    supplies = {
        # A customer is more likely to have an item that no agent produces.
        structs.replace(action, needs=(), gives=(need,)): 1.5 if need in given else 1.0
        for need, action in needs.items()
    }
    problem = PlanningProblem([*actions, *supplies], wanted, PRESETS["balanced"])
    wiring = greedy(problem, lambda action: supplies.get(action, 0.001)) or {}
    return [action.gives[0] for action in actions_of(wiring) if action in supplies]


def _advice(index: OfferIndex, items: list[str], given: set[str]) -> str:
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
    if barred := [field for field in fields if field not in given and index.links_giving(field)]:
        return f"{advice} No agent that this task can use produces {_listed(barred)}."
    return advice


def _listed(names: Iterable[str]) -> str:
    shown = [quoted(name) for name in names]
    if len(shown) > _MOST_NAMED:
        shown[_MOST_NAMED - 1 :] = [f"{len(shown) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
