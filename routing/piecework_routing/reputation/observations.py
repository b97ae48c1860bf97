"""Observations of agents' work, and `Tally`, the weighted sums that predict the next outcome."""

from math import exp, log, sqrt

from msgspec import Struct, structs

#: Added to every latency, so that a millisecond of jitter never decides between quick agents.
UNNOTICED_SECONDS = 0.005
#: The most failures that one customer can add to the shared tally.
MAX_SHARED_FAILURES = 1.5
_NEAR_CEILING = 0.9

# Priors for a listing with no history, each with its weight in outcomes.
_PRIOR_SUCCESS, _PRIOR_ATTEMPTS = 0.9, 4.0
_PRIOR_MARK, _PRIOR_MARKS = 8.0, 1.0
_PRIOR_OVERAGE_SHARE, _PRIOR_BILLS = 0.02, 0.25
_PRIOR_SECONDS = 1.0
# The usual spread of the logarithms of single grades and latencies.
_GRADE_SPREAD, _SPEED_SPREAD = 0.055, 0.4


class Observation(Struct, frozen=True, kw_only=True):
    """How one attempt went. Amounts are micro-units, and `at` is when it ended."""

    listing_id: str
    capability_id: str
    version_id: str
    customer_id: str
    #: The version that served the listing then, which after a rollback is not its newest.
    serving_version_id: str = ""
    verified: bool
    seconds: float
    #: What the agent used, also where the customer's cap paid for less.
    tool_calls: int = 0
    meters: dict[str, int] = {}
    #: Of the task's input, roughly in bytes.
    input_size: int = 0
    #: Whether the customer's cap kept the charge well below the price of what was used.
    underpaid: bool = False
    charged: int
    #: The offer's ceiling, less its base fee where that was waived.
    ceiling: int
    #: The part of `charged` that was the base fee.
    base: int
    #: The judge's 1 to 10.
    score: int | None = None
    at: float

    @property
    def overage_share(self) -> float:
        """How far the bill went from the base fee (0) towards the ceiling (1)."""
        if self.charged <= self.base or self.ceiling <= self.base:
            return 0.0
        return min(1.0, (self.charged - self.base) / (self.ceiling - self.base))


class Rating(Struct, frozen=True, kw_only=True):
    """A customer's 1 to 5 stars for a task that they paid for."""

    listing_id: str
    capability_id: str
    version_id: str
    customer_id: str
    stars: int
    at: float


class CheckResult(Struct, frozen=True, kw_only=True):
    """Whether a result passed a customer's own checks. It counts for that customer alone."""

    listing_id: str
    capability_id: str
    version_id: str
    customer_id: str
    passed: bool
    at: float


Evidence = Observation | Rating | CheckResult


class Tally(Struct, array_like=True, gc=False):
    """Every field is a sum, so tallies can be scaled, added and subtracted.

    Each call does that four times, and most tallies have no overage, failure or mark to carry.
    """

    verified: float = 0.0
    log_seconds: float = 0.0
    overage_shares: float = 0.0
    near_ceiling: float = 0.0
    failed: float = 0.0
    failed_seconds: float = 0.0
    #: Judges' scores and customers' ratings, out of 10.
    marked: float = 0.0
    marks: float = 0.0

    def count(self, seen: Observation, weight: float) -> None:
        if seen.score is not None:
            self.mark(seen.score, weight)
        if seen.verified:
            share = seen.overage_share
            self.verified += weight
            self.log_seconds += weight * log_seconds(seen.seconds)
            self.overage_shares += weight * share
            self.near_ceiling += weight * (
                share > 0 and seen.charged >= _NEAR_CEILING * seen.ceiling
            )
        else:
            self.failed += weight
            self.failed_seconds += weight * seen.seconds

    def mark(self, out_of_ten: int, weight: float) -> None:
        self.marked += weight
        self.marks += weight * out_of_ten

    def scale(self, factor: float) -> None:
        self.verified *= factor
        self.log_seconds *= factor
        if self.overage_shares or self.near_ceiling:
            self.overage_shares *= factor
            self.near_ceiling *= factor
        if self.failed or self.failed_seconds:
            self.failed *= factor
            self.failed_seconds *= factor
        if self.marked or self.marks:
            self.marked *= factor
            self.marks *= factor

    def add(self, other: "Tally", factor: float) -> None:
        self.verified += other.verified * factor
        self.log_seconds += other.log_seconds * factor
        if other.overage_shares or other.near_ceiling:
            self.overage_shares += other.overage_shares * factor
            self.near_ceiling += other.near_ceiling * factor
        if other.failed or other.failed_seconds:
            self.failed += other.failed * factor
            self.failed_seconds += other.failed_seconds * factor
        if other.marked or other.marks:
            self.marked += other.marked * factor
            self.marks += other.marks * factor

    def copy(self) -> "Tally":
        return structs.replace(self)

    def plus(self, other: "Tally", factor: float) -> "Tally":
        total = self.copy()
        total.add(other, factor)
        return total

    @property
    def attempts(self) -> float:
        return self.verified + self.failed

    @property
    def timed(self) -> bool:
        """Whether it has a latency sample, rather than only the rounding error of a subtraction."""
        return self.verified > 1e-6

    @property
    def success(self) -> float:
        attempts = self.verified + self.failed + _PRIOR_ATTEMPTS
        return (self.verified + _PRIOR_SUCCESS * _PRIOR_ATTEMPTS) / attempts

    @property
    def grade(self) -> float:
        """The value of a verified result: half for passing, and half by its scores and ratings."""
        marked = self._marked_or_assumed
        return 0.5 + (self.marks + _PRIOR_MARK * (marked - self.marked)) / marked / 20

    @property
    def _marked_or_assumed(self) -> float:
        """Unrated results count as some evidence too, which limits the effect of one customer's
        ratings.
        """
        return max(self.marked, self.verified / 4) + _PRIOR_MARKS

    @property
    def success_error(self) -> float:
        return sqrt(max(0.0, 1 / self.success - 1) / (self.attempts + _PRIOR_ATTEMPTS + 1))

    @property
    def grade_error(self) -> float:
        return _GRADE_SPREAD / sqrt(self._marked_or_assumed)

    @property
    def speed_error(self) -> float:
        return _SPEED_SPREAD / sqrt(self.verified + 1)

    @property
    def overage_share(self) -> float:
        shares = self.overage_shares + _PRIOR_OVERAGE_SHARE * _PRIOR_BILLS
        return shares / (self.verified + _PRIOR_BILLS)

    @property
    def usual_seconds(self) -> float:
        """The geometric mean, which one huge input hardly moves."""
        if not self.timed:
            return _PRIOR_SECONDS
        return max(0.0, exp(self.log_seconds / self.verified) - UNNOTICED_SECONDS)

    @property
    def seconds(self) -> float:
        """The time of an attempt. Slow failures add to it, but quick ones take nothing off."""
        usual = self.usual_seconds
        if self.failed <= MAX_SHARED_FAILURES:
            return usual
        share = (self.failed - MAX_SHARED_FAILURES) / (self.verified + self.failed)
        return usual + share * max(0.0, self.failed_seconds / self.failed - usual)


def log_seconds(seconds: float) -> float:
    return log(seconds + UNNOTICED_SECONDS if seconds > 0 else UNNOTICED_SECONDS)
