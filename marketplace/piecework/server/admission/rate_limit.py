"""So many a second for each of any number of senders.

MERGED:
Which addresses count as one sender.
"""

from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network

_REMEMBERED = 100_000


class RateLimiter:
    """A sender that has been quiet may use `burst_seconds` of its allowance at once."""

    def __init__(self, per_second: int, now: Callable[[], float], burst_seconds: float = 1) -> None:
        self.per_second = per_second
        self._now = now
        self._burst_seconds = burst_seconds + 1e-9
        #: When each sender will have its whole allowance back.
        self._full_at: dict[str, float] = {}

    def allows(self, sender: str) -> bool:
        return self.book(sender) <= self._burst_seconds

    def book(self, sender: str) -> float:
        """How many seconds of its allowance the sender has used. Past the burst none is booked."""
        now = self._now()
        full_at = max(now, self._full_at.get(sender, now)) + 1 / self.per_second
        if full_at - now <= self._burst_seconds:
            if len(self._full_at) >= _REMEMBERED:
                self._forget_the_quiet(now)
            self._full_at[sender] = full_at
        return full_at - now

    def _forget_the_quiet(self, now: float) -> None:
        busy = {sender: at for sender, at in self._full_at.items() if at > now}
        self._full_at = busy if len(busy) < _REMEMBERED // 2 else {}


def network_of(host: str) -> str:
    """Whoever has one IPv6 address has the whole /64."""
    if ":" in host:
        with suppress(ValueError):
            address = IPv6Address(host)
            return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return host
