"""A per-key rate limiter (GCRA), and the key for an IP address."""

from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network

_MOST_SENDERS = 100_000


class RateLimiter:
    """An idle sender may use `burst_seconds` of its allowance at once."""

    def __init__(self, per_second: int, now: Callable[[], float], burst_seconds: float = 1) -> None:
        self.per_second = per_second
        self._now = now
        self._burst_seconds = burst_seconds + 1e-9
        #: When each sender will have its whole allowance back.
        self._full_at: dict[str, float] = {}

    def allows(self, sender: str) -> bool:
        return self.book(sender) <= self._burst_seconds

    def book(self, sender: str) -> float:
        """Records a request, and returns the seconds of allowance in use.

        A request beyond the burst is not recorded.
        """
        now = self._now()
        full_at = max(now, self._full_at.get(sender, now)) + 1 / self.per_second
        if full_at - now <= self._burst_seconds:
            if len(self._full_at) >= _MOST_SENDERS:
                self._forget_idle(now)
            self._full_at[sender] = full_at
        return full_at - now

    def _forget_idle(self, now: float) -> None:
        busy = {sender: at for sender, at in self._full_at.items() if at > now}
        self._full_at = busy if len(busy) < _MOST_SENDERS // 2 else {}


def network_of(host: str) -> str:
    """The rate-limit key of an address. IPv6 is grouped by /64, which one owner controls."""
    if ":" in host:
        with suppress(ValueError):
            address = IPv6Address(host)
            return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return host
