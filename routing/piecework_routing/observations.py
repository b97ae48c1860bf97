"""What the platform saw of an agent's work."""

from msgspec import Struct


class Observation(Struct, frozen=True, kw_only=True):
    """How one attempt went. Amounts are micro-units, and `at` is when it ended."""

    listing_id: str
    capability_id: str
    version_id: str
    customer_id: str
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
