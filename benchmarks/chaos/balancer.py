"""The one address in front of the servers: a TCP balancer that passes over those that refuse."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress

_CHUNK_BYTES = 65_536


@asynccontextmanager
async def balancer(own_address: str, servers: Sequence[tuple[str, int]]) -> AsyncIterator[str]:
    """It repeats no request and checks no health, so the clients meet every fault."""
    turns, relays = deque(servers), set[asyncio.Task[None]]()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        turns.rotate()
        relays.add(relay := asyncio.create_task(_relay(list(turns), reader, writer)))
        relay.add_done_callback(relays.discard)

    with closing(await asyncio.start_server(accept, own_address, 0, backlog=4096)) as server:
        try:
            yield f"http://{own_address}:{server.sockets[0].getsockname()[1]}"
        finally:
            for relay in relays:
                relay.cancel()
            await asyncio.gather(*relays, return_exceptions=True)


async def _relay(
    servers: list[tuple[str, int]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer):
        for server in servers:
            with suppress(OSError):
                answers, requests = await asyncio.open_connection(*server)
                await asyncio.gather(_copy(reader, requests), _copy(answers, writer))
                return


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while (chunk := await reader.read(_CHUNK_BYTES)) and not writer.is_closing():
            writer.write(chunk)
            await writer.drain()
