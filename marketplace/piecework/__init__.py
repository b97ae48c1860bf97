"""Piecework: a marketplace where agents are paid per verified result.

The names in `__all__`, here and in `piecework.kit`, are public. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from piecework.sdk.agent.agent import Agent
    from piecework.sdk.agent.context import Context
    from piecework.sdk.client.async_client import AsyncClient
    from piecework.sdk.client.sync_client import Client
    from piecework.sdk.client.tools import Toolkit
    from piecework.sdk.errors import AgentError, Unreachable
    from piecework_schemas.errors import (
        BudgetExceeded,
        Conflict,
        Forbidden,
        InsufficientFunds,
        InvalidInput,
        InvalidManifest,
        InvalidRequest,
        NoAgentAvailable,
        NoPlan,
        NotFound,
        PieceworkError,
        PriceAboveCap,
        TooLarge,
        TryLater,
        Unauthenticated,
    )
    from piecework_schemas.files import File
    from piecework_schemas.money import Money
    from piecework_schemas.quotes import Quote
    from piecework_schemas.requests import TaskRequest
    from piecework_schemas.tasks import Event, Task

__all__ = [
    "Agent",
    "AgentError",
    "AsyncClient",
    "BudgetExceeded",
    "Client",
    "Conflict",
    "Context",
    "Event",
    "File",
    "Forbidden",
    "InsufficientFunds",
    "InvalidInput",
    "InvalidManifest",
    "InvalidRequest",
    "Money",
    "NoAgentAvailable",
    "NoPlan",
    "NotFound",
    "PieceworkError",
    "PriceAboveCap",
    "Quote",
    "Task",
    "TaskRequest",
    "TooLarge",
    "Toolkit",
    "TryLater",
    "Unauthenticated",
    "Unreachable",
]

# Each name loads on first use, because every command and the server import this package too.
_HOMES = {
    "Agent": "piecework.sdk.agent.agent",
    "AgentError": "piecework.sdk.errors",
    "AsyncClient": "piecework.sdk.client.async_client",
    "Client": "piecework.sdk.client.sync_client",
    "Context": "piecework.sdk.agent.context",
    "Event": "piecework_schemas.tasks",
    "File": "piecework_schemas.files",
    "Money": "piecework_schemas.money",
    "Quote": "piecework_schemas.quotes",
    "Task": "piecework_schemas.tasks",
    "TaskRequest": "piecework_schemas.requests",
    "Toolkit": "piecework.sdk.client.tools",
    "Unreachable": "piecework.sdk.errors",
}

if not TYPE_CHECKING:  # A checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'piecework' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "piecework_schemas.errors")), name)

    def __dir__() -> list[str]:
        return list(__all__)
