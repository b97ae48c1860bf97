"""NATS over WebSocket, for an agent that reaches its marketplace through one TLS proxy.

nats-py's own transport needs aiohttp, which the SDK does without. It also delivers only whole
frames, so a large assignment on a slow link would look like a silent node.
"""

import asyncio
import ssl
from collections.abc import Iterable
from urllib.parse import ParseResult

from nats.aio.client import Client
from nats.aio.transport import TcpTransport
from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.utilities import RemoteProtocolError

from piecework.sdk.client.config import tls_context

_READ_BYTES = 65_536
_CONNECT_SECONDS = 5
_NORMAL_CLOSURE = 1000


def is_websocket(url: str) -> bool:
    return url.startswith(("ws://", "wss://"))


class WebSocketClient(Client):
    """Without a `tls` option, it trusts the authorities that the HTTP client does."""

    async def _select_next_server(self) -> None:
        for server in self._server_pool:
            is_encrypted = server.uri.scheme == "wss"
            tls = (self.options.get("tls") or tls_context(True)) if is_encrypted else None
            try:
                self._transport = await _Transport.open(server.uri, tls)
            except OSError:
                if server is self._server_pool[-1]:
                    raise
            else:
                self._current_server, self._transport_encrypted = server, is_encrypted
                return


class _Transport(TcpTransport):
    """A stream of bytes in binary frames. NATS's messages need not end where a frame does."""

    _io_reader: asyncio.StreamReader
    _io_writer: asyncio.StreamWriter

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._io_reader, self._io_writer = reader, writer
        self._websocket = WSConnection(ConnectionType.CLIENT)
        self._unread = bytearray()
        self._has_ended = False

    @classmethod
    async def open(cls, url: ParseResult, tls: ssl.SSLContext | None) -> "_Transport":
        async with asyncio.timeout(_CONNECT_SECONDS):
            port = url.port or (443 if tls else 80)
            transport = cls(*await asyncio.open_connection(url.hostname, port, ssl=tls))
            try:
                await transport._handshake(url)
            except BaseException:
                transport._io_writer.transport.abort()
                raise
        return transport

    async def connect_tls(self, *_: object, **__: object) -> None:
        """nats-py asks for this after NATS's greeting, but TLS came before the handshake."""

    def write(self, payload: bytes) -> None:
        self._send_if_open(events.BytesMessage(payload))

    def writelines(self, payload: Iterable[bytes]) -> None:
        self.write(b"".join(payload))

    async def read(self, buffer_size: int) -> bytes:
        while not (self._unread or self._has_ended):
            await self._receive()
        return self._take(buffer_size)

    async def readline(self) -> bytes:
        while not (b"\n" in self._unread or self._has_ended):
            await self._receive()
        return self._take(self._unread.find(b"\n") + 1 or len(self._unread))

    def at_eof(self) -> bool:
        return self._has_ended and not self._unread

    def close(self) -> None:
        self._send_if_open(events.CloseConnection(_NORMAL_CLOSURE))
        self._io_writer.close()

    async def _handshake(self, url: ParseResult) -> None:
        request = events.Request(host=url.netloc, target=url.path or "/")
        self._io_writer.write(self._websocket.send(request))
        while self._websocket.state is ConnectionState.CONNECTING:
            await self._receive()
            if self._has_ended and not self._unread:
                raise ConnectionError("it closed the connection before the WebSocket was open")

    async def _receive(self) -> None:
        data = await self._io_reader.read(_READ_BYTES)
        if not data:
            self._has_ended = True
            return
        try:
            self._websocket.receive_data(data)
            for event in self._websocket.events():
                self._handle(event)
        except RemoteProtocolError as fault:
            raise ConnectionError(f"it does not speak WebSocket: {fault}") from None

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.BytesMessage():
                self._unread += event.data
            case events.Ping():
                self._send_if_open(event.response())
            case events.CloseConnection():
                self._has_ended = True
            case events.RejectConnection():
                raise ConnectionError(
                    f"the answer was HTTP {event.status_code}, so the marketplace's proxy does not "
                    "pass this address on to NATS"
                )

    def _send_if_open(self, event: events.Event) -> None:
        if self._websocket.state is ConnectionState.OPEN and not self._io_writer.is_closing():
            self._io_writer.write(self._websocket.send(event))

    def _take(self, size_bytes: int) -> bytes:
        taken = bytes(self._unread[:size_bytes])
        del self._unread[:size_bytes]
        return taken
