"""What the doors of one server process share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from piecework.server.background import Background
from piecework.server.bus.signals import Signals
from piecework.server.doors.cancellations import Cancellations

if TYPE_CHECKING:
    from piecework_adapters.doors.a2a_door import A2aDoor
    from piecework_adapters.doors.mcp_door import McpDoor

T = TypeVar("T")


class Doors:
    def __init__(self, signals: Signals) -> None:
        self.cancellations = Cancellations(signals)
        #: Cancels the tasks of clients that have gone.
        self.background = Background()
        #: One thread, since the two SDKs share modules that do not bear being imported at once.
        self._loader = ThreadPoolExecutor(1, "doors")
        self._loaded: dict[Callable[[], Any], Any] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        stack.callback(self._loader.shutdown, wait=False)
        stack.push_async_callback(self.background.close)
        await self.cancellations.start()

    async def mcp(self) -> type["McpDoor"]:
        return await self._load(_import_mcp)

    async def a2a(self) -> type["A2aDoor"]:
        return await self._load(_import_a2a)

    async def _load(self, importer: Callable[[], T]) -> T:
        """An SDK takes over a second to import, which no other request should have to wait for."""
        if importer not in self._loaded:
            loop = asyncio.get_running_loop()
            self._loaded[importer] = await loop.run_in_executor(self._loader, importer)
        loaded: T = self._loaded[importer]
        return loaded


def _import_mcp() -> type["McpDoor"]:
    from piecework_adapters.doors.mcp_door import McpDoor

    return McpDoor


def _import_a2a() -> type["A2aDoor"]:
    from piecework_adapters.doors.a2a_door import A2aDoor, quiet_sdk

    quiet_sdk()
    return A2aDoor
