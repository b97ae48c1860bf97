"""What the doors of one server process share.

MERGED:
Brings a client's cancellation of a request to whichever server process is answering it.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar

from piecework.server.accounts.callers import Caller
from piecework.server.bus.signals import Signals
from piecework.server.jobs import BackgroundJobs

if TYPE_CHECKING:
    from piecework_adapters.gateways.a2a.gateway import A2aGateway
    from piecework_adapters.gateways.mcp.gateway import McpGateway

T = TypeVar("T")


class Cancellations:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._watchers: dict[str, set[asyncio.Event]] = {}

    async def start(self) -> None:
        await self._signals.listen("cancelled_requests", self._hear)

    @contextmanager
    def watch(self, caller: Caller, request_id: str, is_cancelled: asyncio.Event) -> Iterator[None]:
        watchers = self._watchers.setdefault(name := _name(caller, request_id), set())
        watchers.add(is_cancelled)
        try:
            yield
        finally:
            watchers.remove(is_cancelled)
            if not watchers:
                del self._watchers[name]

    async def announce(self, caller: Caller, request_id: str) -> None:
        if (name := _name(caller, request_id)) in self._watchers:
            self._hear([name])
        else:
            await self._signals.send("cancelled_requests", [name])

    def _hear(self, names: list[str]) -> None:
        for name in names:
            for is_cancelled in self._watchers.get(name, ()):
                is_cancelled.set()


def _name(caller: Caller, request_id: str) -> str:
    """Only the API key that made a request can cancel it."""
    return sha256(f"{caller.key_id} {request_id}".encode()).hexdigest()


class Gateways:
    def __init__(self, signals: Signals) -> None:
        self.cancellations = Cancellations(signals)
        #: Cancels the tasks of clients that have gone.
        self.background = BackgroundJobs()
        #: One thread, since the two SDKs share modules that do not bear being imported at once.
        self._loader = ThreadPoolExecutor(1, "doors")
        self._loaded: dict[Callable[[], Any], Any] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        stack.callback(self._loader.shutdown, wait=False)
        stack.push_async_callback(self.background.close)
        await self.cancellations.start()

    async def mcp(self) -> type["McpGateway"]:
        return await self._load(_import_mcp)

    async def a2a(self) -> type["A2aGateway"]:
        return await self._load(_import_a2a)

    async def _load(self, importer: Callable[[], T]) -> T:
        """An SDK takes over a second to import, which no other request should have to wait for."""
        if importer not in self._loaded:
            loop = asyncio.get_running_loop()
            self._loaded[importer] = await loop.run_in_executor(self._loader, importer)
        loaded: T = self._loaded[importer]
        return loaded


def _import_mcp() -> type["McpGateway"]:
    from piecework_adapters.gateways.mcp.gateway import McpGateway

    return McpGateway


def _import_a2a() -> type["A2aGateway"]:
    from piecework_adapters.gateways.a2a.gateway import A2aGateway, silence_sdk_logs

    silence_sdk_logs()
    return A2aGateway
