"""Tables of tasks, attempts, conversations and notes, and the progress of retention.

These tables have no foreign keys: each would lock its parent row on every paid call. A paid call
writes nothing for retention.
"""

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Index,
    Integer,
    SmallInteger,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, TSVECTOR

from piecework.server.db.tables.columns import document, flag, key, metadata, moment, words

#: A server process owns tasks for as long as it keeps its lease alive.
leases = Table("leases", metadata, key("process_id"), moment("expires_at"))

IS_UNSUCCESSFUL = text("status IN ('partial', 'failed', 'cancelled')")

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
    #: Whether a gateway's client was told of it, and when it is to be cancelled if that client has
    #: gone. See `engine/unkeyed_orders.py`.
    flag("delivered"),
    moment("abandoned_at", optional=True),
    #: Whether its own customer erased it, and so gave up contesting it.
    flag("contest_waived"),
    #: A digest of its conversation's name, and its place there from 1. See `memory/turns.py`.
    words("conversation", optional=True),
    Column("turn", Integer),
    #: For a task ordered through the A2A gateway: the listing's name, and the `contextId`.
    words("a2a_listing", optional=True),
    words("a2a_context", optional=True),
    #: Null if it has none. It outlives the order, unless the task is erased on request.
    Column("metadata", JSONB(none_as_null=True)),
    #: Null once the task has been erased, as are its attempts' inputs, outputs and diagnoses.
    document("order", optional=True),
    document("state"),
    moment("created_at"),
    moment("finished_at", optional=True),
    Index("tasks_by_account", "account_id", "id"),
    Index("tasks_unfinished", "owner", postgresql_where=text("finished_at IS NULL")),
    Index("tasks_unsuccessful", "account_id", "id", postgresql_where=IS_UNSUCCESSFUL),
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
        "tasks_by_a2a_listing",
        "account_id",
        "a2a_listing",
        "id",
        postgresql_where=text("a2a_listing IS NOT NULL"),
    ),
    Index(
        "tasks_by_idempotency_key",
        "account_id",
        "idempotency_key",
        unique=True,
        postgresql_where=text("idempotency_key IS NOT NULL"),
    ),
)

#: The index of `tasks.metadata`. Unlike a GIN index, it gives a label's tasks in order.
task_labels = Table(
    "task_labels", metadata, key("account_id"), key("key"), key("value"), key("task_id")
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
    #: What the agent logged. Only its seller sees it.
    words("log", optional=True),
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

#: What HTTP agents post after a 202, left here for whichever process owns the task.
posted_results = Table(
    "posted_results",
    metadata,
    key("attempt_id"),
    words("task_id"),
    #: Null if the attempt ended before a result came.
    words("digest", optional=True),
    #: Null once the attempt's own row has it, or its task has finished.
    document("body", optional=True),
    moment("posted_at"),
    Index("posted_results_by_time", "posted_at"),
    Index("posted_results_unread", "attempt_id", postgresql_where=text("body IS NOT NULL")),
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
#: One listing's part in one conversation.
conversations = Table(
    "conversations",
    metadata,
    key(),
    words("customer_id"),
    words("name"),
    words("listing_id"),
    #: Those for which the conversation keeps to this listing.
    Column("capabilities", ARRAY(Text), nullable=False),
    document("state", optional=True),
    moment("used_at"),
    #: Where an agent hired the listing, the account that it was working for. Otherwise empty.
    Column("end_customer_id", Text, nullable=False, server_default=""),
    Index(
        "conversations_by_name", "customer_id", "name", "listing_id", "end_customer_id", unique=True
    ),
    Index("conversations_by_use", "customer_id", "used_at"),
)

notes = Table(
    "notes",
    metadata,
    key(),
    words("customer_id"),
    #: Who may recall it: a listing's id, or "planner".
    words("keeper"),
    words("kind"),
    words("task_id"),
    words("conversation", optional=True),
    document("content"),
    words("digest"),
    Column("terms", TSVECTOR, nullable=False),
    #: A plain array, cast when it is compared, so that the table needs no pgvector to exist.
    Column("embedding", ARRAY(REAL)),
    #: The embedding's model and dimension.
    words("space", optional=True),
    #: When a process may next try to embed it. Null once that is done.
    moment("embed_at", optional=True),
    moment("created_at"),
    Index("notes_by_keeper", "customer_id", "keeper", "id", "digest"),
    Index("notes_to_embed", "embed_at", postgresql_where=text("embed_at IS NOT NULL")),
)
#: Every task up to `through` has been erased, but for those in `spared_tasks`.
tasks_erased = Table(
    "tasks_erased",
    metadata,
    Column("sole", Boolean, primary_key=True),
    words("through"),
    CheckConstraint("sole", name="tasks_erased_has_one_row"),
)

spared_tasks = Table("spared_tasks", metadata, key("task_id"))
