"""Tasks and their attempts.

These tables have no foreign keys: each would lock its parent row on every paid call.
"""

from sqlalchemy import BigInteger, Column, Index, Integer, SmallInteger, Table, text

from piecework.server.store.tables.columns import document, flag, key, metadata, moment, words

#: A server process owns tasks for as long as it keeps its lease alive.
leases = Table("leases", metadata, key("process_id"), moment("expires_at"))

tasks = Table(
    "tasks",
    metadata,
    key(),
    words("account_id"),
    words("key_id"),
    words("idempotency_key", optional=True),
    words("request_digest", optional=True),
    words("quote_id", optional=True),
    words("trace_id"),
    #: The attempt whose agent ordered it, if one did.
    words("hired_by", optional=True),
    words("status"),
    words("owner", optional=True),
    #: Counts commits, so that one which is sent again after a lost answer changes nothing.
    Column("revision", Integer, nullable=False),
    Column("adoptions", SmallInteger, nullable=False, server_default="0"),
    flag("cancel_requested"),
    #: Whether a gateway's client was told of it; or else when it is cancelled, if that client has
    #: gone. See `doors/deliveries.py`.
    flag("delivered"),
    moment("abandoned_at", optional=True),
    #: Whether its own customer erased it, and so gave up contesting it.
    flag("contest_waived"),
    #: A digest of its conversation's name, and its place there from 1. See `memory/turns.py`.
    words("conversation", optional=True),
    Column("turn", Integer),
    #: Null once the task has been erased, as are its attempts' inputs, outputs and diagnoses.
    document("order", optional=True),
    document("state"),
    moment("created_at"),
    moment("finished_at", optional=True),
    Index("tasks_by_account", "account_id", "id"),
    Index("tasks_unfinished", "owner", postgresql_where=text("finished_at IS NULL")),
    Index("tasks_hired", "trace_id", postgresql_where=text("trace_id <> id")),
    Index("tasks_by_quote", "quote_id", unique=True, postgresql_where=text("quote_id IS NOT NULL")),
    Index(
        "tasks_by_turn",
        "account_id",
        "conversation",
        "turn",
        unique=True,
        postgresql_where=text("conversation IS NOT NULL"),
    ),
    Index(
        "tasks_by_idempotency_key",
        "account_id",
        "idempotency_key",
        unique=True,
        postgresql_where=text("idempotency_key IS NOT NULL"),
    ),
)

attempts = Table(
    "attempts",
    metadata,
    key("task_id"),
    key(),
    words("step_id"),
    words("seller_id"),
    words("version_id"),
    words("capability_id"),
    words("outcome"),
    Column("elapsed_ms", Integer, nullable=False),
    Column("tool_calls", Integer, nullable=False),
    Column("charged", BigInteger, nullable=False),
    #: The whole reason for the outcome. It may quote rejected output, so no customer sees it.
    words("diagnosis", optional=True),
    document("input", optional=True),
    #: JSON that says, for each field whose value is null in `input`, where that value is stored.
    words("input_origins", optional=True),
    #: The fields of a verified result; otherwise whatever the agent answered.
    document("output", optional=True),
    moment("started_at"),
    Index("attempts_by_seller", "seller_id", "id"),
)

#: Customers' answers to questions, left here for whichever process owns the task.
replies = Table(
    "replies",
    metadata,
    key("step_id"),
    Column("round", SmallInteger, primary_key=True),
    document("reply"),
)

#: Steps whose effects should have been reversed and were not, for the operator to see to.
failed_undos = Table(
    "failed_undos",
    metadata,
    key(),
    words("task_id"),
    words("agent"),
    moment("failed_at"),
    moment("resolved_at", optional=True),
)

#: What the planner has learnt from one customer's workflows, for that customer alone.
experiences = Table("experiences", metadata, key("account_id"), document("experience"))

quotes = Table(
    "quotes",
    metadata,
    key(),
    words("account_id"),
    document("proposal"),
    moment("expires_at"),
    Index("quotes_by_account", "account_id", "expires_at"),
    Index("quotes_by_expiry", "expires_at"),
)
