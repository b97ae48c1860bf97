"""A slow uplink: a TCP proxy on loopback whose connections share one rate towards the server."""

import asyncio
from contextlib import asynccontextmanager, suppress

_PIECE_BYTES = 8192


class Uplink:
    def __init__(self, port, bytes_per_second):
        self.bytes_per_second = bytes_per_second
        self.sent_bytes = 0
        self.disconnects = 0
        self.port = None
        self._server_port = port
        self._line = asyncio.Lock()
        self._free_at = 0

    async def relay(self, reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        await asyncio.gather(
            self._pipe(reader, to_server, is_slow=True), self._pipe(from_server, writer)
        )
        self.disconnects += 1

    async def _pipe(self, reader, writer, is_slow=False):
        with suppress(ConnectionError):
            while piece := await reader.read(_PIECE_BYTES):
                if is_slow:
                    await self._carry(len(piece))
                writer.write(piece)
                await writer.drain()
        writer.close()

    async def _carry(self, size):
        async with self._line:
            now = asyncio.get_running_loop().time()
            self._free_at = max(self._free_at, now - 0.1) + size / self.bytes_per_second
            await asyncio.sleep(self._free_at - now)
            self.sent_bytes += size


@asynccontextmanager
async def slow_uplink(port, bytes_per_second):
    uplink = Uplink(port, bytes_per_second)
    server = await asyncio.start_server(uplink.relay, "127.0.0.1", 0)
    uplink.port = server.sockets[0].getsockname()[1]
    try:
        yield uplink
    finally:
        server.close()
