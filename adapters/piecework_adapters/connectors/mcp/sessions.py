"""What a process remembers of MCP servers between calls, so that a call is one request.

A server that gives out no session id keeps nothing for a client, so one handshake serves every
customer. A session with an id may hold a customer's state. It serves one call at a time, and only
its own conversation's.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic

from msgspec import Struct

_IDLE_SECONDS = 30
_IDLE_SESSIONS = 1_000
_HANDSHAKE_SECONDS = 300
_HANDSHAKES = 10_000

Ending = Callable[[], Awaitable[None]]


class Session(Struct, frozen=True):
    #: Empty for a server that only the SDK's client can call.
    revision: str
    id: str | None = None


class SessionPool:
    def __init__(self) -> None:
        self._shared: dict[Hashable, tuple[Session, float]] = {}
        self._idle: dict[Hashable, dict[Session, asyncio.TimerHandle]] = {}
        self._idle_count = 0
        self._endings: set[asyncio.Future[None]] = set()

    def take(self, server: Hashable, conversation: Hashable | None) -> Session | None:
        if (server, conversation) in self._idle:
            session = next(reversed(self._idle[server, conversation]))
            self._remove((server, conversation), session)
            return session
        shared, expires_at = self._shared.get(server, (None, 0))
        return shared if expires_at > monotonic() else None

    def share(self, server: Hashable, session: Session) -> None:
        self._shared.pop(server, None)
        if len(self._shared) >= _HANDSHAKES:
            del self._shared[next(iter(self._shared))]
        self._shared[server] = session, monotonic() + _HANDSHAKE_SECONDS

    def keep(self, server: Hashable, conversation: Hashable, session: Session, end: Ending) -> bool:
        """Keeps a session that has an id until it has been idle for too long, if there is room."""
        key = server, conversation
        if self._idle_count >= _IDLE_SESSIONS or session in self._idle.get(key, ()):
            return False
        timer = asyncio.get_running_loop().call_later(
            _IDLE_SECONDS, self._expire, key, session, end
        )
        self._idle.setdefault(key, {})[session] = timer
        self._idle_count += 1
        return True

    def _expire(self, key: Hashable, session: Session, end: Ending) -> None:
        self._remove(key, session)
        self._endings.add(ending := asyncio.ensure_future(end()))
        ending.add_done_callback(self._endings.discard)

    def _remove(self, key: Hashable, session: Session) -> None:
        self._idle[key].pop(session).cancel()
        self._idle_count -= 1
        if not self._idle[key]:
            del self._idle[key]


class SessionScope(Struct, frozen=True):
    """Which sessions one call may use."""

    pool: SessionPool
    #: The listing's version and its credential.
    server: Hashable
    #: The conversation whose state a session would hold. With None, the session ends with the call.
    conversation: Hashable | None
