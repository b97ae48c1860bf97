"""A task's place in a W3C trace.

It is stored with the task, and each span's id follows from the id of its task, step or attempt.
So no span is open in any process's memory, and whichever process ends a thing can report it.
"""

import re
from hashlib import blake2b
from typing import NamedTuple, Self

_TRACEPARENT = re.compile(
    r"(?:00(?=.{53}$)|(?!00|ff)[0-9a-f]{2})"
    r"-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)


class Lineage(NamedTuple):
    trace_id: str
    #: The caller's span, if the trace is a caller's.
    parent_id: str | None
    is_sampled: bool

    @classmethod
    def parse(cls, traceparent: str | None) -> Self | None:
        """None for one that is not valid, which the standard says to ignore."""
        if not (parts := _TRACEPARENT.fullmatch(traceparent or "")):
            return None
        return cls(parts[1], parts[2], bool(int(parts[3], 16) & 1))

    def traceparent(self, attempt_id: str) -> str:
        return f"00-{self.trace_id}-{span_id(attempt_id)}-{self.is_sampled:02x}"


def span_id(id: str) -> str:
    return blake2b(id.encode(), digest_size=8).hexdigest()
