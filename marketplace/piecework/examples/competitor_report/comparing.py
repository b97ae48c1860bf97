"""Setting rivals side by side: like prices with like, and one name for each feature."""

from collections import Counter

from msgspec.structs import replace

from piecework.examples.competitor_report.rivals import (
    Comparison,
    EntryPrice,
    Feature,
    Offer,
    Profile,
)
from piecework.examples.phrases import clipped, stems

_FEATURES_PER_RIVAL = 40
#: The share of the longer wording's words that two wordings of one feature have in common.
_LEAST_OVERLAP = 0.6


def compare(rivals: list[Profile]) -> Comparison:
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
    """One must only add words to the other: "5 GB storage" is not "50 GB storage"."""
    shorter, longer = sorted((one, other), key=len)
    return shorter <= longer and len(shorter) >= _LEAST_OVERLAP * len(longer)
