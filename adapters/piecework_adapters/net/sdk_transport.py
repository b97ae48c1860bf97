"""An httpx2 transport that sends third-party SDKs' requests through `Outbound`'s SSRF guard.

The MCP and OpenAI SDKs also log URLs and answers that they cannot parse. Either may hold a
seller's secret, so `suppress_sdk_logs` drops those records.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import httpx2

from piecework_adapters.net.outbound import Outbound, OutboundError, Stream

#: `Outbound` frames and decompresses messages itself, and keeps no cookies.
_MANAGED_HEADERS = frozenset(
    {
        "accept-encoding",
        "connection",
        "content-encoding",
        "content-length",
        "host",
        "set-cookie",
        "transfer-encoding",
    }
)
#: The MCP SDK calls one of its loggers "client".
_LOGGERS = ("client", "httpx", "mcp", "openai")
_is_suppressed = ContextVar("is_suppressed", default=False)


@dataclass(repr=False)
class GuardedTransport:
    """`headers` override the SDK's. The time-out and the size limit apply to each request."""

    outbound: Outbound
    headers: Mapping[str, str]
    timeout_seconds: float
    max_bytes: int
    only_own_headers: bool = False
    #: The latest error, which is kept here because SDKs wrap or swallow what a transport raises.
    fault: OutboundError | None = field(default=None, init=False)
    #: The status of the latest answer to a POST, which SDKs seldom pass on either.
    status: int | None = field(default=None, init=False)
    #: Is set by each answer to a POST.
    answered: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    async def open(
        self, method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes
    ) -> Stream:
        stream = await self.outbound.open(
            method,
            url,
            headers=self._with_own(() if self.only_own_headers else headers),
            body=body or None,
            timeout_seconds=self.timeout_seconds,
            max_bytes=self.max_bytes,
        )
        if method == "POST":
            self.status, self.fault = stream.status, None
            self.answered.set()
        return stream

    def note(self, fault: OutboundError) -> str:
        self.fault = fault
        return str(fault)

    def _with_own(self, headers: Iterable[tuple[str, str]]) -> dict[str, str]:
        taken = _MANAGED_HEADERS | {"user-agent", *map(str.lower, self.headers)}
        passed = {name: value for name, value in headers if name.lower() not in taken}
        return {**passed, **self.headers}


def _headers_of(stream: Stream) -> list[tuple[bytes, bytes]]:
    """As bytes, because the libraries refuse text that is not ASCII."""
    return [
        (name.encode(errors="replace"), value.encode(errors="replace"))
        for name, value in stream.headers.items()
        if name.lower() not in _MANAGED_HEADERS
    ]


def client_over(guarded: GuardedTransport) -> httpx2.AsyncClient:
    """It holds no connection of its own, so it need not be closed."""
    return httpx2.AsyncClient(transport=_HttpxTransport(guarded), trust_env=False)


class _HttpxTransport(httpx2.AsyncBaseTransport):
    def __init__(self, guarded: GuardedTransport) -> None:
        self._guarded = guarded

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        sent = (request.method, str(request.url), request.headers.items(), await request.aread())
        try:
            stream = await self._guarded.open(*sent)
        except OutboundError as fault:
            raise httpx2.TransportError(self._guarded.note(fault)) from None
        body = _Body(stream, self._guarded)
        return httpx2.Response(stream.status, headers=_headers_of(stream), stream=body)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, stream: Stream, guarded: GuardedTransport) -> None:
        self._stream = stream
        self._guarded = guarded

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for piece in self._stream:
                yield piece
        except OutboundError as fault:
            raise httpx2.TransportError(self._guarded.note(fault)) from None
        finally:
            self._stream.close()

    async def aclose(self) -> None:
        self._stream.close()


@contextmanager
def suppress_sdk_logs() -> Iterator[None]:
    """Drops what the SDKs log within the block and the tasks that it starts, and nowhere else."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith(_LOGGERS) and isinstance(logger, logging.Logger):
            logger.addFilter(_log_filter)
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)


def _log_filter(_: logging.LogRecord) -> bool:
    return not _is_suppressed.get()
