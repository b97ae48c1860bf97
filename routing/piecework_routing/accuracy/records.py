"""Records of accuracy: one for each capability, with its listings and how they agree.

The same evidence in the same order always gives the same record, so a process merges its own
evidence into the stored record by observing it again.
"""

from msgspec import Struct

from piecework_routing.accuracy.cusum import THRESHOLD, Cusum, log_ratio
from piecework_routing.accuracy.evidence import (
    AboutListing,
    AccuracyEvidence,
    Comparison,
    Entry,
    Finding,
    Mark,
    Retraction,
    Ruling,
    UnpaidAnswer,
)
from piecework_routing.accuracy.history import (
    ENOUGH_REPEATS,
    FieldHistory,
    PairHistory,
    PastValue,
    Rate,
)
from piecework_routing.accuracy.listing_record import (
    DISPUTED_AFTER,
    DOUBT,
    LONG_PROBATION,
    PROBATION,
    SHORT_PROBATION,
    ListingRecord,
)
from piecework_routing.offers import Offer
from piecework_schemas.accuracy import AccuracyStanding

_MOST_PAIRS, _MOST_FIELDS = 24, 24
#: Only this many listings keep their past answers. The others keep their counts and standing.
_LISTINGS_WITH_HISTORY = 16
#: An honest listing is allowed at least this rate of misses, and more where its rivals miss more.
_LEAST_MISSES, _LEAST_TEXT_MISSES, _LEAST_KEY_MISSES = 0.04, 0.05, 0.03
_MOST_MISSES = 0.6
#: A checker may set a bar that honest work often misses, and a judge is itself often wrong.
_USUAL_MISSES = {"checker": 0.3, "judge": 0.15, "dispute": 0.04}
#: How long a capability counts as having a second customer, who could confirm a miss.
_OTHER_CUSTOMER_SECONDS = 7 * 86_400.0
#: The judge's passes shorten a probation only where no rival has been compared for this long.
_UNCOMPARED_SECONDS = 3_600.0
_REASONS = {
    "answer_key": "It kept failing the operator's answer keys.",
    "checker": "Its results kept failing their checker.",
    "judge": "The judge kept rejecting its results.",
    "dispute": "Disputes of its results were upheld for several customers.",
    "ruling": "The operator quarantined it.",
}
_OUTVOTED = "Its answers kept being found wrong when rivals answered the same inputs."


class Quarantine(Struct, frozen=True):
    capability_id: str
    listing_id: str
    seller_id: str
    at: float
    #: When the run of evidence that led to it began.
    wrong_since: float
    reason: str


class Record(Struct):
    """What is known of the accuracy of one capability's listings."""

    listings: dict[str, ListingRecord] = {}
    #: By field, and then by `pair_key`.
    pairs: dict[str, dict[str, PairHistory]] = {}
    #: When each of the last two customers had a result compared or judged.
    customers: dict[str, float] = {}
    #: The accounts that have had a listing in quarantine, and were not cleared.
    offenders: set[str] = set()

    def observe(self, seen: AccuracyEvidence) -> None:
        if isinstance(seen, Comparison):
            self._compare(seen)
        elif isinstance(seen, Finding):
            self._find(seen, self._listing(seen))
        elif isinstance(seen, UnpaidAnswer):
            listing = self._listing(seen)
            listing.unpaid += seen.version_id == listing.version_id
        elif isinstance(seen, Retraction):
            self._retract(seen.misses, self._listing(seen))
        else:
            self._rule(seen, self._listing(seen))

    def has_right_answers(self, field: str) -> bool:
        """Whether some two rivals agree on the field more often than chance would have them."""
        return any(pair.beats_chance for pair in self.pairs.get(field, {}).values())

    def is_quarantined(self, offer: Offer) -> bool:
        """An account's listing that has yet to pass probation shares another's quarantine."""
        if offer.seller_id not in self.offenders:
            return False
        own = self.listings.get(offer.listing_id)
        if own and (own.quarantined_at is not None or not own.probation):
            return own.quarantined_at is not None
        return any(
            other.seller_id == offer.seller_id and other.quarantined_at is not None
            for other in self.listings.values()
        )

    def _listing(self, about: Entry | AboutListing) -> ListingRecord:
        listing = self.listings.get(about.listing_id)
        if listing is None:
            probation = LONG_PROBATION if about.seller_id in self.offenders else PROBATION
            listing = ListingRecord(
                seller_id=about.seller_id, version_id=about.version_id, probation=probation
            )
            self.listings[about.listing_id] = listing
            self._drop_idle_history()
        elif about.version_id > listing.version_id:
            listing.begin_version(about.version_id)
        listing.revision += 1
        return listing

    def _drop_idle_history(self) -> None:
        by_use = sorted((one.checked_at, name) for name, one in self.listings.items() if one.fields)
        for _, name in by_use[:-_LISTINGS_WITH_HISTORY]:
            self.listings[name].fields = {}

    def _compare(self, seen: Comparison) -> None:
        self._note_customer(seen.customer_id, seen.at)
        listings = [self._listing(entry) for entry in seen.entries]
        is_new_input = not any(_has_answered(one, seen.input_hash) for one in listings[:2])
        for place, (entry, listing) in enumerate(zip(seen.entries, listings, strict=True)):
            listing.unpaid += entry.unpaid if entry.version_id == listing.version_id else 0
            if len(listings) == 1:
                return
            listing.count_check(seen.customer_id, seen.size_class, seen.at)
            # A third is asked only where two differ, so its answers are no fair sample.
            _remember(listing, entry, seen, keeps_values=place < 2)
            if entry.mark:
                self._mark(listing, entry.mark, seen, is_new_input=is_new_input)
            elif seen.is_unresolved and is_new_input:
                _leave_unresolved(listing, entry, is_pair=len(listings) == 2)
        if is_new_input:
            self._note_pairs(seen)

    def _note_customer(self, customer_id: str, at: float) -> None:
        others = sorted((when, who) for who, when in self.customers.items() if who != customer_id)
        self.customers = {who: when for when, who in others[-1:]} | {customer_id: at}

    def _note_pairs(self, seen: Comparison) -> None:
        for result in seen.pairs:
            if result.field not in self.pairs and len(self.pairs) >= _MOST_FIELDS:
                continue
            pairs = self.pairs.setdefault(result.field, {})
            pair = pairs.setdefault(result.pair, PairHistory())
            pair.add(agreed=result.agreed, chance=result.chance, at=seen.at)
            if len(pairs) > _MOST_PAIRS:
                del pairs[min((one.compared_at, key) for key, one in pairs.items())[1]]

    def _mark(
        self, listing: ListingRecord, mark: Mark, seen: Comparison, *, is_new_input: bool
    ) -> None:
        """An input that was compared lately is no new evidence, except for its own customer."""
        passed = mark.verdict == "right"
        usual = self._usual_misses(listing, mark, seen)
        ratio = log_ratio(passed=passed, chance=mark.chance, usual_misses=usual)
        listing.test(DOUBT, seen.customer_id, ratio, seen.at)
        listing.unresolved = max(0.0, listing.unresolved - 0.25) if passed else 0.0
        if mark.verdict != "doubtful":
            listing.checked, listing.wrong = listing.checked + 1, listing.wrong + (not passed)
        if is_new_input:
            _misses(listing, mark).add(not passed)
        if is_new_input and mark.verdict != "doubtful":
            listing.customer(seen.customer_id, seen.at).misses.add(not passed)
            self._test_agreement(listing, mark, seen, ratio)
        if not passed:
            listing.watch(seen.customer_id, seen.size_class, seen.at)

    def _usual_misses(self, listing: ListingRecord, mark: Mark, seen: Comparison) -> float:
        """How often the best of the other listings here misses on answers like this one."""
        rates = [
            _misses(other, entry.mark or mark)
            for entry in seen.entries
            if (other := self.listings[entry.listing_id]) is not listing
        ]
        best = min((rate.hits + 1) / (rate.count + 5) for rate in rates)
        least = _LEAST_TEXT_MISSES if mark.is_free_text else _LEAST_MISSES
        return min(max(best, least), _MOST_MISSES)

    def _test_agreement(
        self, listing: ListingRecord, mark: Mark, seen: Comparison, ratio: float
    ) -> None:
        """Large inputs have tests of their own, which right answers to small ones cannot offset."""
        names = ["agreement", *([f"size {seen.size_class}"] if seen.size_class else [])]
        tests = {name: listing.test(name, seen.customer_id, ratio, seen.at) for name in names}
        if mark.verdict == "right":
            return
        winners = {e.listing_id for e in seen.entries if e.mark and e.mark.verdict == "right"}
        listing.outvoted_by = sorted({*listing.outvoted_by, *winners})[:_MOST_PAIRS]
        one_is_enough = mark.by_majority and self._is_only_customer(seen.customer_id, seen.at)
        for name, test in tests.items():
            if _is_conclusive(test, one_is_enough=one_is_enough):
                self._quarantine(listing, name, seen.at)

    def _is_only_customer(self, customer_id: str, at: float) -> bool:
        return all(
            who == customer_id or at - when > _OTHER_CUSTOMER_SECONDS
            for who, when in self.customers.items()
        )

    def _find(self, seen: Finding, listing: ListingRecord) -> None:
        is_key, is_judged = seen.source == "answer_key", seen.source == "judge"
        if is_judged:
            self._note_customer(seen.customer_id, seen.at)
        usual = self._usual_key_misses(listing) if is_key else _USUAL_MISSES[seen.source]
        ratio = log_ratio(passed=seen.right, chance=0.0, usual_misses=usual)
        test = listing.test(seen.source, seen.customer_id, ratio, seen.at)
        listing.checked, listing.wrong = listing.checked + 1, listing.wrong + (not seen.right)
        misses = (
            listing.key_misses if is_key else listing.customer(seen.customer_id, seen.at).misses
        )
        misses.add(not seen.right)
        if seen.right:
            listing.unpaid += is_key and seen.version_id == listing.version_id
            listing.unresolved = 0 if is_key else listing.unresolved
            if not is_judged or seen.at - listing.checked_at > _UNCOMPARED_SECONDS:
                listing.probation = max(0, listing.probation - 1)
            return
        listing.watch(seen.customer_id, 0, seen.at)
        is_only_source = is_judged and self._is_only_customer(seen.customer_id, seen.at)
        if _is_conclusive(test, one_is_enough=is_key or is_only_source):
            self._quarantine(listing, seen.source, seen.at)
            if is_key:
                self._void_votes_of(seen.listing_id)

    def _usual_key_misses(self, listing: ListingRecord) -> float:
        """Keys that even the best rival fails are hard or mistaken, and count for less."""
        rates = [o.key_misses for o in self.listings.values() if o.seller_id != listing.seller_id]
        best = min((rate.hits / (rate.count + 2) for rate in rates if rate.count), default=0.0)
        return min(max(best, _LEAST_KEY_MISSES), _MOST_MISSES)

    def _void_votes_of(self, listing_id: str) -> None:
        """Answer keys outrank agreement: those whom this listing outvoted were not shown wrong."""
        for other in self.listings.values():
            by_agreement = other.quarantined_by not in _REASONS
            if listing_id in other.outvoted_by and by_agreement and not other.fails_keys:
                self._clear(other)

    def _retract(self, misses: int, listing: ListingRecord) -> None:
        listing.retract_key_misses(misses)
        test = listing.tests.get("answer_key")
        if listing.quarantined_by == "answer_key" and not (test and test.level >= THRESHOLD):
            self._clear(listing)

    def _rule(self, seen: Ruling, listing: ListingRecord) -> None:
        if seen.action == "quarantine":
            self._quarantine(listing, "ruling", seen.at)
        elif seen.action == "clear":
            self._clear(listing)
        else:
            listing.restart(LONG_PROBATION)

    def _quarantine(self, listing: ListingRecord, cause: str, at: float) -> None:
        if listing.quarantined_at is None:
            listing.quarantined_at, listing.quarantined_by = at, cause
            listing.suspected_at = listing.suspected_at if listing.tests else at
            self.offenders.add(listing.seller_id)

    def _clear(self, listing: ListingRecord) -> None:
        listing.restart(SHORT_PROBATION)
        listing.checked, listing.wrong, listing.outvoted_by = listing.checked - listing.wrong, 0, []
        listing.revision += 1
        siblings = (one for one in self.listings.values() if one.seller_id == listing.seller_id)
        if all(one.quarantined_at is None for one in siblings):
            self.offenders.discard(listing.seller_id)


def _is_conclusive(test: Cusum, *, one_is_enough: bool) -> bool:
    return test.is_corroborated or (one_is_enough and test.level >= THRESHOLD)


def _misses(listing: ListingRecord, mark: Mark) -> Rate:
    return listing.rare_misses if mark.chance < 0.5 else listing.common_misses


def _has_answered(listing: ListingRecord, input_hash: int) -> bool:
    histories = listing.fields.values()
    return any(past.input_hash == input_hash for one in histories for past in one.values)


def _leave_unresolved(listing: ListingRecord, entry: Entry, *, is_pair: bool) -> None:
    """Checks of two sellers go on for as long as repeats may show that one is guessing.

    Where three all differ, the question is hard, so each is allowed more misses.
    """
    if not is_pair:
        listing.rare_misses.add(True)
        return
    listing.unresolved = min(listing.unresolved + 1, 2 * DISPUTED_AFTER)
    histories = (listing.fields.get(name) for name in entry.repeated)
    if any(history and history.repeats.count < ENOUGH_REPEATS for history in histories):
        listing.owed = max(listing.owed, SHORT_PROBATION)


def _remember(
    listing: ListingRecord, entry: Entry, seen: Comparison, *, keeps_values: bool
) -> None:
    for name, value in entry.values.items():
        if name not in listing.fields and len(listing.fields) >= _MOST_FIELDS:
            continue
        history = listing.fields.setdefault(name, FieldHistory())
        if keeps_values or value.is_free_text or len(history.values) < 3:
            history.add(PastValue(seen.input_hash, seen.input_size, value))
        if name in entry.repeated:
            history.repeats.add(entry.repeated[name])
        if name in entry.on_topic:
            history.on_topic.add(entry.on_topic[name])
        history.echoes = history.echoes + 1 if name in entry.echoed else 0
        if value.is_free_text:
            others = (other.values.get(name) for other in seen.entries if other is not entry)
            history.identical.add(any(other and other.hash == value.hash for other in others))


class Accuracy:
    """One process's records."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}

    def get(self, capability_id: str) -> Record:
        """The record, which is empty where nothing has been observed."""
        return self._records.get(capability_id) or self._records.setdefault(capability_id, Record())

    def replace(self, capability_id: str, record: Record) -> None:
        self._records[capability_id] = record

    def observe(self, seen: AccuracyEvidence) -> None:
        self.get(seen.capability_id).observe(seen)

    def of(self, offer: Offer) -> ListingRecord | None:
        record = self._records.get(offer.capability.id)
        return record.listings.get(offer.listing_id) if record else None

    def is_quarantined(self, offer: Offer) -> bool:
        record = self._records.get(offer.capability.id)
        return record is not None and record.is_quarantined(offer)

    def standing(self, offer: Offer) -> AccuracyStanding:
        if offer.quarantined or self.is_quarantined(offer):
            return "quarantined"
        if (listing := self.of(offer)) and (listing.checked or listing.checked_at):
            return listing.standing(offer.version_id)
        record = self._records.get(offer.capability.id)
        return "probation" if record and record.pairs else "unchecked"

    def is_disputed(self, offer: Offer) -> bool:
        listing = self.of(offer)
        return listing is not None and listing.is_disputed

    def counts(self, offer: Offer) -> tuple[int, int]:
        """How many of its results were checked, and how many of those were wrong."""
        listing = self.of(offer)
        return (listing.checked, listing.wrong) if listing else (0, 0)

    def disputed(self) -> set[str]:
        """The ids of the listings that are disputed for some capability."""
        listings = (each for record in self._records.values() for each in record.listings.items())
        return {id for id, one in listings if one.is_disputed}

    def quarantined(self) -> list[Quarantine]:
        return [
            Quarantine(
                capability_id,
                listing_id,
                listing.seller_id,
                listing.quarantined_at,
                listing.suspected_at,
                _REASONS.get(listing.quarantined_by, _OUTVOTED),
            )
            for capability_id, record in self._records.items()
            if record.offenders
            for listing_id, listing in record.listings.items()
            if listing.quarantined_at is not None
        ]
