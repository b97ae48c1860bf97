"""An agent's connection to NATS, with its JWT login and workarounds for nats-py."""

import asyncio
import logging
import random
import secrets
import ssl
from base64 import urlsafe_b64encode
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from math import ceil
from typing import Any
from urllib.parse import urlsplit

import nats.errors
import nkeys
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.protocol.parser import Parser

from piecework.sdk.agent.concurrency import race
from piecework.sdk.agent.nats_websocket import WebSocketClient, is_websocket
from piecework.sdk.errors import Unreachable
from piecework_schemas.messages import Credentials

log = logging.getLogger("piecework.agent")

Receiver = Callable[[Msg], Awaitable[None]]

#: Until nats-py has noticed that its socket is closed, it passes on uvloop's RuntimeError.
NATS_ERRORS = (nats.errors.Error, OSError, RuntimeError)
_DEFAULT_PORT = 4222
_OPEN_SECONDS = 15
_CLOSE_SECONDS = 2
_PING_SECONDS = 1
#: After this many, nats-py closes the connection. An instance has usually left it long before.
_MOST_UNANSWERED_PINGS = 15
#: Beats are counted rather than timed, so that a busy event loop is not taken for a silent node.
_BEAT_SECONDS, _SILENT_BEATS = 0.25, 10


class PreserveCancellation:
    """Raises again a cancellation that nats-py swallowed while it flushed, drained or closed."""

    def __enter__(self) -> None:
        self._task = asyncio.current_task()
        self._before = self._task.cancelling() if self._task else 0

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_cancelled = self._task and self._task.cancelling() > self._before
        if is_cancelled and kind is not asyncio.CancelledError:
            raise asyncio.CancelledError


def login_options(jwt: str, seed: str) -> dict[str, Any]:
    """Options for `nats.connect` that log in from memory, with no credentials file."""
    keys = nkeys.from_seed(seed.encode())

    def sign(nonce: str) -> bytes:
        return urlsafe_b64encode(keys.sign(nonce.encode())).rstrip(b"=")

    return {"user_jwt_cb": jwt.encode, "signature_cb": sign}


class CountingParser(Parser):
    """Any bytes show that a node is alive, though a pong may be far behind them."""

    reads = 0

    async def parse(self, data: bytes = b"") -> None:
        self.reads += 1
        await super().parse(data)


async def silence_of(parser: CountingParser) -> None:
    """Return once nothing has been read for 2.5 seconds. Someone must be sending pings."""
    silent_beats = 0
    while silent_beats < _SILENT_BEATS:
        before = parser.reads
        await asyncio.sleep(_BEAT_SECONDS)
        silent_beats = silent_beats + 1 if parser.reads == before else 0


def abort(client: Nats) -> None:
    """Aborts the socket. nats-py would wait for its buffer to be sent, which never happens."""
    if writer := getattr(client._transport, "_io_writer", None):
        writer.transport.abort()


class NatsConnection:
    """One connection, which lasts no longer than its credentials.

    nats-py's own reconnecting is off, because it would reuse stale addresses and credentials.
    """

    def __init__(self, credentials: Credentials, beside: "NatsConnection | None" = None) -> None:
        """It tries the node of `beside` first, or last if that has fallen silent."""
        self.credentials = credentials
        self.lost = asyncio.Event()
        self._nats = WebSocketClient() if any(map(is_websocket, credentials.urls)) else Nats()
        self._nats._ps = self._parser = CountingParser(self._nats)
        self._reads_at_silence: int | None = None
        self._node: str | None = None
        self._urls = random.sample(credentials.urls, len(credentials.urls))
        # In a queue group, an assignment reaches only one of the two connections that overlap
        # during a renewal. A frozen node stays in its group, and would swallow a share.
        self._queue: str = beside._queue if beside and beside.is_sound else secrets.token_hex(4)
        if beside:
            self._urls.sort(key=lambda url: _node_of(url) == beside._node, reverse=beside.is_sound)

    @property
    def is_sound(self) -> bool:
        """False once it is lost, and from `fall_silent` until its node is heard again."""
        return not self.lost.is_set() and self._parser.reads != self._reads_at_silence

    async def fall_silent(self) -> None:
        await silence_of(self._parser)
        self._reads_at_silence = self._parser.reads

    @property
    def max_bytes(self) -> int:
        return self._nats.max_payload

    async def open(self, work: Receiver, control: Receiver, roll_call: Receiver) -> None:
        async with self._opening():
            # Without a flush time-out, a message to a frozen node could block its sender for ever.
            await self._connect(
                flush_timeout=_CLOSE_SECONDS,
                ping_interval=_PING_SECONDS,
                max_outstanding_pings=_MOST_UNANSWERED_PINGS,
            )
            await self._nats.subscribe(self.credentials.control_subject, cb=control)
            await self._nats.subscribe(self.credentials.roll_call_subject, cb=roll_call)
            await self._nats.subscribe(self.credentials.work_subject, self._queue, cb=work)
            await self._nats.flush()

    async def open_for_uploads(self) -> None:
        """It sends no pings, which would wait behind an upload.

        With no room for pending messages, nats-py writes each one before the ping that confirms it.
        """
        async with self._opening():
            await self._connect(ping_interval=self.credentials.lifetime_seconds, pending_size=1)

    async def upload(self, subject: str, body: bytes, timeout_seconds: float) -> None:
        """Return once NATS has the whole message."""

        async def confirmed() -> None:
            with PreserveCancellation():
                await self._nats.publish(subject, body)
                await self._nats.flush(ceil(timeout_seconds))

        async with asyncio.timeout(timeout_seconds):
            await race(confirmed(), self.lost.wait())
        if self.lost.is_set():
            raise nats.errors.ConnectionClosedError

    @asynccontextmanager
    async def _opening(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_OPEN_SECONDS):
                with PreserveCancellation():
                    yield
        except BaseException as fault:
            await self.close()
            if isinstance(fault, NATS_ERRORS):
                urls = ", ".join(self.credentials.urls)
                raise Unreachable(f"NATS at {urls} cannot be used ({fault!r}).") from fault
            raise

    async def send(self, subject: str, body: bytes) -> None:
        """Publish, or drop the message. Anything that matters is resent on the next connection."""
        try:
            with PreserveCancellation():
                await self._nats.publish(subject, body)
        except NATS_ERRORS as fault:
            log.debug("A message was not sent: %r", fault)
            if self._nats.is_closed:
                self.lost.set()

    async def close(self) -> None:
        """Handle the messages that have arrived, send those that are buffered, and close."""
        try:
            if not self.is_sound:
                abort(self._nats)
            elif self._nats.is_connected:
                await _with_close_timeout(self._nats.drain())
        finally:
            await _with_close_timeout(self._nats.close())

    async def _connect(self, **options: Any) -> None:
        jwt, seed = self.credentials.jwt, self.credentials.seed
        ca_certificates = self.credentials.ca_certificates
        await self._nats.connect(
            self._urls,
            dont_randomize=True,
            name=self.credentials.instance,
            tls=_tls_context(ca_certificates) if ca_certificates else None,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            error_cb=self._on_error,
            closed_cb=self._on_closed,
            **options,
            **(login_options(jwt, seed) if jwt and seed else {}),
        )
        self._node = _node_of(url.geturl()) if (url := self._nats.connected_url) else None

    async def _on_error(self, error: Exception) -> None:
        # The instance logs a connection that fails or ends, so it is not logged twice.
        ends_connection = isinstance(error, OSError | nats.errors.StaleConnectionError)
        (log.debug if ends_connection else log.warning)("NATS: %r", error)

    async def _on_closed(self) -> None:
        self.lost.set()


def _node_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or _DEFAULT_PORT}"


@lru_cache(maxsize=1)
def _tls_context(ca_certificates: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(cadata=ca_certificates)
    return context


async def _with_close_timeout(ending: Awaitable[None]) -> None:
    with suppress(*NATS_ERRORS):
        async with asyncio.timeout(_CLOSE_SECONDS):
            with PreserveCancellation():
                await ending
