"""Learning from one customer's workflows: which ones worked, and which pairings failed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from hashlib import blake2b
from math import log
from typing import TypeVar

from msgspec import Struct

from piecework_routing.derivation.derive import Derivation, derive, listed_base_fee
from piecework_routing.derivation.grounding import Grounding
from piecework_routing.offers import Offer, OfferIndex, fact_items
from piecework_routing.ranking.estimates import Estimate
from piecework_schemas.errors import NoPlan, PriceAboveCap
from piecework_schemas.requests import Preference

_REMEMBERED_WORKFLOWS = 32
_REMEMBERED_PAIRINGS = 256
_HALF_LIFE_SECONDS = 3 * 86_400.0
#: What is left of a pairing's record after each new outcome.
_KEPT = 0.9
#: Any agent fails now and then, and its profile already accounts for that.
_FORGIVEN_FAILURES = 1.0
_AVERSION = 3.0
#: A proven workflow is kept until another is expected to be 10% better.
_SWITCHING_MARGIN = log(1.1)

#: A listing's id and a capability's.
_Choice = tuple[str, str]


class DerivationTrace(Struct, frozen=True, array_like=True):
    """What `Experience.record` needs of a derived workflow. It can be stored with the task."""

    shape: str
    choices: list[_Choice]
    after: list[tuple[int, ...]]


class StepResult(Struct, frozen=True, array_like=True):
    """How one listing's attempt at a step went."""

    listing_id: str
    verified: bool


class _Proven(Struct, frozen=True, array_like=True):
    at: float
    choices: list[_Choice]


class _Pairing(Struct, frozen=True, array_like=True):
    at: float
    verified: float = 0.0
    failed: float = 0.0

    def faded(self, now: float, kept: float = 1.0) -> "_Pairing":
        kept *= 0.5 ** (max(0.0, now - self.at) / _HALF_LIFE_SECONDS)
        return _Pairing(max(now, self.at), self.verified * kept, self.failed * kept)


_Dated = TypeVar("_Dated", _Proven, _Pairing)


class Experience(Struct):
    """One customer's record. It holds ids and digests of names, and none of their data."""

    #: By the shape of the request.
    workflows: dict[str, _Proven] = {}
    #: By producer and consumer. Only pairings that have failed are kept.
    pairings: dict[str, _Pairing] = {}

    def plan(
        self,
        index: OfferIndex,
        have: frozenset[str],
        facts: frozenset[str],
        want: Sequence[str],
        estimate: Callable[[Offer], Estimate | None],
        prefer: Preference,
        max_price: int | None,
        now: float,
        base_fee: Callable[[Offer], int] = listed_base_fee,
        grounding: Grounding | None = None,
    ) -> tuple[Derivation, DerivationTrace]:
        """`derive`, avoiding failed pairings and keeping to a proven workflow while it is good."""
        derive_from = partial(
            derive,
            have=have,
            facts=facts,
            want=want,
            estimate=estimate,
            prefer=prefer,
            max_price=max_price,
            avoid=partial(self.avoid, now=now) if self.pairings else None,
            base_fee=base_fee,
            grounding=grounding,
        )
        shape, chosen = _shape(have, facts, want, prefer), derive_from(index)
        if proven := self.workflows.get(shape):
            chosen = _proven_unless_beaten(chosen, derive_from, _narrowed(index, proven.choices))
        choices = [_choice(step.offer) for step in chosen.steps]
        return chosen, DerivationTrace(shape, choices, [step.after for step in chosen.steps])

    def avoid(self, producer: Offer, consumer: Offer, now: float) -> float:
        """The penalty for feeding one offer from another: 0 until that has failed twice."""
        pairing = self.pairings.get(_pair(_choice(producer), _choice(consumer)))
        if pairing is None:
            return 0.0
        pairing = pairing.faded(now)
        excess = max(0.0, pairing.failed - _FORGIVEN_FAILURES)
        return _AVERSION * log(1 + excess / (pairing.verified + 1))

    def record(
        self, trace: DerivationTrace, results: Mapping[int, Sequence[StepResult]], now: float
    ) -> None:
        """Learn from a finished workflow: each step's attempts that count, by the step's index."""
        done = {
            place: (result.listing_id, trace.choices[place][1])
            for place, attempts in results.items()
            for result in attempts
            if result.verified
        }
        for place, attempts in results.items():
            producers = [done[earlier] for earlier in trace.after[place] if earlier in done]
            # Retries get the same input, so only a listing's last outcome counts.
            for listing_id, verified in {one.listing_id: one.verified for one in attempts}.items():
                self._count(producers, (listing_id, trace.choices[place][1]), verified, now)
        if len(done) == len(trace.choices):
            self.workflows[trace.shape] = _Proven(now, [done[place] for place in sorted(done)])
        else:
            self.workflows.pop(trace.shape, None)
        _keep_newest(self.workflows, _REMEMBERED_WORKFLOWS)
        _keep_newest(self.pairings, _REMEMBERED_PAIRINGS)

    def _count(
        self, producers: list[_Choice], consumer: _Choice, verified: bool, now: float
    ) -> None:
        for key in (_pair(producer, consumer) for producer in producers):
            if key in self.pairings or not verified:
                old = self.pairings.get(key, _Pairing(now)).faded(now, _KEPT)
                self.pairings[key] = _Pairing(
                    old.at, old.verified + verified, old.failed + (not verified)
                )


def _proven_unless_beaten(
    fresh: Derivation, derive_from: Callable[[OfferIndex], Derivation], proven: OfferIndex
) -> Derivation:
    try:
        reused = derive_from(proven)
    except (NoPlan, PriceAboveCap):
        return fresh
    good = (
        _effects(reused) <= _effects(fresh) and reused.penalty <= fresh.penalty + _SWITCHING_MARGIN
    )
    return reused if good else fresh


def _effects(derivation: Derivation) -> int:
    return sum(bool(step.offer.capability.effects) for step in derivation.steps)


def _narrowed(index: OfferIndex, choices: list[_Choice]) -> OfferIndex:
    """An index of the current versions of these offers alone."""
    narrowed = OfferIndex()
    for listing_id in dict(choices):
        offers = index.listed(listing_id)
        undos = {offer.capability.undo for offer in offers}
        kept = [o for o in offers if _choice(o) in choices and o.capability.id not in undos]
        narrowed.put(listing_id, kept)
    return narrowed


def _choice(offer: Offer) -> _Choice:
    return offer.listing_id, offer.capability.id


def _pair(producer: _Choice, consumer: _Choice) -> str:
    return " ".join(producer + consumer)


def _shape(
    have: Iterable[str], facts: Iterable[str], want: Iterable[str], prefer: Preference
) -> str:
    words = [*sorted([*have, *fact_items(facts)]), ">", *sorted(set(want)), str(prefer)]
    return blake2b(" ".join(words).encode(), digest_size=12).hexdigest()


def _keep_newest(entries: dict[str, _Dated], most: int) -> None:
    if len(entries) > most:
        for key in sorted(entries, key=lambda key: (entries[key].at, key))[:-most]:
            del entries[key]
