"""Profiles: the measured record of each listing's capability.

A profile has statistics for each customer, and a shared tally in which each customer's weight is
capped, so that no single customer can move a listing's rank for the others.
"""

from collections.abc import Callable
from math import exp, log
from statistics import median_low

from msgspec import Struct, field
from msgspec.structs import replace

from piecework_routing.accuracy.records import Accuracy
from piecework_routing.reputation.circuit_breaker import Cooldown, SharedCooldown
from piecework_routing.reputation.drift import Drift, SharedDrift, evidence, matches_record
from piecework_routing.reputation.observations import (
    MAX_SHARED_FAILURES,
    CheckResult,
    Evidence,
    Observation,
    Rating,
    Tally,
)
from piecework_routing.reputation.opinions import Opinion
from piecework_schemas.listings import Stars

#: The most outcomes that one customer counts for in the shared tally.
_MAX_SHARED_OUTCOMES = 4.0
#: What is left of a customer's record of checks after each new one.
_CHECKS_KEPT = 0.9
#: Relative to a check that passed. A failure may have been paid for, so it should affect routing at
#: once.
_FAILED_CHECK_WEIGHT = 4.0

_CUSTOMERS_PER_PROFILE = 32
_LATENCIES_PER_CUSTOMER = 16
_WORK_PER_CUSTOMER = 5
#: How long an agent's time counts, which varies with its load, and how long an underpayment does.
_DAY = 86_400.0
#: How long its tool calls and meters count, which hardly vary within a version.
_USUAL_USAGE_SECONDS = 30 * _DAY
#: One unusually large job must not shut out a customer's ordinary ones.
_UNDERPAYMENTS_ALLOWED = 1
_SIMILAR_SIZE_RATIO = 2
_SIMILAR_SIZE_SLACK = 2_000
#: An outcome's weight falls to 1/e after this many more, or after this long.
_MEMORY_OUTCOMES = 200.0
_MEMORY_SECONDS = 14 * 86_400.0
#: Decay over a shorter time is negligible, so it is deferred.
_FADE_SECONDS = 1.0
#: Limits the decay of an idle record, so that it never looks as if it had no latency sample.
_MOST_IDLE_AGE = 3.0
#: Relative to a judge's score.
_RATING_WEIGHT = 0.5
#: Until this many customers have rated a listing, a rating has only this share of that weight.
_ENOUGH_RATERS, _EARLY_RATING_SHARE = 3, 0.05
#: The part of the history that a new version inherits.
INHERITED = 0.3
#: How many outcomes the history is worth once the agent has plainly changed.
_OUTCOMES_AFTER_CHANGE = 2.0
#: How much longer than others a customer whose last attempt failed is remembered.
_KEEP_FAILING_SECONDS = 600.0
#: After this many attempts in a row that match `best_record`, the agent has recovered.
_ATTEMPTS_TO_RECOVER = 30


class Work(Struct, frozen=True, array_like=True):
    """What one verified result took."""

    elapsed_ms: int
    tool_calls: int
    meters: dict[str, int]
    input_size: int = 0
    at: float = 0.0


class CustomerStats(Struct, array_like=True):
    """One customer's statistics within a profile, whose `age` says how far history has decayed."""

    tally: Tally = field(default_factory=Tally)
    #: The profile's age when the tally was last brought up to date.
    age: float = 0.0
    #: The fraction of this tally that is included in the shared one.
    shared_weight: float = 1.0
    #: The most outcomes that it has counted for in the shared tally. It decays like the rest.
    peak_outcomes: float = 0.0
    #: After the agent has changed for this customer, other customers' outcomes regain their full
    #: weight by this age.
    distrust_until_age: float = 0.0
    #: When there are too many customers, the one with the earliest is dropped.
    keep_until: float = 0.0
    cooldown: Cooldown = field(default_factory=Cooldown)
    drift: Drift = field(default_factory=Drift)
    latencies_ms: list[int] = []
    #: The latest results of the newest version.
    recent_work: list[Work] = []
    #: How many results passed and failed this customer's own checks. They affect no other customer.
    checks_passed: float = 0.0
    checks_failed: float = 0.0
    #: The latest results that the customer's cap underpaid. Other results do not displace them.
    underpaid_work: list[Work] = []

    def count_check(self, *, passed: bool) -> None:
        self.checks_passed = self.checks_passed * _CHECKS_KEPT + passed
        self.checks_failed = self.checks_failed * _CHECKS_KEPT + (not passed)

    def check_pass_rate(self, age: float) -> float:
        faded = exp(self.age - age)
        passed = 1 + self.checks_passed * faded
        return passed / (passed + _FAILED_CHECK_WEIGHT * self.checks_failed * faded)

    def raise_peak(self) -> float:
        """Raises `peak_outcomes`, and returns the increase.

        Only that increase decays other customers' outcomes, so a flood of calls cannot erase them.
        """
        growth = self.tally.attempts * self.capped_weight() - self.peak_outcomes
        if growth <= 0:
            return 0.0
        self.peak_outcomes += growth
        return growth

    def capped_weight(self) -> float:
        own = self.tally
        return 1 / max(
            1.0,
            own.attempts / _MAX_SHARED_OUTCOMES,
            own.failed / MAX_SHARED_FAILURES,
            own.marked / _MAX_SHARED_OUTCOMES,
        )

    def trust(self, age: float) -> float:
        """The weight that other customers' outcomes have for this customer."""
        return exp(age - self.distrust_until_age) if age < self.distrust_until_age else 1.0

    def catch_up(self, age: float) -> None:
        faded = exp(self.age - age)
        self.tally.scale(faded)
        self.peak_outcomes *= faded
        self.checks_passed *= faded
        self.checks_failed *= faded


class Profile(Struct):
    """A listing's record for one capability. It names customers, so it is never shown."""

    #: The version that was last seen to serve, and how many attempts it has made.
    version_id: str = ""
    version_samples: int = 0
    #: How many of those gave a verified result.
    version_results: int = 0
    samples: int = 0
    ratings: int = 0
    checks: int = 0
    updated_at: float = 0.0
    #: When its outcomes last plainly stopped fitting its record, for any customer.
    changed_at: float = 0.0
    #: All history has faded by exp(-age). Customers' tallies catch up when they are used.
    age: float = 0.0
    shared: Tally = field(default_factory=Tally)
    cooldown: SharedCooldown = field(default_factory=SharedCooldown)
    drift: SharedDrift = field(default_factory=SharedDrift)
    #: The record from before the agent got worse. Trials test whether it is that good again.
    best_record: Tally | None = field(default=None, name="heyday")
    #: How many attempts in a row have been as good as that.
    recovery_streak: int = field(default=0, name="mending")
    customers: dict[str, CustomerStats] = {}
    #: The first few customers who rated it.
    raters: list[str] = []

    def observe(self, seen: Evidence) -> None:
        """The same observations in the same order always give the same profile."""
        serving_id = seen.serving_version_id if isinstance(seen, Observation) else ""
        if (newest_id := serving_id or max(seen.version_id, self.version_id)) != self.version_id:
            self._begin_version(newest_id)
        if seen.at >= self.updated_at + _FADE_SECONDS:
            self._fade(exp(-min((seen.at - self.updated_at) / _MEMORY_SECONDS, _MOST_IDLE_AGE)))
            self.updated_at = seen.at
        stats = self.customers.get(seen.customer_id) or self._add_customer(seen.customer_id)
        if stats.age != self.age:
            stats.catch_up(self.age)
        self.shared.add(stats.tally, -stats.shared_weight)
        if (kept := self._count(seen, stats)) < 1:
            self._fade(kept)
        stats.age, stats.shared_weight = self.age, stats.capped_weight()
        stats.keep_until = seen.at + _KEEP_FAILING_SECONDS * bool(stats.cooldown.failures)
        self.shared.add(stats.tally, stats.shared_weight)

    def tally_for(self, customer_id: str) -> Tally:
        """A copy of the shared tally, with this customer's own outcomes at their full weight."""
        tally, stats = self.shared.copy(), self.customers.get(customer_id)
        if stats is not None:
            trust = stats.trust(self.age)
            if trust < 1:
                tally.scale(trust)
            tally.add(stats.tally, (1 - trust * stats.shared_weight) * exp(stats.age - self.age))
        return tally

    def usual_work(
        self, customer_id: str, version_id: str, input_size: int, now: float
    ) -> Work | None:
        """The median of the customer's latest results, or else of other customers' medians.

        Results for far larger inputs do not count. A customer whose cap has lately underpaid
        several results is held to those, however many small jobs came in between.
        """
        if version_id != self.version_id:
            return None
        largest = _SIMILAR_SIZE_RATIO * input_size + _SIMILAR_SIZE_SLACK

        def similar(work: list[Work], seconds: float) -> list[Work]:
            return [each for each in work if each.input_size <= largest and now - each.at < seconds]

        own = self.customers.get(customer_id)
        if own and (recent := similar(own.recent_work, _USUAL_USAGE_SECONDS)):
            usual = [_median(recent)]
        else:
            others = (similar(d.recent_work, _USUAL_USAGE_SECONDS) for d in self.customers.values())
            medians = [_median(work) for work in others if work]
            usual = [_median(medians)] if medians else []
        if own and len(underpaid := similar(own.underpaid_work, _DAY)) > _UNDERPAYMENTS_ALLOWED:
            usual.append(_median(underpaid))
        if not usual:
            return None
        work = _combined(usual, max)
        return work if now - work.at < _DAY else replace(work, elapsed_ms=0)

    def check_pass_rate(self, customer_id: str) -> float:
        """The chance that a result passes this customer's own checks. It is 1 until one fails."""
        own = self.customers.get(customer_id)
        return own.check_pass_rate(self.age) if own and own.checks_failed else 1.0

    def is_personal(self, customer_id: str) -> bool:
        """Whether this customer's view of the listing differs from the shared one."""
        own = self.customers.get(customer_id)
        return own is not None and (
            own.shared_weight < 1
            or own.cooldown.open
            or own.distrust_until_age > self.age
            or own.checks_failed > 0
        )

    def _count(self, seen: Evidence, stats: CustomerStats) -> float:
        """Adds to the customer's tally, and returns the factor by which all history decays."""
        weight = 1.0 if seen.version_id == self.version_id else INHERITED
        if isinstance(seen, CheckResult):
            self.checks += 1
            stats.count_check(passed=seen.passed)
            return 1.0
        if isinstance(seen, Rating):
            self.ratings += 1
            stats.tally.mark(2 * seen.stars, weight * self._rating_weight(seen.customer_id))
            return 1.0
        self.samples += 1
        if seen.version_id != self.version_id:
            stats.tally.count(seen, weight)
            return 1.0
        self._note(seen, stats)
        return self._learn(seen, stats)

    def _rating_weight(self, customer_id: str) -> float:
        if len(self.raters) < _ENOUGH_RATERS and customer_id not in self.raters:
            self.raters.append(customer_id)
        return _RATING_WEIGHT * (1.0 if len(self.raters) == _ENOUGH_RATERS else _EARLY_RATING_SHARE)

    def _note(self, seen: Observation, stats: CustomerStats) -> None:
        self.version_samples += 1
        if self.best_record:
            self._watch_recovery(seen, self.best_record)
        if seen.verified:
            self.version_results += 1
            self.cooldown.succeed(seen.at)
            stats.cooldown.succeed(seen.at)
            stats.latencies_ms.append(elapsed_ms := round(seen.seconds * 1000))
            work = Work(elapsed_ms, seen.tool_calls, seen.meters, seen.input_size, seen.at)
            if seen.underpaid:
                stats.underpaid_work.append(work)
                del stats.underpaid_work[:-_WORK_PER_CUSTOMER]
            stats.recent_work.append(work)
            del stats.recent_work[:-_WORK_PER_CUSTOMER]
            del stats.latencies_ms[:-_LATENCIES_PER_CUSTOMER]
        else:
            self.cooldown.fail_for(seen.customer_id, seen.at)
            stats.cooldown.fail(seen.at)

    def _learn(self, seen: Observation, stats: CustomerStats) -> float:
        own = stats.tally
        worse, better = evidence(seen, own.plus(self.shared, stats.trust(self.age)))
        if stats.drift.changed(worse, better):
            self.changed_at = seen.at
            own.scale(self._after_change(own, stats, fell=worse > better))
            stats.distrust_until_age = self.age - log(_discard_factor(self.shared))
        own.scale(1 - 1 / _MEMORY_OUTCOMES)
        own.count(seen, 1.0)
        if self.drift.changed_for(seen.customer_id, worse, better):
            self.changed_at = seen.at
            return self._after_change(self.shared, stats, fell=worse > better)
        return 1 - stats.raise_peak() / _MEMORY_OUTCOMES

    def _after_change(self, history: Tally, stats: CustomerStats, *, fell: bool) -> float:
        record = self.shared.plus(stats.tally, stats.capped_weight())
        if fell and (self.best_record is None or record.verified > 2 * self.best_record.verified):
            self.best_record, self.recovery_streak = record, 0
        return _discard_factor(history)

    def _watch_recovery(self, seen: Observation, best_record: Tally) -> None:
        self.recovery_streak = self.recovery_streak + 1 if matches_record(seen, best_record) else 0
        if self.recovery_streak >= _ATTEMPTS_TO_RECOVER:
            self.best_record, self.recovery_streak = None, 0

    def _fade(self, kept: float) -> None:
        self.age -= log(kept)
        self.shared.scale(kept)

    def _begin_version(self, version_id: str) -> None:
        self.version_id, self.version_samples, self.version_results = version_id, 0, 0
        self._fade(INHERITED)
        self.cooldown.until = 0.0
        for stats in self.customers.values():
            stats.cooldown.until = 0.0
            stats.recent_work.clear()
            stats.underpaid_work.clear()

    def _add_customer(self, customer_id: str) -> CustomerStats:
        if len(self.customers) >= _CUSTOMERS_PER_PROFILE:
            # Not the dict's order, which a store such as jsonb does not keep.
            _, idlest = min([(one.keep_until, name) for name, one in self.customers.items()])
            del self.customers[idlest]
        stats = self.customers[customer_id] = CustomerStats(age=self.age)
        return stats


def _median(work: list[Work]) -> Work:
    return _combined(work, median_low)


def _combined(work: list[Work], pick: Callable[[list[int]], int]) -> Work:
    """Each quantity is picked separately. The result is as recent as the latest of them."""
    if len(work) == 1:
        return work[0]
    names = {name for each in work for name in each.meters}
    return Work(
        pick([each.elapsed_ms for each in work]),
        pick([each.tool_calls for each in work]),
        {name: pick([each.meters.get(name, 0) for each in work]) for name in names},
        at=max(each.at for each in work),
    )


def _discard_factor(history: Tally) -> float:
    """The factor that discards most of a history which no longer describes the agent."""
    return _OUTCOMES_AFTER_CHANGE / max(_OUTCOMES_AFTER_CHANGE, history.attempts)


class Profiles:
    """One process's profiles."""

    def __init__(self) -> None:
        self._profiles: dict[tuple[str, str], Profile] = {}
        self._empty = Profile()
        self.accuracy = Accuracy()
        #: By customer, then by capability, then by listing id.
        self.opinions: dict[str, dict[str, dict[str, Opinion]]] = {}
        #: By listing id, then by capability.
        self.stars: dict[str, dict[str, Stars]] = {}

    def get(self, listing_id: str, capability_id: str) -> Profile:
        """The profile, which is empty where nothing has been observed."""
        key = listing_id, capability_id
        return self._profiles.get(key) or self._profiles.setdefault(key, Profile())

    def peek(self, listing_id: str, capability_id: str) -> Profile:
        """The same for reading only, so that a large catalog leaves no empty profiles behind."""
        return self._profiles.get((listing_id, capability_id), self._empty)

    def observe(self, seen: Evidence) -> None:
        self.get(seen.listing_id, seen.capability_id).observe(seen)

    def replace(self, listing_id: str, capability_id: str, profile: Profile) -> None:
        self._profiles[listing_id, capability_id] = profile
