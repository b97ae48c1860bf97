"""A client of httpx2, which the MCP and OpenAI SDKs use."""

from collections.abc import AsyncIterator

import httpx2

from piecework_adapters.outbound import OutboundError, Stream
from piecework_adapters.transports.conduit import Conduit, headers_of


def client_over(conduit: Conduit) -> httpx2.AsyncClient:
    """It holds no connection of its own, so it need not be closed."""
    return httpx2.AsyncClient(transport=_Transport(conduit), trust_env=False)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, conduit: Conduit) -> None:
        self._conduit = conduit

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        sent = (request.method, str(request.url), request.headers.items(), await request.aread())
        try:
            stream = await self._conduit.open(*sent)
        except OutboundError as fault:
            raise httpx2.TransportError(self._conduit.note(fault)) from None
        body = _Body(stream, self._conduit)
        return httpx2.Response(stream.status, headers=headers_of(stream), stream=body)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, stream: Stream, conduit: Conduit) -> None:
        self._stream = stream
        self._conduit = conduit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for piece in self._stream:
                yield piece
        except OutboundError as fault:
            raise httpx2.TransportError(self._conduit.note(fault)) from None
        finally:
            self._stream.close()

    async def aclose(self) -> None:
        self._stream.close()
