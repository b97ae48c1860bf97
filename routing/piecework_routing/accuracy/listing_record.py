"""One listing's record of accuracy for one capability."""

from functools import cached_property
from math import exp

from msgspec import Struct, field

from piecework_routing.accuracy.cases import SIZE_CLASSES
from piecework_routing.accuracy.cusum import THRESHOLD, Cusum
from piecework_routing.accuracy.history import FieldHistory, Rate
from piecework_schemas.accuracy import AccuracyStanding

#: How many results are checked before delivery: of a new listing, of a new version of one that has
#: passed probation, and of one whose account has been in quarantine.
PROBATION, SHORT_PROBATION, LONG_PROBATION = 12, 6, 20
#: The bound on a version's unpaid right answers: this many, and this share of its paid ones. Two
#: of the promised 30 are kept back, for right answers that are taken for wrong.
FREE_ANSWERS, UNPAID_SHARE = 28, 0.05
#: How many are checked after a miss, and after a miss by a suspect.
_CHECKS_AFTER_MISS, _CHECKS_OF_SUSPECT = 6, 20
#: How many are checked of each size of input, and for each of the first few customers.
_FIRST_CHECKS, _FIRST_CUSTOMERS = 3, 3
_MOST_CUSTOMERS = 16
#: One miss stays below this level of the sequential test, and two in quick succession pass it.
_SUSPECT = 2.5
#: Below it, the level counts for this much, and only against a listing with no record to speak of.
_SLIGHT_WEIGHT = 0.15
#: The passes that a new listing is credited with.
_PRIOR_PASSES = 20.0
_CHECKS_FOR_TRUST = 5
DISPUTED_AFTER = 5
#: The test of all misses, doubtful ones included. It moves traffic, and quarantines nobody.
DOUBT = "doubt"


class CustomerChecks(Struct, array_like=True):
    """How the listing has done on one customer's inputs."""

    misses: Rate = field(default_factory=Rate)
    owed: int = 0
    checked_at: float = 0.0


class ListingRecord(Struct, kw_only=True, dict=True):
    """It names customers, so it is never shown."""

    seller_id: str
    version_id: str = ""
    #: Goes up with each piece of evidence.
    revision: int = 0
    checked: int = 0
    wrong: int = 0
    checked_at: float = 0.0
    #: This version's answers that were neither paid for nor found wrong.
    unpaid: int = 0
    #: How many more results must be checked before delivery: to end probation, because of a miss,
    #: and in each class of input size.
    probation: int = PROBATION
    owed: int = 0
    owed_by_size: list[int] = field(
        default_factory=lambda: [0] + [_FIRST_CHECKS] * (SIZE_CLASSES - 1)
    )
    #: Rises when it differs from a rival and nothing shows who is right, and falls as they agree.
    unresolved: float = 0.0
    #: How often it missed: where the right answer was a rare one, and where it was the usual one.
    rare_misses: Rate = field(default_factory=Rate)
    common_misses: Rate = field(default_factory=Rate)
    key_misses: Rate = field(default_factory=Rate)
    #: The sequential tests, by the kind of evidence. One that stands at 0 is dropped.
    tests: dict[str, Cusum] = {}
    #: When the oldest of those tests left 0, and the listings that have outvoted it since.
    suspected_at: float = 0.0
    outvoted_by: list[str] = []
    quarantined_at: float | None = None
    #: The test that led to the quarantine, or "ruling".
    quarantined_by: str = ""
    customers: dict[str, CustomerChecks] = {}
    fields: dict[str, FieldHistory] = {}

    def begin_version(self, version_id: str) -> None:
        """A new version keeps all the evidence against the listing."""
        self.version_id, self.unpaid = version_id, 0
        self.probation = max(self.probation, SHORT_PROBATION)
        self.owed_by_size[1:] = [max(owed, 1) for owed in self.owed_by_size[1:]]

    def customer(self, customer_id: str, at: float) -> CustomerChecks:
        if customer_id not in self.customers:
            if len(self.customers) >= _MOST_CUSTOMERS:
                _, idlest = min((one.checked_at, name) for name, one in self.customers.items())
                del self.customers[idlest]
            owed = _FIRST_CHECKS if len(self.customers) < _FIRST_CUSTOMERS else 0
            self.customers[customer_id] = CustomerChecks(owed=owed)
        self.customers[customer_id].checked_at = at
        return self.customers[customer_id]

    def count_check(self, customer_id: str, size_class: int, at: float) -> None:
        own = self.customer(customer_id, at)
        own.owed, self.owed = max(0, own.owed - 1), max(0, self.owed - 1)
        self.owed_by_size[size_class] = max(0, self.owed_by_size[size_class] - 1)
        self.probation, self.checked_at = max(0, self.probation - 1), at

    def watch(self, customer_id: str, size_class: int, at: float) -> None:
        """After a miss, the next results are checked: any, this customer's, and of this size."""
        is_suspect = self.is_suspect_for(customer_id)
        owed = _CHECKS_OF_SUSPECT if is_suspect else _CHECKS_AFTER_MISS
        self.owed = max(self.owed, owed if self.is_suspect else _CHECKS_AFTER_MISS)
        if self.probation:
            self.probation = max(self.probation, PROBATION)
        self.owed_by_size[size_class] = owed if size_class else 0
        if customer_id:
            self.customer(customer_id, at).owed = owed if is_suspect else _FIRST_CHECKS

    def test(self, name: str, customer_id: str, ratio: float, at: float) -> Cusum:
        if not self.tests:
            self.suspected_at, self.outvoted_by = at, []
        test = self.tests.setdefault(name, Cusum())
        test.add(customer_id, ratio)
        if not test.steps:
            del self.tests[name]
        return test

    def retract_key_misses(self, misses: int) -> None:
        counted, rate = min(misses, self.wrong), self.key_misses
        self.checked, self.wrong = self.checked - counted, self.wrong - counted
        self.key_misses = Rate(rate.count - min(misses, rate.hits), max(0.0, rate.hits - misses))
        if (test := self.tests.pop("answer_key", None)) and (rest := test.less(misses)).steps:
            self.tests["answer_key"] = rest

    def restart(self, probation: int) -> None:
        """Ends a quarantine, and drops the evidence that led to it."""
        self.quarantined_at, self.quarantined_by = None, ""
        self.tests, self.customers, self.fields = {}, {}, {}
        # A clean record on keys stays, as it shows that the keys which rivals miss are fair.
        self.key_misses = Rate() if self.key_misses.hits else self.key_misses
        self.probation, self.owed, self.unresolved = probation, 0, 0

    def is_watched(self, customer_id: str, size_class: int) -> bool:
        """Whether this result must be checked before it is delivered."""
        if self.probation or self.owed or self.owed_by_size[size_class]:
            return True
        own = self.customers.get(customer_id)
        return len(self.customers) < _FIRST_CUSTOMERS if own is None else own.owed > 0

    def spare_answers(self, paid: int) -> float:
        """How many more unpaid answers it may be asked for."""
        return FREE_ANSWERS + UNPAID_SHARE * paid - self.unpaid

    def is_under_review(self, customer_id: str, paid: int) -> bool:
        """Whether it has missed, and checks of this customer's tasks could settle the matter."""
        if not (self.tests and self.is_watched(customer_id, 0) and self.spare_answers(paid) >= 1):
            return False
        return all(
            test.level_for(customer_id) < THRESHOLD * (2 if name == DOUBT else 1.25)
            for name, test in self.tests.items()
        )

    def level_for(self, customer_id: str) -> float:
        """The weight of the evidence against it. The operator's keys count for every customer."""
        levels = (
            test.level if name == "answer_key" else test.level_for(customer_id)
            for name, test in self.tests.items()
        )
        return max(levels, default=0.0)

    def is_suspect_for(self, customer_id: str) -> bool:
        return bool(self.tests) and self.level_for(customer_id) >= _SUSPECT

    @property
    def is_suspect(self) -> bool:
        return self.is_suspect_for("")

    @property
    def is_established(self) -> bool:
        return self.checked - self.wrong >= PROBATION and not self.is_suspect

    @property
    def passes_keys(self) -> bool:
        return self.key_misses.count > 2 and self.key_misses.hits <= 0.1 * self.key_misses.count

    @property
    def fails_keys(self) -> bool:
        return self.key_misses.hits > 0.3 * self.key_misses.count

    def accuracy_for(self, customer_id: str) -> float:
        """The factor on its quality: the share that it gets right, and far less if suspect."""
        if customer_id not in self.customers:
            customer_id = ""
        if (known := self._factors.get(key := (customer_id, self.revision))) is None:
            if len(self._factors) > _MOST_CUSTOMERS:
                self._factors.clear()
            known = self._factors[key] = self._accuracy_for(customer_id)
        return known

    @cached_property
    def _factors(self) -> dict[tuple[str, int], float]:
        """A cache, since the router asks on every call. It is not stored."""
        return {}

    def _accuracy_for(self, customer_id: str) -> float:
        by_keys = 1 - self.key_misses.hits / (self.key_misses.count + 0.5)
        level = THRESHOLD if self.quarantined_at is not None else self.level_for(customer_id)
        slight = 0.0 if self.is_established else min(level, _SUSPECT) * _SLIGHT_WEIGHT
        by_suspicion = exp(-slight - min(max(0.0, level - _SUSPECT), THRESHOLD))
        return self._share_right(customer_id) * by_keys**2 * by_suspicion

    def _share_right(self, customer_id: str) -> float:
        """It is forgiven one miss, or all those of the other customer who saw the most."""
        others = [own.misses.hits for name, own in self.customers.items() if name != customer_id]
        misses = sum(own.misses.hits for own in self.customers.values())
        misses -= max([1.0, *others])
        count = sum(own.misses.count for own in self.customers.values()) + _PRIOR_PASSES
        return 1 - max(0.0, misses) / count

    def standing(self, version_id: str) -> AccuracyStanding:
        if self.quarantined_at is not None:
            return "quarantined"
        if self.is_disputed:
            return "disputed"
        if self.probation or self.is_suspect or version_id > self.version_id:
            return "probation"
        return "trusted" if self.checked >= _CHECKS_FOR_TRUST else "unchecked"

    @property
    def is_disputed(self) -> bool:
        is_open = self.unresolved >= DISPUTED_AFTER or (
            bool(self.tests) and self._has_unconfirmed_misses()
        )
        return is_open and self.quarantined_at is None

    def _has_unconfirmed_misses(self) -> bool:
        """Whether it fails for its only customer, or the judge has rejected all its results."""
        if "judge" in self.tests and self.checked == self.wrong >= _FIRST_CHECKS:
            return True
        return len(self.customers) == 1 and any(t.level >= THRESHOLD for t in self.tests.values())
