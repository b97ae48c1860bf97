"""Whether messages get through NATS, told by one that the process keeps sending to itself.

A node that is frozen, or whose machine is gone, closes no connection. Nor does a process notice
that it was frozen itself. In both cases the agents seem late, through no fault of theirs.
"""

from piecework.server.clock import loop_seconds

BEAT_SECONDS = 0.5
_SILENT_SECONDS = 3.0
#: Counted, not timed, so that a process which was frozen does not blame its node.
_MOST_UNHEARD = 12
#: How long agents may take to connect again once NATS is back.
_REJOIN_SECONDS = 10.0


class Pulse:
    def __init__(self) -> None:
        self._heard_at = self._lost_at = self._caught_up_at = loop_seconds()
        self._is_cut = False
        self._outages = 0
        self._unheard = 0

    def link(self) -> int | None:
        """Differs from an earlier reading if there was an outage in between. None during one."""
        is_out = self._is_cut or loop_seconds() - self._heard_at > _SILENT_SECONDS
        return None if is_out else self._outages

    def seconds_held_up(self) -> float:
        """How long a result that arrives now may have been kept waiting by an outage."""
        now = loop_seconds()
        if self.link() is None:
            return now - self._heard_at
        return now - self._lost_at if now < self._caught_up_at else 0

    def beat(self) -> bool:
        """Whether the node is still worth waiting for."""
        self._unheard = (self._unheard + 1) % _MOST_UNHEARD
        return bool(self._unheard)

    def hear(self) -> None:
        now = loop_seconds()
        if self.link() is None:
            self._outages += 1
            self._lost_at = self._heard_at
            self._caught_up_at = now + (_REJOIN_SECONDS if self._is_cut else BEAT_SECONDS)
        self._heard_at, self._is_cut, self._unheard = now, False, 0

    def note_cut(self) -> None:
        self._is_cut = True
