"""Pacing: spreads work on large values over iterations of the event loop.

This keeps one large value from blocking other requests. It includes incremental encoding of JSON
that is too large to encode at once, such as a task with all its results. Small calls are spread
over iterations too, in stages, so that they run faster.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterator
from functools import lru_cache
from math import inf

from msgspec import Raw

from piecework.server.clock import loop_seconds
from piecework_schemas import limits, wire

#: Values of this size or more should be paced, and not copied.
LARGE_BYTES = 16 * 1024
_TURN_SECONDS = 0.02
#: Calls that are this close together are a burst. One connection's calls never are.
_BURST_SECONDS = 0.0005
#: Calls take turns for this long after a burst. One that went ahead would split its group commit.
_AFTER_BURST_SECONDS = 1
CHUNK_BYTES = 256 * limits.KIB
#: Down to one item of a fan-out's list in a task's `output`. No such piece exceeds one result.
_LEVELS = 3
_MOST_ITEMS = limits.TASK_STEPS + limits.WORKFLOW_STEPS


async def pace() -> None:
    """Await this before a piece of work that takes milliseconds and may come many at a time.

    It returns at once, unless such work has already filled this turn of the loop.
    """
    turn = _turn_of(asyncio.get_running_loop())
    while turn.is_full():  # noqa: ASYNC110
        await asyncio.sleep(0)


class _Turn:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._began_at: float | None = None

    def is_full(self) -> bool:
        if self._began_at is None:
            self._began_at = loop_seconds()
            self._loop.call_soon(self._end)
        return loop_seconds() - self._began_at > _TURN_SECONDS

    def _end(self) -> None:
        self._began_at = None


_turn_of = lru_cache(maxsize=4)(_Turn)


class Stage:
    """Await it where a stage of the paid call begins, so that a burst of calls runs it together.

    This is cohort scheduling. The code of a whole call does not fit in the CPU's nearest caches,
    but that of one stage does. While calls come singly, they go straight on.
    """

    __slots__ = ("_burst_at", "_reached_at")

    def __init__(self) -> None:
        self._reached_at = self._burst_at = -inf

    def __await__(self) -> Generator[None, None, None]:
        if (now := loop_seconds()) - self._reached_at < _BURST_SECONDS:
            self._burst_at = now
        self._reached_at = now
        if now - self._burst_at < _AFTER_BURST_SECONDS:
            yield


def json_pieces(value: object, levels: int = _LEVELS) -> Iterator[bytes]:
    """Yields `wire.encode(value)` in pieces. Only plain objects and short lists are split."""
    if levels and isinstance(value, dict) and 0 < len(value) <= _MOST_ITEMS:
        for index, (key, inner) in enumerate(value.items()):
            yield (b"," if index else b"{") + wire.encode(key) + b":"
            yield from json_pieces(inner, levels - 1)
        yield b"}"
    elif levels and isinstance(value, list) and 0 < len(value) <= _MOST_ITEMS:
        for index, inner in enumerate(value):
            yield b"," if index else b"["
            yield from json_pieces(inner, levels - 1)
        yield b"]"
    else:
        yield wire.encode(value)


def json_start(value: object, most_bytes: int) -> bytes:
    """The value's JSON, cut to `most_bytes + 1` bytes so that the caller can detect overflow."""
    start = bytearray()
    for piece in json_pieces(value):
        start += piece[: most_bytes + 1 - len(start)]
        if len(start) > most_bytes:
            break
    return bytes(start)


async def each_piece(value: object) -> AsyncIterator[bytes]:
    for piece in json_pieces(value):
        yield piece


async def in_chunks(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Regroups the pieces into chunks of `CHUNK_BYTES` and a shorter last one.

    Other work runs between chunks.
    """
    waiting = bytearray()
    async for piece in pieces:
        waiting += piece
        while len(waiting) >= CHUNK_BYTES:
            yield bytes(waiting[:CHUNK_BYTES])
            del waiting[:CHUNK_BYTES]
            await pace()
    yield bytes(waiting)


async def decoded(value: object) -> object:
    """Decodes a result that was left as raw JSON. A list of such results is not decoded."""
    if not isinstance(value, Raw):
        return value
    await pace()
    return wire.to_plain(value)
