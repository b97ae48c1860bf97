"""The result outbox: resends each result until the marketplace acknowledges it."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from piecework_schemas.limits import MIB, TIMEOUT_SECONDS

#: Roughly what Python spends on an entry and its key.
_ENTRY_BYTES = 256
Send = Callable[[str, bytes], Awaitable[None]]

_FIRST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 15.0
_PAST_DEADLINE_SECONDS = 60.0
_SWEEP_SECONDS = 0.25
_EFFECTS_KEPT_SECONDS = 600.0
_WAITING_RESULTS = 50_000
_KEPT_BYTES = 128 * MIB
_CLOSED_BYTES = 16 * MIB


class TtlCache:
    """A cache of bytes, bounded by age and total size. The oldest entries are evicted first."""

    def __init__(self, keep_seconds: float, max_bytes: int, clock: Callable[[], float]) -> None:
        self._keep_seconds = keep_seconds
        self._free_bytes = max_bytes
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


class StepKey(NamedTuple):
    """Identifies the same work across attempts. An undo differs from the step that it reverses."""

    step_id: str
    capability: str
    #: How many replies the customer has given. A new reply makes it new work.
    replies: int = 0


@dataclass(slots=True)
class PendingAttempt:
    """An attempt that awaits its result. `ends_at` is on the instance's own clock."""

    id: str
    step: StepKey
    reply_subject: str
    ends_at: float
    #: How many pieces it has been sent.
    deltas: int = 0


@dataclass(slots=True)
class _Delivery:
    attempt: PendingAttempt
    body: bytes
    repeat_at: float
    pause_seconds: float = _FIRST_PAUSE_SECONDS


class Outbox:
    """Keeps sent results for deduplication, so that no work is lost or done twice."""

    def __init__(self, send: Send, clock: Callable[[], float]) -> None:
        self._send = send
        self._clock = clock
        self._deliveries: dict[str, _Delivery] = {}
        longest_seconds = TIMEOUT_SECONDS + _PAST_DEADLINE_SECONDS
        self._unacknowledged = TtlCache(longest_seconds, _KEPT_BYTES, clock)
        self._with_effects = TtlCache(_EFFECTS_KEPT_SECONDS, _KEPT_BYTES, clock)
        self._closed = TtlCache(longest_seconds, _CLOSED_BYTES, clock)

    @property
    def is_empty(self) -> bool:
        return not self._deliveries

    def larger_than(self, size_bytes: int) -> list[str]:
        """The attempts whose results, not yet acknowledged, are over this size."""
        return [id for id, each in self._deliveries.items() if len(each.body) > size_bytes]

    def knows(self, attempt_id: str) -> bool:
        """Whether this attempt has had its answer, or needs none."""
        return attempt_id in self._deliveries or self._closed.get(attempt_id) is not None

    def success_of(self, step: StepKey) -> bytes | None:
        return self._unacknowledged.get(step) or self._with_effects.get(step)

    def remember(self, step: StepKey, success: bytes, *, has_effects: bool) -> None:
        self._unacknowledged.put(step, success)
        if has_effects:
            self._with_effects.put(step, success)

    def forget(self, step: StepKey) -> None:
        self._unacknowledged.forget(step)
        self._with_effects.forget(step)

    async def refuse(self, attempt: PendingAttempt, body: bytes) -> None:
        """Send a refusal without keeping it, since the marketplace may offer the attempt again."""
        await self._send(attempt.reply_subject, body)

    async def deliver(self, attempts: list[PendingAttempt], body: bytes) -> None:
        repeat_at = self._clock() + _FIRST_PAUSE_SECONDS
        for attempt in attempts:
            self._deliveries[attempt.id] = _Delivery(attempt, body, repeat_at)
        while len(self._deliveries) > _WAITING_RESULTS:
            self.close(next(iter(self._deliveries)))
        for attempt in attempts:
            await self._send(attempt.reply_subject, body)

    async def repeat(self, attempt_id: str, reply_subject: str) -> None:
        """Answer an attempt that has arrived again."""
        if delivery := self._deliveries.get(attempt_id):
            delivery.attempt.reply_subject = reply_subject
            await self._send(reply_subject, delivery.body)

    async def repeat_all(self) -> None:
        for delivery in list(self._deliveries.values()):
            await self._send(delivery.attempt.reply_subject, delivery.body)

    def acknowledge(self, attempt_id: str) -> None:
        if delivery := self._deliveries.get(attempt_id):
            self._unacknowledged.forget(delivery.attempt.step)
            self.close(attempt_id)

    def close(self, attempt_id: str) -> None:
        """Send nothing more for this attempt, and do not start it if it arrives again."""
        self._deliveries.pop(attempt_id, None)
        self._closed.put(attempt_id)

    async def keep_repeating(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await self.repeat_due()

    async def repeat_due(self) -> None:
        now = self._clock()
        for delivery in [each for each in self._deliveries.values() if each.repeat_at <= now]:
            if now > delivery.attempt.ends_at + _PAST_DEADLINE_SECONDS:
                self.close(delivery.attempt.id)
                continue
            delivery.pause_seconds = min(2 * delivery.pause_seconds, _LONGEST_PAUSE_SECONDS)
            delivery.repeat_at = now + delivery.pause_seconds
            await self._send(delivery.attempt.reply_subject, delivery.body)
