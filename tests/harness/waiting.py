import asyncio
import inspect

#: Most conditions are requests, so a long wait asks less often.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.15


async def eventually(condition, seconds=30):
    """The condition's first true value. It may be a plain or an async function."""
    pause_seconds = _FIRST_PAUSE_SECONDS
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(pause_seconds * 1.25, _LONGEST_PAUSE_SECONDS)
