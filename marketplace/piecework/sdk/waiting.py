"""Ways to wait that asyncio lacks."""

import asyncio
from collections.abc import Awaitable, Callable

_POLL_SECONDS = 0.02


async def first_of(*awaitables: Awaitable[object]) -> None:
    """Wait until one ends, and cancel the others. Its error is raised as it is, not in a group."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def until(holds: Callable[[], bool], most_seconds: float) -> None:
    """Wait for a condition, or give up quietly."""
    for _ in range(int(most_seconds / _POLL_SECONDS)):
        if holds():
            return
        await asyncio.sleep(_POLL_SECONDS)
