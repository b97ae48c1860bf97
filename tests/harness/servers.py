"""Server processes on one database: inside the test's own process, or as `piecework serve`."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

from piecework.server.main import listen, serving, url_of
from piecework.server.settings import Settings
from tests.harness.markets import FAST_TIMERS, OPERATOR_KEY, Market
from tests.harness.waiting import eventually

PIECEWORK = str(Path(sys.executable).with_name("piecework"))


def free_port():
    with listen("127.0.0.1", 0) as listener:
        return listener.getsockname()[1]


def clean_environment():
    """The environment without the settings of whoever runs the tests."""
    kept = ("PIECEWORK_CACHE",)
    return {k: v for k, v in os.environ.items() if k in kept or not k.startswith("PIECEWORK_")}


class Deployment:
    def __init__(self, services, database_url, host, home, stack):
        self.database_url = database_url
        #: A test that breaks the books or the database on purpose sets this.
        self.is_sabotaged = False
        self._services = services
        self._host = host
        self._home = home
        self._stack = stack

    def settings(self, **changes):
        settings = {
            "database_url": self.database_url,
            "nats_url": self._services.nats_url,
            "nats_account_seed": self._services.nats_account_seed,
            "operator_key": OPERATOR_KEY,
            "allow_private_endpoints": True,
            "home": str(self._home),
            "drain_seconds": FAST_TIMERS["drain_seconds"],
        }
        return Settings(**settings | changes)

    async def start(self, clock=None, port=0, **settings):
        """A server on the test's event loop. `await market.stop()` ends it early."""
        stack = await self._stack.enter_async_context(AsyncExitStack())
        listener = stack.enter_context(listen("127.0.0.1", port))
        served = serving(self.settings(**settings), listener, clock, Random(1))
        market = Market(url_of(listener), self._host, await stack.enter_async_context(served))
        market.stop = stack.aclose
        return await self._ready(market)

    async def spawn(self, *arguments, port=None, **settings):
        """`piecework serve`, which a test may signal through `market.process`."""
        port = port or free_port()
        process = await asyncio.create_subprocess_exec(
            *(PIECEWORK, "serve", "--port", str(port), *arguments),
            env=clean_environment() | self.settings(**settings).to_environment(),
            stdout=asyncio.subprocess.DEVNULL,
        )
        self._stack.push_async_callback(end, process)
        market = Market(f"http://127.0.0.1:{port}", self._host)
        market.process = process
        return await self._ready(market)

    async def _ready(self, market):
        self._stack.push_async_callback(market.http.aclose)
        await eventually(market.is_healthy, seconds=60)
        return market


async def end(process):
    if process.returncode is None:
        process.kill()
    await process.wait()
