"""The marketplace's tables, by subject. The ledger's are in `piecework_metering.tables`."""

from piecework.server.store.tables import (
    billing,
    files,
    governance,
    imports,
    market,
    memory,
    oversight,
    recovery,
    retention,
    routines,
    search,
    selling,
    signin,
    tasks,
    webhooks,
)
from piecework.server.store.tables.columns import metadata

__all__ = [
    "billing",
    "files",
    "governance",
    "imports",
    "market",
    "memory",
    "metadata",
    "oversight",
    "recovery",
    "retention",
    "routines",
    "search",
    "selling",
    "signin",
    "tasks",
    "webhooks",
]
