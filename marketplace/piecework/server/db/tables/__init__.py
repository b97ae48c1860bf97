"""The marketplace's tables, by subject. The ledger's are in `piecework_metering.tables`."""

from piecework.server.db.tables import (
    accuracy,
    batches,
    billing,
    files,
    market,
    oauth,
    operations,
    opinions,
    quarantines,
    schedules,
    signin,
    tasks,
    webhooks,
)
from piecework.server.db.tables.columns import metadata

__all__ = [
    "accuracy",
    "batches",
    "billing",
    "files",
    "market",
    "metadata",
    "oauth",
    "operations",
    "opinions",
    "quarantines",
    "schedules",
    "signin",
    "tasks",
    "webhooks",
]
