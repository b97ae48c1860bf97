"""Reads a streamed answer line by line, as NDJSON and server-sent events are framed."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from typing import NamedTuple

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


class ServerEvent(NamedTuple):
    data: bytes
    id: bytes


async def events_of(chunks: AsyncIterable[bytes]) -> AsyncGenerator[ServerEvent]:
    """Whole server-sent events, however long their lines. The last may lack its blank line."""
    pending = bytearray()
    async for chunk in chunks:
        searched = max(0, len(pending) - 2)
        pending += chunk
        if max(pending.find(b"\n\n", searched), pending.find(b"\n\r\n", searched)) >= 0:
            *events, rest = bytes(pending).replace(b"\r\n", b"\n").split(b"\n\n")
            pending = bytearray(rest)
            for number, event in enumerate(events):
                if number:
                    await asyncio.sleep(0)
                yield _event(event)
    if pending:
        yield _event(bytes(pending))


def _event(written: bytes) -> ServerEvent:
    lines = written.split(b"\n")
    data = b" ".join(line[5:] for line in lines if line.startswith(b"data:"))
    ids = [line[3:].strip() for line in lines if line.startswith(b"id:")]
    return ServerEvent(data.strip(), ids[-1] if ids else b"")
