"""Tables of batches and their rows."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, Table, Text, text
from sqlalchemy.dialects.postgresql import ARRAY

from piecework.server.db.tables.columns import document, key, link, metadata, moment, words

batches = Table(
    "batches",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    #: The caller that its rows run as: whoever last started it.
    words("key_id"),
    words("source_key_id", optional=True),
    words("idempotency_key", optional=True),
    words("request_digest"),
    #: The customer's name for where the rows come from. See `batches/reuse.py`.
    words("source", optional=True),
    words("status"),
    #: These three are defined in `batches/state.py`. The plan never changes.
    document("plan"),
    document("request"),
    document("progress"),
    Column("max_price", BigInteger),
    Column("concurrency", Integer),
    #: About how many bytes its rows took when they were stored, for the quotas.
    Column("size", BigInteger, nullable=False),
    #: The run that holds its lease, and when any process may take it over. That time is null
    #: unless the batch is active.
    words("owner", optional=True),
    moment("due_at", optional=True),
    moment("created_at"),
    moment("updated_at"),
    Index("batches_by_account", "account_id", "id"),
    Index("batches_by_idempotency_key", "account_id", "idempotency_key", unique=True),
    Index("batches_due", "due_at", postgresql_where=text("due_at IS NOT NULL")),
)

batch_rows = Table(
    "batch_rows",
    metadata,
    Column("batch_id", Text, ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    words("status"),
    #: Rows that give the same fields share a shape, which is planned once for the estimate.
    Column("shape", Integer),
    #: How many of its tasks have ended. It is part of the next one's idempotency key.
    Column("tries", Integer, nullable=False, server_default="0"),
    Column("charge", BigInteger, nullable=False, server_default="0"),
    words("task_id", optional=True),
    Column("earlier_task_ids", ARRAY(Text)),
    #: These four are erased with its task. A large output is read from the task, and is null here.
    document("input_digest", optional=True),
    document("cells", optional=True),
    document("output", optional=True),
    document("error", optional=True),
    Index("batch_rows_by_task", "task_id", postgresql_where=text("task_id IS NOT NULL")),
)
