"""What becomes of each table that names an account, when that account closes.

A test fails if such a table is in neither `CLEARED` nor `KEPT`.
"""

from collections.abc import AsyncIterator, Iterator, Sequence

from sqlalchemy import Delete, Table, delete, func, select

from piecework.server.db.database import Database
from piecework.server.db.tables import metadata
from piecework.server.db.tables.tasks import tasks
from piecework_metering import tables as ledger_tables

#: By table, the column that has the account's id, and the table through which it does, if any.
#: Rows are deleted in this order.
CLEARED: dict[str, tuple[str, str | None]] = {
    **dict.fromkeys(("access_tokens", "oauth_grants"), ("key_id", "api_keys")),
    **dict.fromkeys(
        ("sessions", "sign_in_links", "second_factors", "logins"), ("member_id", "members")
    ),
    "deliveries": ("webhook_id", "webhooks"),
    **dict.fromkeys(("conversations", "notes"), ("customer_id", None)),
    **dict.fromkeys(("label_budgets", "recipients"), ("owner_id", None)),
    "allowances": ("owner", None),
    **dict.fromkeys(
        (
            *("invitations", "webhooks", "mails", "billing_details"),
            *("auto_topups", "schedules", "batches", "cases", "comparisons", "opinions"),
            *("experiences", "quotes", "task_labels", "imports", "import_reviews"),
            *("price_notices", "unfunded_usage"),
        ),
        ("account_id", None),
    ),
}

#: By the reason for keeping them.
KEPT = {
    "The books, which must add up for good": (
        *("entries", "wallets", "tallies", "holds", "charge_rows", "sealed_sums", "credits"),
        *("debits", "forfeits", "compensations", "checker_fees", "waivers", "refunds", "topups"),
        *("payouts", "payout_returns", "plans", "subscriptions", "periods", "bulk_refunds"),
        *("entry_sums", "usage_sums", "statements", "late_entries", "kept_months", "contests"),
    ),
    "The books refer to them, so only their content is erased": (
        *("task_rows", "attempt_rows", "api_keys", "members", "listings", "budgets"),
    ),
    "The file store deletes each row after its content": ("files",),
    "No stranger may take over the account's name or its ids": ("id_prefixes", "own_contracts"),
    "Other accounts rely on them": ("fields", "field_events", "findings", "quarantines"),
    "The operator's own records": ("consents", "unconfirmed_accounts", "erasures"),
}


def table_named(name: str) -> Table:
    return {**metadata.tables, **ledger_tables.metadata.tables}[name]


def deletions(account_id: str) -> Iterator[Delete]:
    for name, (column, through) in CLEARED.items():
        table = table_named(name)
        if through:
            parents = select(table_named(through).c.id).filter_by(account_id=account_id)
            yield delete(table).where(table.c[column].in_(parents))
        else:
            yield delete(table).where(table.c[column] == account_id)


async def task_ids(database: Database, account_id: str, most: int) -> AsyncIterator[Sequence[str]]:
    """All the account's tasks, oldest first, `most` at a time."""
    period, own = func.period_of(tasks.c.id), tasks.c.account_id == account_id
    async with database.connection() as connection:
        periods = (
            await connection.scalars(select(period).where(own).distinct().order_by(period))
        ).all()
    for each in periods:
        async with database.connection() as connection:
            ids = sorted(await connection.scalars(select(tasks.c.id).where(own, period == each)))
        for start in range(0, len(ids), most):
            yield ids[start : start + most]
