"""The marketplace's tables, by subject. The ledger's are in `piecework_metering.tables`."""

from piecework.server.store.tables import (
    files,
    governance,
    market,
    memory,
    oversight,
    search,
    tasks,
    webhooks,
)
from piecework.server.store.tables.columns import metadata

__all__ = [
    "files",
    "governance",
    "market",
    "memory",
    "metadata",
    "oversight",
    "search",
    "tasks",
    "webhooks",
]
