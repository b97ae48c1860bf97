"""Pricing: fixes each step's candidates, and from them the ceiling that is held for the task."""

from collections.abc import Mapping
from functools import partial
from heapq import nlargest

from piecework.server.engine.agreed_prices import at_price, claim_on
from piecework.server.engine.planner.selection import Choice
from piecework_metering.rating import least_charge
from piecework_metering.waivers import Waiver
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.errors import PriceAboveCap
from piecework_schemas.money import Money


def apply_waivers(choices: list[Choice], waivers: Mapping[str, Waiver]) -> None:
    """Share the waivers' remaining calls among the steps, in order.

    Calls that the steps have claimed already are not given out again. For a step that has more
    runs than calls, the hold uses the listed price.
    """
    claims = [claim for choice in choices for claim in choice.claims.values()]
    left = {
        listing_id: max(0, waiver.calls - sum(c.calls for c in claims if c.waiver_id == waiver.id))
        for listing_id, waiver in waivers.items()
    }
    for choice in choices:
        for entry in choice.ranked:
            offer = entry.offer
            calls = min(left.get(offer.listing_id, 0), choice.plan.runs)
            if calls and offer.version_id not in choice.claims and _covers(waivers, offer):
                choice.listed_prices[offer.version_id] = offer.capability.price
                left[offer.listing_id] -= calls
                claim = claim_on(waivers[offer.listing_id], offer, calls)
                choice.claims[offer.version_id] = claim
                entry.offer = at_price(offer, claim.price) if calls == choice.plan.runs else offer


def _covers(waivers: Mapping[str, Waiver], offer: Offer) -> bool:
    free_for = waivers[offer.listing_id].free_for
    return not free_for or offer.capability.id in free_for


def fix_candidates(choices: list[Choice], max_price: int | None) -> Money:
    """The amount to hold: the sum of the steps' ceilings, or `max_price` if that is less."""
    for choice in choices:
        _fix(choice, [entry.offer for entry in choice.ranked[: limits.CANDIDATES_PER_STEP]])
    if max_price is None:
        return _ceiling(choices)
    if len(choices) > 1 or choices[0].plan.runs > 1 or choices[0].plan.must_agree:
        _fit_under(choices, max_price)
    return Money(min(_ceiling(choices), max_price))


def fit_to(choices: list[Choice], available: int) -> Money:
    """Drop the most expensive candidates until the ceiling fits, or cannot be lowered further."""
    while (ceiling := fix_candidates(choices, None)) > available:
        if not (reducible := [choice for choice in choices if _cheaper(choice)]):
            break
        costliest = max(reducible, key=lambda choice: choice.plan.ceiling * choice.plan.runs)
        if costliest.plan.must_agree:
            costliest.ranked.remove(max(costliest.ranked, key=lambda entry: entry.offer.ceiling))
        else:
            costliest.ranked = [
                e for e in costliest.ranked if e.offer.ceiling < costliest.plan.ceiling
            ]
    return ceiling


def _fit_under(choices: list[Choice], max_price: int) -> None:
    """Keep only candidates that leave enough of the cap for the cheapest run of the other steps."""
    singles = [choice for choice in choices if not choice.plan.must_agree]
    for choice in singles:
        choice.plan.floor = min(_least(choice, entry.offer) for entry in choice.ranked)
    _fit_pairs(choices, max_price)
    least = sum(choice.plan.least_cost for choice in choices)
    if least > max_price:
        work = "workflow" if len(singles) == len(choices) else "task, with two results that agree,"
        raise PriceAboveCap(
            f"The cheapest agents for this {work} usually cost {Money(least)}, and "
            f"max_price is {Money(max_price)}. Raise max_price."
        )
    is_tight = _ceiling(choices) > max_price
    for choice in singles:
        most = choice.plan.floor + max_price - least
        offers = [entry.offer for entry in choice.ranked if _least(choice, entry.offer) <= most]
        best = offers[: limits.CANDIDATES_PER_STEP]
        if is_tight and all(_least(choice, offer) > choice.plan.floor for offer in best):
            best[-1] = min(offers, key=partial(_least, choice))
        _fix(choice, best)


def _fit_pairs(choices: list[Choice], max_price: int) -> None:
    """Where two results must agree, drop the dearest candidates until any two of them fit."""
    while sum(choice.plan.least_cost for choice in choices) > max_price:
        if not (reducible := [each for each in choices if each.plan.must_agree and _cheaper(each)]):
            return
        choice = max(reducible, key=lambda each: each.plan.least_cost)
        bills = [_least(choice, entry.offer) for entry in choice.ranked]
        del choice.ranked[bills.index(max(bills))]
        _fix(choice, [entry.offer for entry in choice.ranked[: limits.CANDIDATES_PER_STEP]])


def _fix(choice: Choice, offers: list[Offer]) -> None:
    plan, ids, floors, ceilings = choice.plan, [], [], []
    plan.held_prices = {}
    for offer in offers:
        ids.append(id := offer.version_id)
        floors.append(_least(choice, offer))
        ceilings.append(offer.ceiling)
        if offer.will_rise:
            plan.held_prices[id] = choice.listed_prices.get(id, offer.capability.price)
    plan.candidates, plan.floor, plan.ceiling = tuple(ids), min(floors), max(ceilings)
    if plan.must_agree:
        plan.floor, plan.ceiling = sum(nlargest(2, floors)), sum(nlargest(2, ceilings))
    if choice.claims:
        plan.claims = {id: claim for id, claim in choice.claims.items() if id in plan.candidates}


def _cheaper(choice: Choice) -> bool:
    if choice.plan.must_agree:
        return len(choice.ranked) > 2
    return any(entry.offer.ceiling < choice.plan.ceiling for entry in choice.ranked)


def _ceiling(choices: list[Choice]) -> Money:
    return Money(sum([choice.plan.ceiling * choice.plan.runs for choice in choices]))


def _least(choice: Choice, offer: Offer) -> int:
    price = offer.capability.price
    return price.base + choice.needs.overage(offer) if choice.needs else least_charge(price)
