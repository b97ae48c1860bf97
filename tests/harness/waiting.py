import asyncio
import inspect


async def eventually(condition, seconds=30):
    """The condition's first true value. It may be a plain or an async function."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            await asyncio.sleep(0.02)
