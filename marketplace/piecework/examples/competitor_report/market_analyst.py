"""`competitor.analyse`: how rivals compare on price and features, and what to do about it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from piecework import Agent, Context
from piecework.examples import samples
from piecework.examples.competitor_report.shared_types import (
    Comparison,
    EntryPrice,
    Feature,
    Offer,
    Profile,
    require_few,
)
from piecework.examples.model_help import TIMEOUT_SECONDS, ask_model, with_tokens
from piecework.examples.text import clipped, listed, stems

_FEATURES_PER_RIVAL = 40
#: Two wordings are one feature if they share this fraction of the longer one's words.
_LEAST_OVERLAP = 0.6
_MOST_ADVICE = 5
_MOST_DISTINCTIONS = 6
_INSTRUCTIONS = f"Give a newcomer to this market up to {_MOST_ADVICE} actions, a sentence each."
agent = Agent(
    "market-analyst",
    version="1.1.0",
    description="Compares rivals like with like.",
    title="Market analyst",
    categories=["research", "data"],
    readme=Path("../readmes/market-analyst.md"),
)


@dataclass
class Analysis:
    competitor_comparison: Comparison
    key_findings: list[str]
    recommendations: list[str]


@agent.capability(
    "competitor.analyse",
    title="Compare competitors",
    price=with_tokens("0.015"),
    timeout_seconds=TIMEOUT_SECONDS,
    use_when="You have rivals' profiles, and want to know where they agree and differ.",
    not_for="Market sizes or shares. It converts no currencies.",
    examples=[{"input": {"competitor_profiles": samples.analysis()["competitor_profiles"]}}],
)
async def analyse(competitor_profiles: list[Profile], context: Context) -> Analysis:
    """Compares rivals' entry prices and features, and gives findings and recommendations."""
    require_few(len(competitor_profiles), "rivals")
    rivals = [replace(rival, name=clipped(rival.name)) for rival in competitor_profiles]
    comparison = _compare(rivals)
    findings = [*_on_prices(rivals, comparison), *_on_features(rivals, comparison)]
    actions = list(_actions(rivals, comparison))
    facts = {"findings": findings, "draft": actions}
    if advice := await ask_model(_Advice, _INSTRUCTIONS, facts, context):
        actions = [clipped(each, 400) for each in advice.actions if each.strip()] or actions
    return Analysis(comparison, findings, actions[:_MOST_ADVICE])


def _compare(rivals: list[Profile]) -> Comparison:
    return Comparison(_entry_prices(rivals), _features(rivals))


def _entry_prices(rivals: list[Profile]) -> list[EntryPrice]:
    """Each rival's cheapest paid offer, in the currency and period that most of them use."""
    paid = [(rival.name, _monthly(each)) for rival in rivals for each in rival.offers if each.price]
    used = dict.fromkeys((name, offer.currency, offer.period) for name, offer in paid)
    bases = Counter((currency, period) for _, currency, period in used)
    basis = max(bases, key=lambda each: (bases[each], each[1] == "month"), default=None)
    cheapest: dict[str, EntryPrice] = {}
    for name, offer in sorted(paid, key=lambda pair: pair[1].price):
        if (offer.currency, offer.period) == basis:
            cheapest.setdefault(name, EntryPrice(name, offer))
    return list(cheapest.values())


def _monthly(offer: Offer) -> Offer:
    if offer.period != "year":
        return offer
    return replace(offer, price=max(0.01, round(offer.price / 12, 2)), period="month")


def _features(rivals: list[Profile]) -> list[Feature]:
    known: dict[frozenset[str], Feature] = {}
    for rival in rivals:
        for name in map(clipped, rival.features[:_FEATURES_PER_RIVAL]):
            if words := stems(name):
                same = next((other for other in known if _are_alike(words, other)), words)
                feature = known.setdefault(same, Feature(name, []))
                feature.rivals = list(dict.fromkeys([*feature.rivals, rival.name]))
    return sorted(known.values(), key=lambda feature: -len(feature.rivals))


def _are_alike(one: frozenset[str], other: frozenset[str]) -> bool:
    """Whether one wording only adds words to the other. "5 GB storage" is not "50 GB storage"."""
    shorter, longer = sorted((one, other), key=len)
    return shorter <= longer and len(shorter) >= _LEAST_OVERLAP * len(longer)


@dataclass
class _Advice:
    actions: list[str]


def _on_prices(rivals: list[Profile], comparison: Comparison) -> Iterator[str]:
    if entries := comparison.entry_prices:
        low, high = entries[0], entries[-1]
        if low.offer.price < high.offer.price:
            yield f"Entry prices run from {low.offer} ({low.rival}) to {high.offer} ({high.rival})."
        else:
            yield f"The entry price is {low.offer} at {listed([each.rival for each in entries])}."
    if free := _with_free_offer(rivals):
        yield f"There is a free offer from {listed(free)}."
    compared = {entry.rival for entry in entries}
    paid = [rival.name for rival in rivals if any(offer.price for offer in rival.offers)]
    if apart := [name for name in paid if name not in compared]:
        yield f"Prices from {listed(apart)} have another currency or period, and are not compared."
    if silent := [rival.name for rival in rivals if not rival.offers]:
        yield f"No price was found for {listed(silent)}."


def _on_features(rivals: list[Profile], comparison: Comparison) -> Iterator[str]:
    if expected := _expected(rivals, comparison):
        yield f"Most rivals list {_quoted(expected)}."
    if sum(bool(rival.features) for rival in rivals) > 1:
        yield from islice(_distinctions(rivals, comparison), _MOST_DISTINCTIONS)
    if silent := [rival.name for rival in rivals if not rival.features]:
        yield f"No features were found for {listed(silent)}."


def _distinctions(rivals: list[Profile], comparison: Comparison) -> Iterator[str]:
    for rival in rivals:
        if own := [each.name for each in comparison.features if each.rivals == [rival.name]]:
            yield f"Only {rival.name} lists {_quoted(own)}."


def _actions(rivals: list[Profile], comparison: Comparison) -> Iterator[str]:
    if expected := _expected(rivals, comparison):
        yield f"Match what buyers will take for granted: {_quoted(expected)}."
    if len(entries := comparison.entry_prices) > 1:
        middle = round(median(entry.offer.price for entry in entries), 2)
        usual = replace(entries[0].offer, price=middle, per_user=False)
        yield f"Have a reason for any entry price above the median, which is {usual}."
    if len(_with_free_offer(rivals)) * 2 >= len(rivals):
        yield "Let buyers start for nothing, as they can with at least half of these rivals."
    rare = [each.name for each in comparison.features if len(each.rivals) == 1]
    if rare and len(rivals) > 2:
        yield f"Look for an edge in what only one rival lists, such as {_quoted(rare[:3])}."
    if unknown := [rival.name for rival in rivals if not (rival.offers and rival.features)]:
        yield f"Find out more about {listed(unknown)}, as the pages leave out prices or features."


def _expected(rivals: list[Profile], comparison: Comparison) -> list[str]:
    return [each.name for each in comparison.features if len(each.rivals) > max(1, len(rivals) / 2)]


def _with_free_offer(rivals: list[Profile]) -> list[str]:
    return [rival.name for rival in rivals if any(not offer.price for offer in rival.offers)]


def _quoted(names: list[str]) -> str:
    return listed([f"“{name}”" for name in names], most=4)
