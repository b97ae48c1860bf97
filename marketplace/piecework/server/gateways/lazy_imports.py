"""Imports what needs the MCP or the A2A SDK on first use, off the event loop.

Each SDK takes over a second to import, which no other request should have to wait for.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from piecework.server.gateways.oauth_endpoints import OAuthEndpoints
    from piecework_adapters.gateways.backend import GatewayBackend, Json, ListingOfferings
    from piecework_adapters.gateways.mcp.gateway import McpGateway

    WriteCard = Callable[[ListingOfferings, GatewayBackend], Json]

T = TypeVar("T")

_loaded: dict[Callable[[], Any], Any] = {}


async def mcp_gateway() -> type["McpGateway"]:
    return await _load(_import_mcp)


async def a2a_card_writer() -> "WriteCard":
    return await _load(_import_a2a)


async def oauth_endpoints() -> type["OAuthEndpoints"]:
    return await _load(_import_oauth)


async def _load(importer: Callable[[], T]) -> T:
    if importer not in _loaded:
        _loaded[importer] = await asyncio.get_running_loop().run_in_executor(_thread(), importer)
    loaded: T = _loaded[importer]
    return loaded


@cache
def _thread() -> ThreadPoolExecutor:
    """Only one, because the two SDKs share modules that fail if imported concurrently."""
    return ThreadPoolExecutor(1, "gateways")


def _import_mcp() -> type["McpGateway"]:
    from piecework_adapters.gateways.mcp.gateway import McpGateway

    return McpGateway


def _import_oauth() -> type["OAuthEndpoints"]:
    from piecework.server.gateways.oauth_endpoints import OAuthEndpoints

    return OAuthEndpoints


def _import_a2a() -> "WriteCard":
    from piecework_adapters.gateways.a2a.agent_card import card_of

    return card_of
