"""Reads a streamed answer line by line, as NDJSON and server-sent events are framed."""

import asyncio
from codecs import BOM_UTF8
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
    pending, follows_cr = bytearray(), False
    async for chunk in chunks:
        searched = max(0, len(pending) - 1)
        lines = chunk.removeprefix(b"\n") if follows_cr else chunk
        pending += lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        follows_cr = chunk.endswith(b"\r")
        if pending.find(b"\n\n", searched) >= 0:
            *events, rest = bytes(pending).split(b"\n\n")
            pending = bytearray(rest)
            for number, event in enumerate(events):
                if number:
                    await asyncio.sleep(0)
                yield _event(event)
    if pending:
        yield _event(bytes(pending))


def _event(written: bytes) -> ServerEvent:
    lines = written.removeprefix(BOM_UTF8).split(b"\n")
    data = b" ".join(line[5:] for line in lines if line.startswith(b"data:"))
    ids = [line[3:].strip() for line in lines if line.startswith(b"id:")]
    return ServerEvent(data.strip(), ids[-1] if ids else b"")
