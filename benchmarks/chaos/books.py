"""The database's own account of a run, read with plain SQL and none of the marketplace's code."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import asyncpg

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]

Rows: TypeAlias = list[asyncpg.Record]

_QUERIES = {
    "tasks": """
        SELECT id, account_id, idempotency_key, status, adoptions,
               finished_at IS NOT NULL AS is_finished, account_id = 'account_platform' AS is_probe
        FROM tasks
    """,
    "attempts": """
        SELECT task_id, step_id, seller_id, outcome, elapsed_ms, tool_calls, charged FROM attempts
    """,
    "charges": """
        SELECT id, hold_id, payer_id, payee_id, base + overage AS amount, waiver_id FROM charges
    """,
    "entries": """
        SELECT id, kind, reference, from_owner, from_book, to_owner, to_book, amount
        FROM all_entries ORDER BY id
    """,
    "wallets": "SELECT owner_id, balance, held FROM wallets",
    "open_holds": """
        SELECT id FROM holds WHERE released_at IS NULL UNION SELECT hold_id FROM reservations
    """,
    "periods": "SELECT id, subscription_id, starts_at, ends_at FROM periods ORDER BY starts_at",
    "serving": """
        SELECT versions.version FROM listings
        JOIN accounts ON accounts.id = listings.account_id AND accounts.name = 'releaser'
        JOIN versions ON versions.id = listings.current_version_id
    """,
    "budgets": "SELECT label_key, label_value, spent, held FROM budgets",
    "findings": "SELECT count(*) FROM findings",
    "failed_undos": "SELECT id FROM failed_undos",
}


@dataclass(frozen=True)
class Books:
    tasks: Rows
    attempts: Rows
    charges: Rows
    #: In the order of their posting.
    entries: Rows
    wallets: Rows
    open_holds: Rows
    periods: Rows
    failed_undos: Rows
    serving: Rows
    budgets: Rows
    findings: Rows

    @property
    def ordered_tasks(self) -> Rows:
        """Without the probes, which the platform sends for itself."""
        return [task for task in self.tasks if not task["is_probe"]]


async def read_books(connection: "Connection") -> Books:
    """The caller's transaction makes them of one moment."""
    return Books(**{name: await connection.fetch(query) for name, query in _QUERIES.items()})


async def read_again(connection: "Connection", books: Books, name: str) -> Books:
    return replace(books, **{name: await connection.fetch(_QUERIES[name])})


def grouped(rows: Rows, column: str) -> defaultdict[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups
