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
_MEMORY_OUTCOMES = 80.0
_MEMORY_SECONDS = 14 * 86_400.0
#: What is left of the history after a new version, and after a change in behaviour.
INHERITED = 0.3
_KEPT_AFTER_CHANGE = 0.1
_KEEP_FAILING_SECONDS = 600.0


class Dealings(Struct, array_like=True):
    """One customer's dealings with the listing."""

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
    #: All history has faded by exp(-age). Customers' tallies catch up when they are used.
    age: float = 0.0
    shared: Tally = field(default_factory=Tally)
    cooldown: SharedCooldown = field(default_factory=SharedCooldown)
    drift: Drift = field(default_factory=Drift)
    #: Whether the last attempt went much better than the record led one to expect.
    improving: bool = False
    customers: dict[str, Dealings] = {}

    def observe(self, seen: Observation | Rating) -> None:
        if seen.version_id > self.version_id:
            self._begin_version(seen.version_id)
        dealings = self.customers.get(seen.customer_id) or self._admit(seen.customer_id)
        own = dealings.tally.times(exp(dealings.age - self.age))
        others = self.shared.plus(own, -dealings.sway)
        if isinstance(seen, Rating):
            self.ratings += 1
            own.mark(2 * seen.stars, 1.0 if seen.version_id == self.version_id else INHERITED)
            self._share(dealings, own, others, 1.0, seen.at)
        elif seen.version_id == self.version_id:
            self._learn(seen, dealings, own, others)
        else:
            self.samples += 1
            own.count(seen, INHERITED)
            self._share(dealings, own, others, 1.0, seen.at)

    def tally_for(self, customer_id: str) -> Tally:
        """The shared tally, with this customer's own outcomes at their full weight."""
        dealings = self.customers.get(customer_id)
        if dealings is None or dealings.sway == 1:
            return self.shared
        return self.shared.plus(dealings.tally, (1 - dealings.sway) * exp(dealings.age - self.age))

    def _learn(self, seen: Observation, dealings: Dealings, own: Tally, others: Tally) -> None:
        worse, better = evidence(seen, others.plus(own, 1.0))
        self._note(seen, dealings)
        self.improving = better > 0.2
        said = (own.verified + own.failed) * dealings.sway
        own = own.times(_KEPT_AFTER_CHANGE if dealings.drift.changed(worse, better) else _KEPT_OWN)
        own.count(seen, 1.0)
        # Only what adds to a customer's voice ages the others' outcomes, so a flood ages nothing.
        news = min(1.0, max(0.0, (own.verified + own.failed) * _sway(own) - said))
        kept = exp(-news / _MEMORY_OUTCOMES)
        changed = self.drift.changed(worse * news, better * news)
        self._share(dealings, own, others, kept * _KEPT_AFTER_CHANGE if changed else kept, seen.at)

    def _note(self, seen: Observation, dealings: Dealings) -> None:
        self.samples += 1
        self.version_samples += 1
        if seen.verified:
            self.cooldown.succeed(seen.at)
            dealings.cooldown.succeed(seen.at)
            dealings.latencies_ms.append(round(seen.seconds * 1000))
            del dealings.latencies_ms[:-LATENCIES_PER_CUSTOMER]
        else:
            self.cooldown.fail_for(seen.customer_id, seen.at)
            dealings.cooldown.fail(seen.at)

    def _share(self, dealings: Dealings, own: Tally, others: Tally, kept: float, at: float) -> None:
        """Fade the others' outcomes, and put the customer's back among them."""
        if at > self.updated_at:
            kept *= exp(-min(at - self.updated_at, 10 * _MEMORY_SECONDS) / _MEMORY_SECONDS)
            self.updated_at = at
        self.age -= log(kept)
        dealings.tally, dealings.age, dealings.sway = own, self.age, _sway(own)
        dealings.keep_until = at + _KEEP_FAILING_SECONDS if dealings.cooldown.failures else at
        self.shared = others.times(kept).plus(own, dealings.sway)

    def _begin_version(self, version_id: str) -> None:
        self.version_id, self.version_samples = version_id, 0
        self.age -= log(INHERITED)
        self.shared = self.shared.times(INHERITED)
        self.cooldown.until = 0.0
        for dealings in self.customers.values():
            dealings.cooldown.until = 0.0

    def _admit(self, customer_id: str) -> Dealings:
        if len(self.customers) >= CUSTOMERS_PER_PROFILE:
            _, idlest = min(
                [(dealings.keep_until, id_) for id_, dealings in self.customers.items()]
            )
            del self.customers[idlest]
        dealings = self.customers[customer_id] = Dealings(age=self.age)
        return dealings


_KEPT_OWN = 1 - 1 / _MEMORY_OUTCOMES


def _sway(own: Tally) -> float:
    excess = max(
        (own.verified + own.failed) / _VOICE, own.failed / LONE_FAILURES, own.marked / _VOICE
    )
    return 1 / excess if excess > 1 else 1.0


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
