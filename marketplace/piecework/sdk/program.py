"""Serving as a program's whole job: its event loop, its log and its signals."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

import uvloop

from piecework.sdk.waiting import first_of

#: Set while a command reads an agent's file, whose own `agent.run()` must then publish nothing.
is_being_read = ContextVar("is_being_read", default=False)


def serve_until_signalled(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """The first SIGTERM or SIGINT sets the event that `serve` is given. The second cancels it."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("piecework")
    log.setLevel(log.level or logging.INFO)
    uvloop.run(_serve(serve))


async def _serve(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    stop, abort = asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: (abort if stop.is_set() else stop).set()
        )
    await first_of(serve(stop), abort.wait())
