"""The planning problem behind derivation, and its search.

Actions turn items (fields and facts) into other items. A greedy search (Knuth's generalisation of
Dijkstra's algorithm) finds a good workflow quickly. Branch and bound then works backwards from the
wanted items to find the best one.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import count
from math import inf, log
from operator import attrgetter

from msgspec import Struct

from piecework_routing.offers import Offer
from piecework_routing.ranking.estimates import QUALITY_POWER
from piecework_routing.reputation.observations import UNNOTICED_SECONDS, log_seconds
from piecework_schemas import limits
from piecework_schemas.requests import Weights

#: The penalty for feeding the second offer from the first. It is never negative.
Avoid = Callable[[Offer, Offer], float]
#: Outweighs any difference in cost, time or quality.
_EFFECT_WEIGHT = 1e9
#: The search's budget, in items wired over all drafts. When it is spent, the best so far is used.
_WORK = 2_500
_SMALL_CATALOG_ACTIONS, _SMALL_CATALOG_WORK = 20, 100_000
_TIE = 1e-9
_COST, _SECONDS, _LOSS = attrgetter("cost"), attrgetter("seconds"), attrgetter("loss")

#: The cost, seconds and loss along the longest chain that ends in an item.
_Chain = tuple[float, float, float]


class Action(Struct, frozen=True, eq=False, gc=False):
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


#: A workflow: the action that gives each item, in dependency order.
Wiring = dict[str, Action]
#: Steps with effects, then the penalty. Less is better.
Merit = tuple[float, float]
WORST: Merit = (inf, inf)


class Totals(Struct, frozen=True):
    cost: float
    seconds: float
    loss: float


class PlanningProblem:
    """The available actions, the wanted items, and the customer's limits."""

    def __init__(
        self,
        actions: list[Action],
        wanted: tuple[str, ...],
        weights: Weights,
        max_price: int | None = None,
        avoid: Avoid | None = None,
    ) -> None:
        self.actions = actions
        self.wanted = wanted
        self.weights = weights
        self.max_price = inf if max_price is None else max_price
        self.avoid = avoid
        self.consumers: dict[str, list[Action]] = {}
        for action in actions:
            for need in action.needs:
                self.consumers.setdefault(need, []).append(action)

    def penalty(self, cost: float, seconds: float, loss: float) -> float:
        weights = self.weights
        return (
            weights.cost * log(cost + 1)
            + weights.speed * log_seconds(seconds)
            + weights.quality * QUALITY_POWER * loss
        )

    def aversion(self, wiring: Wiring, actions: Iterable[Action]) -> float:
        """The penalties for the pairings that feed these actions, as far as they are wired."""
        if self.avoid is None:
            return 0.0
        return sum(
            self.avoid(source.offer, action.offer)
            for action in actions
            for source in dict.fromkeys(wiring[need] for need in action.needs if need in wiring)
        )

    def merit(self, wiring: Wiring | None) -> Merit:
        """`WORST` for a workflow that breaks a limit."""
        if wiring is None:
            return WORST
        actions = actions_of(wiring)
        if len(actions) > limits.WORKFLOW_STEPS or base_fees(actions) > self.max_price:
            return WORST
        sums = totals(wiring)
        penalty = self.penalty(sums.cost, sums.seconds, sums.loss) + self.aversion(wiring, actions)
        return sum(action.has_effects for action in actions), penalty


def actions_of(wiring: Wiring) -> list[Action]:
    """Each action once, in dependency order."""
    return list(dict.fromkeys(wiring.values()))


def base_fees(actions: Iterable[Action]) -> int:
    return sum(action.base_fee for action in actions)


def totals(wiring: Wiring) -> Totals:
    ends: dict[Action, float] = {}
    for action in actions_of(wiring):
        ends[action] = action.seconds + max(
            (ends[wiring[need]] for need in action.needs), default=0.0
        )
    cost, loss = sum(action.cost for action in ends), sum(action.loss for action in ends)
    return Totals(cost, max(ends.values(), default=0.0), loss)


def _lower_bounds(problem: PlanningProblem, measure: Callable[[Action], float]) -> dict[str, float]:
    """For each reachable item, the least that its longest chain of actions can add up to."""
    settled: dict[str, float] = {}
    unmet = {action: len(action.needs) for action in problem.actions}
    queue = sorted(
        (measure(action), item) for action in unmet if not action.needs for item in action.gives
    )
    while queue:
        value, item = heappop(queue)
        if item not in settled:
            settled[item] = value
            for action in problem.consumers.get(item, ()):
                unmet[action] -= 1
                if not unmet[action]:
                    for given in action.gives:
                        if given not in settled:
                            heappush(queue, (value + measure(action), given))
    return settled


def greedy(
    problem: PlanningProblem, weight: Callable[[Action], float], per_second: float = 0
) -> Wiring | None:
    """Finds the lightest workflow for each item, and joins those of the wanted items."""
    return _GreedySearch(problem, weight, per_second).wiring()


def _greedy_near(problem: PlanningProblem, guess: Totals) -> Wiring | None:
    """A greedy search that linearises the penalty at `guess`."""
    weights = problem.weights
    per_micro, per_loss = weights.cost / (guess.cost + 1), weights.quality * QUALITY_POWER

    def weight(action: Action) -> float:
        return (
            per_micro * action.cost + per_loss * action.loss + _EFFECT_WEIGHT * action.has_effects
        )

    return greedy(problem, weight, weights.speed / (guess.seconds + UNNOTICED_SECONDS))


def _trimmed(problem: PlanningProblem, wiring: Wiring) -> Wiring:
    """The workflow without the actions whose items another of its actions gives anyway."""
    for spare in _spares(wiring):
        actions = [action for action in actions_of(wiring) if action is not spare]
        rest = PlanningProblem(actions, problem.wanted, problem.weights, avoid=problem.avoid)
        shorter = _greedy_near(rest, totals(wiring))
        if shorter is not None and problem.merit(shorter) <= problem.merit(wiring):
            wiring = shorter
    return wiring


def _spares(wiring: Wiring) -> list[Action]:
    actions = actions_of(wiring)
    doubled = {
        item for action in actions for item in action.gives if wiring.get(item) is not action
    }
    needed = {action for item, action in wiring.items() if item not in doubled}
    return [action for action in actions if action not in needed]


class _GreedySearch:
    def __init__(
        self, problem: PlanningProblem, weight: Callable[[Action], float], per_second: float
    ) -> None:
        self._problem = problem
        self._weight = weight
        self._per_second = per_second
        self._settled: Wiring = {}
        #: For each action that is ready: it and its ancestors, with their weights; and when it
        #: ends.
        self._before: dict[Action, dict[Action, float]] = {}
        self._ends: dict[Action, float] = {}
        self._queue: list[tuple[float, int, Action]] = []
        self._order = count()

    def wiring(self) -> Wiring | None:
        missing = set(self._problem.wanted)
        for item in self._settle():
            missing.discard(item)
            if not missing:
                return self._used()
        return None

    def _settle(self) -> Iterator[str]:
        unmet = {action: len(action.needs) for action in self._problem.actions}
        for action in unmet:
            if not action.needs:
                self._enqueue(action)
        while self._queue:
            action = heappop(self._queue)[2]
            for item in action.gives:
                if item not in self._settled:
                    self._settled[item] = action
                    yield item
                    for consumer in self._problem.consumers.get(item, ()):
                        unmet[consumer] -= 1
                        if not unmet[consumer]:
                            self._enqueue(consumer)

    def _enqueue(self, action: Action) -> None:
        if all(map(self._settled.__contains__, action.gives)):
            return
        before = {action: self._weight(action) + self._problem.aversion(self._settled, [action])}
        start = 0.0
        for need in action.needs:
            source = self._settled[need]
            before |= self._before[source]
            start = max(start, self._ends[source])
        if len(before) <= limits.WORKFLOW_STEPS:
            self._before[action], self._ends[action] = before, start + action.seconds
            value = sum(before.values()) + self._per_second * self._ends[action]
            heappush(self._queue, (value, next(self._order), action))

    def _used(self) -> Wiring:
        wanted = self._problem.wanted
        actions = {action for item in wanted for action in self._before[self._settled[item]]}
        items = {*wanted, *(need for action in actions for need in action.needs)}
        return {item: action for item, action in self._settled.items() if item in items}


class Solution(Struct, frozen=True):
    wiring: Wiring | None
    #: Whether the search ran to its end, so that there is nothing better.
    exact: bool


class _Draft(Struct, frozen=True):
    """A workflow with items still to wire, and a merit that no completion of it can beat."""

    bound: Merit
    wiring: Wiring
    unwired: tuple[str, ...]


def solve(problem: PlanningProblem) -> Solution:
    costs = _lower_bounds(problem, _COST)
    if not all(item in costs for item in problem.wanted):
        return Solution(None, exact=True)
    seconds, losses = _lower_bounds(problem, _SECONDS), _lower_bounds(problem, _LOSS)
    floors = {item: (cost, seconds[item], losses[item]) for item, cost in costs.items()}
    return _BranchAndBound(problem, floors).run()


class _BranchAndBound:
    def __init__(self, problem: PlanningProblem, floors: dict[str, _Chain]) -> None:
        self._problem = problem
        self._floors = floors
        self._best: Wiring | None = None
        self._merit = WORST
        self._producers: dict[str, list[Action]] = {}
        runnable = [
            action for action in problem.actions if all(map(floors.__contains__, action.needs))
        ]
        for action in runnable:
            for item in action.gives:
                self._producers.setdefault(item, []).append(action)
        self._work = _SMALL_CATALOG_WORK if len(runnable) <= _SMALL_CATALOG_ACTIONS else _WORK

    def run(self) -> Solution:
        self._start_from_greedy()
        stack = [_Draft((0, -WORST[1]), {}, self._problem.wanted)]
        while stack and self._work > 0:
            draft = stack.pop()
            if draft.bound < self._merit:
                stack += sorted(self._branches(draft), key=attrgetter("bound"), reverse=True)
        return Solution(self._best and _trimmed(self._problem, self._best), exact=self._work > 0)

    def _start_from_greedy(self) -> None:
        problem = self._problem
        floor = Totals(*map(max, zip(*map(self._floors.__getitem__, problem.wanted), strict=True)))
        if first := _greedy_near(problem, floor):
            self._consider(first)
            self._consider(_greedy_near(problem, totals(first)))
        if self._best is None:
            self._consider(greedy(problem, attrgetter("base_fee")))
        if self._best is None:
            self._consider(greedy(problem, lambda _: 1))

    def _consider(self, wiring: Wiring | None) -> None:
        if wiring is not None:
            wiring = _trimmed(self._problem, wiring)
            effects, penalty = self._problem.merit(wiring)
            if (effects, penalty) < self._merit:
                self._best, self._merit = wiring, (effects, penalty - _TIE)

    def _branches(self, draft: _Draft) -> list[_Draft]:
        """Wire one more item in each way. Finished workflows are considered, not returned."""
        item, *rest = draft.unwired
        branches = []
        for action in self._producers[item]:
            if self._work <= 0:
                break
            wiring = {**draft.wiring, item: action}
            unwired = (
                *(need for need in action.needs if need not in wiring and need not in rest),
                *rest,
            )
            self._work -= len(wiring) + len(unwired)
            chains: dict[Action, _Chain | None] = {}
            if (bound := self._bound(wiring, chains)) < self._merit:
                if unwired:
                    branches.append(_Draft(bound, wiring, unwired))
                else:
                    self._consider(_in_order(wiring, list(chains)))
        return branches

    def _bound(self, wiring: Wiring, chains: dict[Action, _Chain | None]) -> Merit:
        problem, actions = self._problem, actions_of(wiring)
        cost = loss = fees = effects = 0.0
        for action in actions:
            cost += action.cost
            loss += action.loss
            fees += action.base_fee
            effects += action.has_effects
        if len(actions) > limits.WORKFLOW_STEPS or fees > problem.max_price:
            return WORST
        if (chain := self._longest(problem.wanted, wiring, chains)) is None:
            return WORST
        penalty = problem.penalty(max(cost, chain[0]), chain[1], max(loss, chain[2]))
        return effects, penalty + problem.aversion(wiring, actions)

    def _longest(
        self, items: tuple[str, ...], wiring: Wiring, chains: dict[Action, _Chain | None]
    ) -> _Chain | None:
        """None for a cycle. `chains` ends up in dependency order."""
        cost = seconds = loss = 0.0
        for item in items:
            action = wiring.get(item)
            if action is not None and action not in chains:
                chains[action] = None
                if before := self._longest(action.needs, wiring, chains):
                    del chains[action]
                    chains[action] = (
                        before[0] + action.cost,
                        before[1] + action.seconds,
                        before[2] + action.loss,
                    )
            chain = self._floors[item] if action is None else chains[action]
            if chain is None:
                return None
            cost, seconds, loss = max(cost, chain[0]), max(seconds, chain[1]), max(loss, chain[2])
        return cost, seconds, loss


def _in_order(wiring: Wiring, actions: list[Action]) -> Wiring:
    return {
        item: action for action in actions for item in action.gives if wiring.get(item) is action
    }
