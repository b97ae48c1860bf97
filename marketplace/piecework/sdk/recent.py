"""A memory that is bounded in age and in size."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

#: Roughly what Python spends on an entry and its key.
_ENTRY_BYTES = 256


class Recent:
    """Bytes by key. The oldest are forgotten first."""

    def __init__(self, keep_seconds: float, most_bytes: int, clock: Callable[[], float]) -> None:
        self._keep_seconds = keep_seconds
        self._free_bytes = most_bytes
        self._clock = clock
        self._entries: OrderedDict[Hashable, tuple[float, bytes]] = OrderedDict()

    def get(self, key: Hashable) -> bytes | None:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] > self._clock() else None

    def put(self, key: Hashable, value: bytes = b"") -> None:
        self.forget(key)
        now = self._clock()
        self._entries[key] = (now + self._keep_seconds, value)
        self._free_bytes -= len(value) + _ENTRY_BYTES
        while self._entries:
            oldest = next(iter(self._entries))
            if self._free_bytes >= 0 and self._entries[oldest][0] > now:
                break
            self.forget(oldest)

    def forget(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self._free_bytes += len(entry[1]) + _ENTRY_BYTES
