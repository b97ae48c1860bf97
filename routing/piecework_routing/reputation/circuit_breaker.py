"""A circuit breaker, which takes a failing agent offline for a cool-down that doubles each time."""

from msgspec import Struct

FAILURES_IN_A_ROW = 3
_FIRST_COOLDOWN_SECONDS = 5.0
_LONGEST_COOLDOWN_SECONDS = 300.0
_MOST_DOUBLINGS = 6.0
#: An agent that works now and then must not return to short cool-downs at once.
_FORGIVEN_PER_SUCCESS = 0.25


class Cooldown(Struct, array_like=True, gc=False):
    """A circuit breaker. Once `until` has passed, the next attempt is its probe."""

    failures: int = 0
    doublings: float = 0.0
    until: float = 0.0
    #: From the start of a cool-down to the first verified result after it.
    open: bool = False

    def succeed(self, at: float) -> None:
        # An attempt that ends during a cool-down was sent before it, so it does not show a
        # recovery.
        if at >= self.until:
            self.failures, self.open = 0, False
            if self.doublings:
                self.doublings -= _FORGIVEN_PER_SUCCESS

    def fail(self, at: float, *, may_trip: bool = True) -> bool:
        """Count a failure, and say whether it began a cool-down."""
        self.failures = min(self.failures + 1, FAILURES_IN_A_ROW)
        if at < self.until or not (may_trip and self.failures == FAILURES_IN_A_ROW):
            return False
        seconds = min(_FIRST_COOLDOWN_SECONDS * 2**self.doublings, _LONGEST_COOLDOWN_SECONDS)
        self.until, self.open = at + seconds, True
        self.doublings = min(self.doublings + 1, _MOST_DOUBLINGS)
        return True


class SharedCooldown(Cooldown):
    """A breaker for all customers, which trips only if two of them have seen failures."""

    first_customer: str = ""
    has_second_customer: bool = False

    def fail_for(self, customer_id: str, at: float) -> None:
        if not self.failures:
            self.first_customer, self.has_second_customer = customer_id, False
        elif at >= self.until:
            self.has_second_customer |= customer_id != self.first_customer
        if self.fail(at, may_trip=self.has_second_customer):
            self.first_customer, self.has_second_customer = customer_id, False
