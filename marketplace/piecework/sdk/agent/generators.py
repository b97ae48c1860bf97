"""Handlers that are generators: each text that they yield is streamed."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing

from piecework.sdk.agent.concurrency import call_sync_or_async
from piecework.sdk.agent.context import Context


async def drain(generator: AsyncGenerator[object] | Generator[object], context: Context) -> object:
    """Stream the texts, and return the last other value: the rest of the outputs."""
    if isinstance(generator, Generator):
        return await _drain_in_thread(generator, context)
    outputs = None
    async with aclosing(generator):
        async for value in generator:
            outputs = _take(value, outputs, context)
            await asyncio.sleep(0)  # A generator that never waits would block the event loop.
    return outputs


async def _drain_in_thread(generator: Generator[object], context: Context) -> object:
    """A cancellation closes the generator at its next `yield`, and waits for that."""
    stop = threading.Event()
    draining = asyncio.ensure_future(call_sync_or_async(_iterate, generator, context, stop))
    try:
        return await asyncio.shield(draining)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.gather(draining, return_exceptions=True)
        raise


def _iterate(generator: Generator[object], context: Context, stop: threading.Event) -> object:
    outputs = None
    with closing(generator):
        while not stop.is_set():
            try:
                outputs = _take(next(generator), outputs, context)
            except StopIteration as end:
                return outputs if end.value is None else end.value
    return outputs


def _take(value: object, outputs: object, context: Context) -> object:
    if isinstance(value, str):
        context.stream(value)
    return outputs if value is None or isinstance(value, str) else value
