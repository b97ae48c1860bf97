"""Reads a streamed answer line by line, as NDJSON and server-sent events are framed."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator

from piecework_adapters.net.outbound import AnswerTooLarge
from piecework_schemas import limits

_LINES_PER_TURN = 100


async def lines_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    """The lines that are not blank, in batches as they arrive. Other work runs between batches."""
    unfinished = bytearray()
    async for chunk in chunks:
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            lines = list(filter(bytes.strip, (bytes(unfinished) + chunk[:end]).splitlines()))
            unfinished.clear()
            for start in range(0, len(lines), _LINES_PER_TURN):
                if start:
                    await asyncio.sleep(0)
                yield lines[start : start + _LINES_PER_TURN]
        unfinished += chunk[end:]
        if len(unfinished) > limits.RESULT_BYTES:
            raise AnswerTooLarge(f"A line of the answer is over {limits.RESULT_BYTES:,} bytes.")
    if unfinished.strip():
        yield [bytes(unfinished)]
