"""The marketplace's tables, by subject. The ledger's are in `piecework_metering.tables`."""

from piecework.server.store.tables import market, tasks
from piecework.server.store.tables.columns import metadata

__all__ = ["market", "metadata", "tasks"]
