"""What is known of each listing's capability, in a form that no one customer can sway."""

from collections.abc import Callable
from math import exp, log
from statistics import median_low

from msgspec import Struct, field
from msgspec.structs import replace

from piecework_routing.cooldowns import SharedCooldown
from piecework_routing.dealings import Dealings, Work
from piecework_routing.drift import SharedDrift, evidence, is_in_keeping
from piecework_routing.observations import CheckResult, Evidence, Observation, Rating
from piecework_routing.tallies import Tally

__all__ = ["Observation", "Profile", "Profiles", "Rating"]

CUSTOMERS_PER_PROFILE = 32
LATENCIES_PER_CUSTOMER = 16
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
#: A shorter time fades next to nothing, so it is left to add up.
_FADE_SECONDS = 1.0
#: However long it stood idle, a record keeps a trace, so that it is never taken for untimed.
_MOST_IDLE_AGE = 3.0
#: Against a judge's score.
_RATING_WEIGHT = 0.5
#: The part of the history that a new version inherits.
INHERITED = 0.3
#: How many outcomes the history is worth once the agent has plainly changed.
_OUTCOMES_AFTER_CHANGE = 2.0
#: How much longer than others a customer whose last attempt failed is remembered.
_KEEP_FAILING_SECONDS = 600.0
#: So many attempts in a row as good as in its heyday, and an agent has a new record to go by.
_MENDED = 30


class Profile(Struct):
    """A listing's record for one capability. It names customers, so it is never shown."""

    #: The newest version that has been seen at work, and how many attempts it has made.
    version_id: str = ""
    version_samples: int = 0
    samples: int = 0
    ratings: int = 0
    checks: int = 0
    updated_at: float = 0.0
    #: All history has faded by exp(-age). Customers' tallies catch up when they are used.
    age: float = 0.0
    shared: Tally = field(default_factory=Tally)
    cooldown: SharedCooldown = field(default_factory=SharedCooldown)
    drift: SharedDrift = field(default_factory=SharedDrift)
    #: The record from before a turn for the worse, which trials look for again.
    heyday: Tally | None = None
    #: How many attempts in a row have been as good as that.
    mending: int = 0
    customers: dict[str, Dealings] = {}

    def observe(self, seen: Evidence) -> None:
        """The same observations in the same order always give the same profile."""
        if seen.version_id > self.version_id:
            self._begin_version(seen.version_id)
        if seen.at >= self.updated_at + _FADE_SECONDS:
            self._fade(exp(-min((seen.at - self.updated_at) / _MEMORY_SECONDS, _MOST_IDLE_AGE)))
            self.updated_at = seen.at
        dealings = self.customers.get(seen.customer_id) or self._admit(seen.customer_id)
        if dealings.age != self.age:
            dealings.catch_up(self.age)
        self.shared.add(dealings.tally, -dealings.sway)
        if (kept := self._count(seen, dealings)) < 1:
            self._fade(kept)
        dealings.age, dealings.sway = self.age, dealings.fair_sway()
        dealings.keep_until = seen.at + _KEEP_FAILING_SECONDS * bool(dealings.cooldown.failures)
        self.shared.add(dealings.tally, dealings.sway)

    def tally_for(self, customer_id: str) -> Tally:
        """A copy of the shared tally, with this customer's own outcomes at their full weight."""
        tally, dealings = self.shared.copy(), self.customers.get(customer_id)
        if dealings is not None:
            trust = dealings.trust(self.age)
            if trust < 1:
                tally.scale(trust)
            tally.add(dealings.tally, (1 - trust * dealings.sway) * exp(dealings.age - self.age))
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
        """Whether the listing looks any different to this customer than to a stranger."""
        own = self.customers.get(customer_id)
        return own is not None and (
            own.sway < 1
            or own.cooldown.open
            or own.wary_until_age > self.age
            or own.checks_failed > 0
        )

    def _count(self, seen: Evidence, dealings: Dealings) -> float:
        """Add to the customer's tally, and say what part of the others' outcomes still counts."""
        weight = 1.0 if seen.version_id == self.version_id else INHERITED
        if isinstance(seen, CheckResult):
            self.checks += 1
            dealings.count_check(passed=seen.passed)
            return 1.0
        if isinstance(seen, Rating):
            self.ratings += 1
            dealings.tally.mark(2 * seen.stars, weight * _RATING_WEIGHT)
            return 1.0
        self.samples += 1
        if seen.version_id != self.version_id:
            dealings.tally.count(seen, weight)
            return 1.0
        self._note(seen, dealings)
        return self._learn(seen, dealings)

    def _note(self, seen: Observation, dealings: Dealings) -> None:
        self.version_samples += 1
        if self.heyday:
            self._watch_recovery(seen, self.heyday)
        if seen.verified:
            self.cooldown.succeed(seen.at)
            dealings.cooldown.succeed(seen.at)
            dealings.latencies_ms.append(elapsed_ms := round(seen.seconds * 1000))
            work = Work(elapsed_ms, seen.tool_calls, seen.meters, seen.input_size, seen.at)
            if seen.underpaid:
                dealings.underpaid_work.append(work)
                del dealings.underpaid_work[:-_WORK_PER_CUSTOMER]
            dealings.recent_work.append(work)
            del dealings.recent_work[:-_WORK_PER_CUSTOMER]
            del dealings.latencies_ms[:-LATENCIES_PER_CUSTOMER]
        else:
            self.cooldown.fail_for(seen.customer_id, seen.at)
            dealings.cooldown.fail(seen.at)

    def _learn(self, seen: Observation, dealings: Dealings) -> float:
        own = dealings.tally
        worse, better = evidence(seen, own.plus(self.shared, dealings.trust(self.age)))
        if dealings.drift.changed(worse, better):
            own.scale(self._break_with(own, dealings, fell=worse > better))
            dealings.wary_until_age = self.age - log(_remnant(self.shared))
        own.scale(1 - 1 / _MEMORY_OUTCOMES)
        own.count(seen, 1.0)
        if self.drift.changed_for(seen.customer_id, worse, better):
            return self._break_with(self.shared, dealings, fell=worse > better)
        return 1 - dealings.raise_voice() / _MEMORY_OUTCOMES

    def _break_with(self, history: Tally, dealings: Dealings, *, fell: bool) -> float:
        record = self.shared.plus(dealings.tally, dealings.fair_sway())
        if fell and (self.heyday is None or record.verified > 2 * self.heyday.verified):
            self.heyday, self.mending = record, 0
        return _remnant(history)

    def _watch_recovery(self, seen: Observation, heyday: Tally) -> None:
        self.mending = self.mending + 1 if is_in_keeping(seen, heyday) else 0
        if self.mending >= _MENDED:
            self.heyday, self.mending = None, 0

    def _fade(self, kept: float) -> None:
        self.age -= log(kept)
        self.shared.scale(kept)

    def _begin_version(self, version_id: str) -> None:
        self.version_id, self.version_samples = version_id, 0
        self._fade(INHERITED)
        self.cooldown.until = 0.0
        for dealings in self.customers.values():
            dealings.cooldown.until = 0.0
            dealings.recent_work.clear()
            dealings.underpaid_work.clear()

    def _admit(self, customer_id: str) -> Dealings:
        if len(self.customers) >= CUSTOMERS_PER_PROFILE:
            # Not the dict's order, which a store such as jsonb does not keep.
            _, idlest = min([(one.keep_until, name) for name, one in self.customers.items()])
            del self.customers[idlest]
        dealings = self.customers[customer_id] = Dealings(age=self.age)
        return dealings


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


def _remnant(history: Tally) -> float:
    """The factor that leaves little of a history that no longer describes the agent."""
    return _OUTCOMES_AFTER_CHANGE / max(_OUTCOMES_AFTER_CHANGE, history.attempts)


class Profiles:
    """One process's profiles."""

    def __init__(self) -> None:
        self._profiles: dict[tuple[str, str], Profile] = {}

    def get(self, listing_id: str, capability_id: str) -> Profile:
        """The profile, which is empty where nothing has been observed."""
        key = listing_id, capability_id
        return self._profiles.get(key) or self._profiles.setdefault(key, Profile())

    def observe(self, seen: Evidence) -> None:
        self.get(seen.listing_id, seen.capability_id).observe(seen)

    def replace(self, listing_id: str, capability_id: str, profile: Profile) -> None:
        self._profiles[listing_id, capability_id] = profile
