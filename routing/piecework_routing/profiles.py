"""What is known of each listing's capability, in a form that no one customer can sway."""

from math import exp, log

from msgspec import Struct, field

from piecework_routing.cooldowns import Cooldown, SharedCooldown
from piecework_routing.drift import Drift, evidence
from piecework_routing.observations import Observation, Rating
from piecework_routing.tallies import LONE_FAILURES, Tally

__all__ = ["Observation", "Profile", "Profiles", "Rating"]

CUSTOMERS_PER_PROFILE = 32
LATENCIES_PER_CUSTOMER = 16
#: The most outcomes that one customer counts for with the others.
_VOICE = 4.0
#: An outcome's weight falls to 1/e after this many more, or after this long.
_MEMORY_OUTCOMES = 200.0
_MEMORY_SECONDS = 14 * 86_400.0
#: The part of the history that a new version inherits.
INHERITED = 0.3
#: How many outcomes the history is worth once the agent has plainly changed.
_OUTCOMES_AFTER_CHANGE = 2.0
#: How much longer than others a customer whose last attempt failed is remembered.
_KEEP_FAILING_SECONDS = 600.0
_PLEASANT_SURPRISE = 0.2
#: One more ordinary outcome hardly moves a record this long, so only some of them revise it.
_LONG_RECORD, _REVISE_EVERY = 50, 8


class Dealings(Struct, array_like=True):
    """One customer's record with the listing."""

    tally: Tally = field(default_factory=Tally)
    #: The profile's age when the tally was last brought up to date.
    age: float = 0.0
    #: The part of the tally that is in the shared one.
    sway: float = 1.0
    #: When there are too many customers, the one with the earliest is dropped.
    keep_until: float = 0.0
    cooldown: Cooldown = field(default_factory=Cooldown)
    drift: Drift = field(default_factory=Drift)
    latencies_ms: list[int] = []


class Profile(Struct):
    """A listing's record for one capability. It names customers, so it is never shown."""

    #: The newest version that has been seen at work, and how many attempts it has made.
    version_id: str = ""
    version_samples: int = 0
    samples: int = 0
    ratings: int = 0
    updated_at: float = 0.0
    #: Rises whenever what was worked out from the profile should be worked out again.
    revision: int = 0
    #: All history has faded by exp(-age). Customers' tallies catch up when they are used.
    age: float = 0.0
    shared: Tally = field(default_factory=Tally)
    cooldown: SharedCooldown = field(default_factory=SharedCooldown)
    drift: Drift = field(default_factory=Drift)
    #: The record from before a turn for the worse, which trials look for again.
    heyday: Tally | None = None
    #: Whether, after such a turn, the last attempt went much better than the record led one to expect.
    improving: bool = False
    customers: dict[str, Dealings] = {}

    def observe(self, seen: Observation | Rating) -> None:
        """The same observations in the same order always give the same profile."""
        if seen.version_id > self.version_id:
            self._begin_version(seen.version_id)
        dealings = self.customers.get(seen.customer_id) or self._admit(seen.customer_id)
        own = dealings.tally
        if dealings.age != self.age:
            own.scale(exp(dealings.age - self.age))
        self.shared.add(own, -dealings.sway)
        kept = self._count(seen, dealings)
        self._fade(kept, seen.at)
        dealings.age, dealings.sway = self.age, _sway(own)
        dealings.keep_until = seen.at + _KEEP_FAILING_SECONDS * bool(dealings.cooldown.failures)
        self.shared.add(own, dealings.sway)

    def tally_for(self, customer_id: str) -> Tally:
        """A copy of the shared tally, with this customer's own outcomes at their full weight."""
        dealings = self.customers.get(customer_id)
        if dealings is None:
            return self.shared.copy()
        return self.shared.plus(dealings.tally, (1 - dealings.sway) * exp(dealings.age - self.age))

    def _count(self, seen: Observation | Rating, dealings: Dealings) -> float:
        """Add to the customer's tally, and say what part of the others' outcomes still counts."""
        weight = 1.0 if seen.version_id == self.version_id else INHERITED
        if isinstance(seen, Rating):
            self.revision += 1
            self.ratings += 1
            dealings.tally.mark(2 * seen.stars, weight)
            return 1.0
        self.samples += 1
        if seen.version_id != self.version_id:
            self.revision += 1
            dealings.tally.count(seen, weight)
            return 1.0
        self._note(seen, dealings)
        return self._learn(seen, dealings)

    def _note(self, seen: Observation, dealings: Dealings) -> None:
        self.version_samples += 1
        self.revision += bool(
            self.cooldown.failures or dealings.cooldown.failures or self.improving
        )
        if seen.verified:
            self.cooldown.succeed(seen.at)
            dealings.cooldown.succeed(seen.at)
            dealings.latencies_ms.append(round(seen.seconds * 1000))
            del dealings.latencies_ms[:-LATENCIES_PER_CUSTOMER]
        else:
            self.cooldown.fail_for(seen.customer_id, seen.at)
            dealings.cooldown.fail(seen.at)

    def _learn(self, seen: Observation, dealings: Dealings) -> float:
        own = dealings.tally
        expected, voice = self.shared.plus(own, 1.0), own.attempts * dealings.sway
        worse, better = evidence(seen, expected)
        self.improving = better > _PLEASANT_SURPRISE and self.heyday is not None
        routine = worse < 0 and better < _PLEASANT_SURPRISE and expected.verified > _LONG_RECORD
        self.revision += not (routine and self.samples % _REVISE_EVERY)
        heyday = expected if worse > better else None
        changed = dealings.drift.changed(worse, better)
        own.scale(self._break_with(own, heyday) if changed else 1 - 1 / _MEMORY_OUTCOMES)
        own.count(seen, 1.0)
        # Only what adds to a customer's voice is news to the others, so a flood ages nothing.
        news = own.attempts * _sway(own) - voice
        if news <= 0:
            return 1.0
        if self.drift.changed(worse * news, better * news):
            return self._break_with(self.shared, heyday)
        return 1 - news / _MEMORY_OUTCOMES

    def _break_with(self, history: Tally, heyday: Tally | None) -> float:
        """The factor that leaves little of a history that no longer describes the agent."""
        self.revision += 1
        if heyday and 2 * heyday.verified > (self.heyday or Tally()).verified:
            self.heyday = heyday
        return _OUTCOMES_AFTER_CHANGE / max(_OUTCOMES_AFTER_CHANGE, history.attempts)

    def _fade(self, kept: float, at: float) -> None:
        if at > self.updated_at:
            kept *= exp(-min((at - self.updated_at) / _MEMORY_SECONDS, 10))
            self.updated_at = at
        self.age -= log(kept)
        self.shared.scale(kept)

    def _begin_version(self, version_id: str) -> None:
        self.version_id, self.version_samples = version_id, 0
        self.revision += 1
        self._fade(INHERITED, self.updated_at)
        self.cooldown.until = 0.0
        for dealings in self.customers.values():
            dealings.cooldown.until = 0.0

    def _admit(self, customer_id: str) -> Dealings:
        if len(self.customers) >= CUSTOMERS_PER_PROFILE:
            # Not the dict's order, which a store such as jsonb does not keep.
            _, idlest = min([(one.keep_until, name) for name, one in self.customers.items()])
            del self.customers[idlest]
        dealings = self.customers[customer_id] = Dealings(age=self.age)
        return dealings


def _sway(own: Tally) -> float:
    return 1 / max(1.0, own.attempts / _VOICE, own.failed / LONE_FAILURES, own.marked / _VOICE)


class Profiles:
    """One process's profiles."""

    def __init__(self) -> None:
        self._profiles: dict[tuple[str, str], Profile] = {}

    def get(self, listing_id: str, capability_id: str) -> Profile:
        """The profile, which is empty where nothing has been observed."""
        key = listing_id, capability_id
        return self._profiles.get(key) or self._profiles.setdefault(key, Profile())

    def observe(self, seen: Observation | Rating) -> None:
        self.get(seen.listing_id, seen.capability_id).observe(seen)

    def replace(self, listing_id: str, capability_id: str, profile: Profile) -> None:
        self._profiles[listing_id, capability_id] = profile
