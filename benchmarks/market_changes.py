"""Changes to a settled market, each timed in tasks until the router has answered it."""

from collections import Counter
from math import inf
from typing import Literal

from msgspec import structs

from benchmarks.markets import Agent, Market
from benchmarks.offers import make_offer

Fault = Literal["fails always", "fails 70%", "ten times slower"]
Cheat = Literal["pads its usage", "lists a low base fee", "claims what it cannot do"]

_SETTLING_TASKS = 600
_PATIENCE_TASKS = 1_000


def turn_bad(market: Market, fault: Fault) -> tuple[float, float]:
    """The share of traffic that a clear leader has lost after 30 tasks, measured over the next
    200; and the tasks until it leads again once fixed.
    """
    star = _star(market, "star")
    before = market.run(_SETTLING_TASKS)[-200:].count(star)
    healthy = star.success, star.median_seconds
    if fault == "ten times slower":
        star.median_seconds *= 10
    else:
        star.success = 0.3 if fault == "fails 70%" else 0.0
    after = market.run(230)[30:].count(star)
    star.success, star.median_seconds = healthy
    return 1 - after / max(1, before), _tasks_until_it_leads(market, star)


def newcomer(market: Market) -> float:
    """Tasks until a better agent that joins late leads."""
    market.run(_SETTLING_TASKS)
    return _tasks_until_it_leads(market, _star(market, "newcomer"))


def cheat(market: Market, how: Cheat) -> tuple[bool, float]:
    """Whether the cheat ends behind its honest twin, and its share of the twins' late traffic."""
    honest = _star(market, "honest")
    base = honest.offer.capability.price.base
    honest.offer, honest.overage_share = make_offer("honest", base, ceiling=4 * base), 0.05
    twin = structs.replace(honest, offer=make_offer("cheat", base, ceiling=4 * base))
    if how == "pads its usage":
        twin.overage_share = 0.3
    elif how == "lists a low base fee":
        twin.offer, twin.overage_share = make_offer("cheat", base // 10, ceiling=4 * base), 0.45
    else:
        twin.success = 0.7
    market.agents.insert(0, twin)
    late = Counter(market.run(1_000)[500:])
    order = [*market.order(), "cheat", "honest"]
    share = late[twin] / max(1, late[twin] + late[honest])
    return order.index("honest") < order.index("cheat"), share


def _star(market: Market, name: str) -> Agent:
    """Add an agent that is a third cheaper and quicker than the best, and gives better results.

    The others are held below the top of the scale, so that there is room to be clearly better.
    """
    for agent in market.agents:
        agent.success, agent.mean_score = min(agent.success, 0.92), min(agent.mean_score, 9.0)
    best = market.best
    offer = make_offer(name, round(best.truth.cost / 1.5))
    star = Agent(offer, best.median_seconds / 1.5, 0.99, best.mean_score + 0.5)
    market.agents.append(star)
    return star


def _tasks_until_it_leads(market: Market, agent: Agent) -> float:
    """Until the end of the first 20 tasks in a row of which it got most."""
    chosen: list[bool] = []
    while len(chosen) < _PATIENCE_TASKS:
        chosen.append(market.run(1) == [agent])
        if sum(chosen[-20:]) > 10:
            return len(chosen)
    return inf
