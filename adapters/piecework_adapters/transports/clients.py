"""A client whose every request takes a conduit.

The A2A SDK needs one of httpx, and the MCP and OpenAI SDKs one of httpx2. The two libraries have
the same interface, but each accepts only its own classes.
"""

from collections.abc import AsyncIterator
from functools import cache
from types import ModuleType
from typing import Any

from piecework_adapters.outbound import OutboundError, Stream
from piecework_adapters.transports.conduit import Conduit, headers_of


def client_over(conduit: Conduit, library: ModuleType) -> Any:
    """The library's `AsyncClient`. It holds no connection of its own, so it need not be closed."""
    transport = _extending(_Transport, library.AsyncBaseTransport)(conduit, library)
    return library.AsyncClient(transport=transport, trust_env=False)


class _Transport:
    def __init__(self, conduit: Conduit, library: ModuleType) -> None:
        self._conduit = conduit
        self._library = library

    async def handle_async_request(self, request: Any) -> Any:
        sent = (request.method, str(request.url), request.headers.items(), await request.aread())
        try:
            stream = await self._conduit.open(*sent)
        except OutboundError as fault:
            raise self.error_for(fault) from None
        body = _extending(_Body, self._library.AsyncByteStream)(stream, self)
        return self._library.Response(stream.status, headers=headers_of(stream), stream=body)

    def error_for(self, fault: OutboundError) -> Exception:
        error: Exception = self._library.TransportError(self._conduit.note(fault))
        return error


class _Body:
    def __init__(self, stream: Stream, transport: _Transport) -> None:
        self._stream = stream
        self._transport = transport

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for piece in self._stream:
                yield piece
        except OutboundError as fault:
            raise self._transport.error_for(fault) from None
        finally:
            self._stream.close()

    async def aclose(self) -> None:
        self._stream.close()


@cache
def _extending(ours: type, theirs: type) -> type:
    return type(ours.__name__, (ours, theirs), {})
