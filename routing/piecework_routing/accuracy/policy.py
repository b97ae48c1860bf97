"""The policy for cross-checks: when one is made, who is asked, and whose answer is delivered.

The customer pays for one answer, so each check leaves another unpaid. A version gives at most 30
unpaid answers, and one more for every 20 that it is paid for. A rival with few left is paid
instead: its answer is delivered, and the step's own listing goes unpaid.
"""

from collections import Counter
from collections.abc import Sequence
from random import Random

from msgspec import Struct

from piecework_routing.accuracy.cases import Answer, Case, size_class
from piecework_routing.accuracy.comparing import same_value
from piecework_routing.accuracy.evidence import Comparison, Entry
from piecework_routing.accuracy.listing_record import FREE_ANSWERS
from piecework_routing.accuracy.scoring import score_case
from piecework_routing.accuracy.voters import FieldScore
from piecework_routing.offers import Offer
from piecework_routing.reputation.profiles import Profiles

#: The share of a trusted listing's results that are checked.
SAMPLED_SHARE = 0.025
_SUSPECT_SHARE = 0.1
#: Unpaid answers that routine checks leave alone, so that a third can be asked on a mismatch.
_RESERVE = 12
#: Routine checks that pay a dearer rival are made rarer, so that they add no more to a customer's
#: bill than a rival at this many times the price would.
_DEAR_RATIO = 3
_MOST_ANSWERS = 4
#: How many of one listing's results may await a check before delivery at once. It starts low,
#: since each verdict rests on the answers before it, and grows by one with every two checks.
_FIRST_AT_ONCE, _MOST_AT_ONCE = 2, 12


class Plan(Struct, frozen=True):
    """A cross-check to make."""

    #: Whether the result waits for the check. Otherwise it is delivered first.
    before: bool
    rival: Offer
    #: The offers of which one unpaid answer is set aside until the plan is released.
    reserved: tuple[Offer, ...] = ()
    #: The step's own offer, if this is no sample but a check that every result of it needs.
    watched: tuple[Offer, ...] = ()


class CheckPolicy:
    def __init__(self, profiles: Profiles, random: Random) -> None:
        self._profiles = profiles
        self._accuracy = profiles.accuracy
        self._random = random
        self._reserved: Counter[tuple[str, str]] = Counter()
        self._under_way: Counter[tuple[str, str]] = Counter()
        #: How many server processes draw on the same unpaid answers, unknown to each other.
        self.processes = 1

    def is_due(self, offer: Offer, customer_id: str, input_size: int) -> bool:
        """Whether this result should be checked, if a rival can be found. It runs on every call."""
        if self._is_watched(offer, customer_id, input_size):
            return True
        draw = self._random.random()
        return draw < SAMPLED_SHARE or (draw < _SUSPECT_SHARE and self._is_suspect(offer))

    def plan(
        self, offer: Offer, rivals: Sequence[Offer], customer_id: str, input_size: int = 0
    ) -> Plan | None:
        """The check of a result that is due one. `rivals` may do the step too, best first."""
        if not (rivals := self._eligible(rivals, [offer], customer_id)):
            return None
        if self._is_watched(offer, customer_id, input_size):
            plan = self._urgent_plan(offer, rivals)
        else:
            plan = self._routine_plan(offer, rivals)
        if plan:
            self._reserved.update(map(_key, plan.reserved))
            self._under_way.update(map(_key, plan.watched))
        return plan

    def release(self, plan: Plan) -> None:
        self._reserved -= Counter(map(_key, plan.reserved))
        self._under_way -= Counter(map(_key, plan.watched))

    def is_crowded(self, offer: Offer) -> bool:
        """Whether a step should wait for the verdict of the checks that are under way.

        A burst of orders would otherwise use up every unpaid answer, and the rest go unchecked.
        """
        if not self._under_way:
            return False
        listing = self._accuracy.of(offer)
        most = min(_FIRST_AT_ONCE + (listing.revision // 2 if listing else 0), _MOST_AT_ONCE)
        return self.processes * self._under_way[_key(offer)] >= most

    def distrusts(self, offer: Offer, customer_id: str) -> bool:
        listing = self._accuracy.of(offer)
        return listing is not None and listing.is_suspect_for(customer_id)

    def next_offer(self, case: Case, rivals: Sequence[Offer]) -> Offer | None:
        """Who answers next: a rival, a third on a mismatch, or failing that the same again."""
        asked = [answers[0].offer for answers in case.by_listing()]
        if len(case.answers) + len(case.failures) >= _MOST_ANSWERS:
            return None
        fresh = self._eligible(rivals, asked, case.customer_id)
        fresh = [offer for offer in fresh if offer.listing_id not in case.failures]
        if len(asked) == 1:
            return next((offer for offer in fresh if self._can_ask(case, offer)), None)
        score = self._score(case)
        if len(case.answers) == 2 and score.wants_third:
            thirds = [offer for offer in fresh if self._can_ask(case, offer)]
            if thirds:
                return self._pick(thirds)
        if len(asked) > 2 and not all(mark.verdict == "right" for mark in score.marks.values()):
            return None
        again = (o for o in asked if o.listing_id in set(score.wants_repeat) - case.failures)
        return next((offer for offer in again if self._can_ask(case, offer)), None)

    def conclude(self, case: Case, at: float) -> Comparison:
        score = self._score(case)
        listings = case.by_listing()
        chosen = self._choose(case, score) if case.before else case.answers[0]
        return Comparison(
            capability_id=chosen.offer.capability.id,
            customer_id=case.customer_id,
            at=at,
            input_hash=case.input.hash,
            input_size=case.input.size,
            size_class=case.size_class,
            entries=[_entry(case, answers, score, chosen) for answers in listings],
            pairs=score.pairs,
            delivered=next(n for n, answer in enumerate(case.answers) if answer is chosen),
            agreed=chosen.offer.listing_id in score.confirmed and not _lost(chosen, score),
            is_unresolved=score.is_unresolved,
        )

    def _score(self, case: Case) -> FieldScore:
        return score_case(case, self._accuracy.get(case.answers[0].offer.capability.id))

    def _is_watched(self, offer: Offer, customer_id: str, input_size: int) -> bool:
        listing = self._accuracy.of(offer)
        return (
            listing is None
            or offer.version_id > listing.version_id
            or listing.is_watched(customer_id, size_class(input_size) if input_size > 1023 else 0)
            or self._profiles.get(offer.listing_id, offer.capability.id).changed_at
            > listing.checked_at
        )

    def _is_suspect(self, offer: Offer) -> bool:
        listing = self._accuracy.of(offer)
        return listing is not None and listing.is_suspect

    def _eligible(
        self, rivals: Sequence[Offer], asked: list[Offer], customer_id: str
    ) -> list[Offer]:
        """Offers of other accounts. The customer's own would let them outvote a seller."""
        accounts = {customer_id, *(offer.seller_id for offer in asked)}
        return [
            offer
            for offer in rivals
            if offer.seller_id not in accounts
            and not (offer.quarantined or self._accuracy.is_quarantined(offer))
        ]

    def _urgent_plan(self, offer: Offer, rivals: list[Offer]) -> Plan | None:
        if self.unreserved(offer) < 1:
            rivals = [rival for rival in rivals if self.unreserved(rival) >= 1]
        if not rivals:
            return None
        # Either may turn out to be the unpaid one.
        return Plan(True, rival := self._pick(rivals), (offer, rival), (offer,))

    def _routine_plan(self, offer: Offer, rivals: list[Offer]) -> Plan | None:
        """Any rival may be drawn, since this is the only check of one that gets no tasks."""
        rival = self._random.choice(rivals)
        if self.unreserved(rival) > _RESERVE:
            return Plan(False, rival, (rival,))
        price, extra = offer.capability.price.base, rival.capability.price.base
        is_too_dear = self._random.random() * (extra - price) > (_DEAR_RATIO - 1) * price
        if is_too_dear or self.unreserved(offer) < 1:
            return None
        return Plan(True, rival, (offer,))

    def _pick(self, rivals: list[Offer]) -> Offer:
        """Draws among those with the best record, so that newcomers cannot vouch for each other."""

        def record(offer: Offer) -> int:
            listing = self._accuracy.of(offer)
            return (
                listing.is_established - listing.is_suspect - bool(listing.tests) if listing else 0
            )

        best = max(map(record, rivals))
        return self._random.choice([rival for rival in rivals if record(rival) == best])

    def spare(self, offer: Offer) -> float:
        """How many more unpaid answers this version may be asked for."""
        profile = self._profiles.get(offer.listing_id, offer.capability.id)
        paid = profile.version_results if profile.version_id == offer.version_id else 0
        listing = self._accuracy.of(offer)
        is_known = listing is not None and listing.version_id >= offer.version_id
        return listing.spare_answers(paid) if listing and is_known else FREE_ANSWERS

    def unreserved(self, offer: Offer) -> float:
        """The same, less those set aside for checks that are under way."""
        return self.spare(offer) - self.processes * self._reserved[_key(offer)]

    def _spare_for_case(self, offer: Offer) -> float:
        """The same, for a check that has set one aside itself."""
        return min(self.spare(offer), self.unreserved(offer) + self.processes)

    def _can_ask(self, case: Case, offer: Offer) -> bool:
        """Whether nobody would pass their bound, given that one answer is paid for."""
        asked = Counter([offer, *(answer.offer for answer in case.answers)])
        if not case.before:
            return self.spare(offer) >= asked[offer] - (offer is case.answers[0].offer)
        short = (count - int(self._spare_for_case(each)) for each, count in asked.items())
        return sum(max(0, count) for count in short) <= 1

    def _choose(self, case: Case, score: FieldScore) -> Answer:
        """The first answer that did not lose, unless another is safer or must be the paid one."""

        def order(answers: list[Answer]) -> tuple[bool, bool, bool, float, float]:
            offer, listing = answers[0].offer, self._accuracy.of(answers[0].offer)
            is_confirmed = offer.listing_id in score.confirmed
            level = listing.level_for(case.customer_id) if listing and not is_confirmed else 0.0
            is_weaker = offer.listing_id in score.weaker
            spare = self._spare_for_case(offer) - len(answers)
            return _lost(answers[0], score), spare >= 0, is_weaker, level, min(spare, _RESERVE)

        return min(case.by_listing(), key=order)[0]


def _key(offer: Offer) -> tuple[str, str]:
    return offer.version_id + offer.listing_id, offer.capability.id


def _lost(answer: Answer, score: FieldScore) -> bool:
    mark = score.marks.get(answer.offer.listing_id)
    return mark is not None and mark.verdict != "right"


def _entry(case: Case, answers: list[Answer], score: FieldScore, chosen: Answer) -> Entry:
    first, offer = answers[0], answers[0].offer
    again = answers[1].values if len(answers) > 1 else {}
    mark = score.marks.get(offer.listing_id)
    return Entry(
        listing_id=offer.listing_id,
        seller_id=offer.seller_id,
        version_id=offer.version_id,
        mark=mark,
        values={name: value.trimmed() for name, value in first.values.items()},
        repeated={
            name: same_value(value, again[name])
            for name, value in first.values.items()
            if name in again
        },
        on_topic={
            name: on for (who, name), on in score.on_topic.items() if who == offer.listing_id
        },
        echoed=[n for n, value in first.values.items() if value.hash in case.input.field_hashes],
        unpaid=0 if mark and mark.verdict == "wrong" else len(answers) - (first is chosen),
    )
