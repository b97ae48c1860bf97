"""What careless and hostile visitors put in forms."""

import asyncio

HOSTILE = '"><img src=x onerror=alert(1)>'


async def post_twice(reader, action, **typed):
    """As a double click does."""
    sent = reader.fields(action) | typed
    return await asyncio.gather(*(reader.http.post(action, data=sent) for _ in range(2)))
