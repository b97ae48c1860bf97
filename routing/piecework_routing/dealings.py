"""One customer's record with a listing, and how much of it the other customers hear."""

from math import exp

from msgspec import Struct, field

from piecework_routing.cooldowns import Cooldown
from piecework_routing.drift import Drift
from piecework_routing.tallies import LONE_FAILURES, Tally

#: The most outcomes that one customer counts for with the others.
_VOICE = 4.0
#: What is left of a customer's record of checks after each new one.
_CHECKS_KEPT = 0.9
#: Against a check that passed. A failure may have been paid for, so it should steer at once.
_FAILED_CHECK_WEIGHT = 4.0


class Work(Struct, frozen=True, array_like=True):
    """What one verified result took."""

    elapsed_ms: int
    tool_calls: int
    meters: dict[str, int]
    input_size: int = 0
    at: float = 0.0


class Dealings(Struct, array_like=True):
    """Kept inside a profile, whose `age` says how far all history has faded."""

    tally: Tally = field(default_factory=Tally)
    #: The profile's age when the tally was last brought up to date.
    age: float = 0.0
    #: The part of the tally that is in the shared one.
    sway: float = 1.0
    #: The most that it has counted for there, fading as all else does.
    voice: float = 0.0
    #: Once the agent has changed for this customer, what others saw counts again by this age.
    wary_until_age: float = 0.0
    #: When there are too many customers, the one with the earliest is dropped.
    keep_until: float = 0.0
    cooldown: Cooldown = field(default_factory=Cooldown)
    drift: Drift = field(default_factory=Drift)
    latencies_ms: list[int] = []
    #: The latest results of the newest version.
    recent_work: list[Work] = []
    #: How many results passed and failed this customer's own checks. Nobody else hears of them.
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

    def raise_voice(self) -> float:
        """How far the voice has grown. Only that ages others' outcomes, so a flood ages nothing."""
        growth = self.tally.attempts * self.fair_sway() - self.voice
        if growth <= 0:
            return 0.0
        self.voice += growth
        return growth

    def fair_sway(self) -> float:
        own = self.tally
        return 1 / max(1.0, own.attempts / _VOICE, own.failed / LONE_FAILURES, own.marked / _VOICE)

    def trust(self, age: float) -> float:
        """The part of the others' outcomes that counts for this customer."""
        return exp(age - self.wary_until_age) if age < self.wary_until_age else 1.0

    def catch_up(self, age: float) -> None:
        faded = exp(self.age - age)
        self.tally.scale(faded)
        self.voice *= faded
        self.checks_passed *= faded
        self.checks_failed *= faded
