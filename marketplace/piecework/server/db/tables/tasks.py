"""Tables of tasks, attempts, conversations and notes, and the progress of retention.

These tables have no foreign keys: each would lock its parent row on every paid call. A paid call
writes nothing for retention. Tasks and attempts are stored compactly, and read through views.
"""

from sqlalchemy import (
    REAL,
    BigInteger,
    BindParameter,
    Boolean,
    CheckConstraint,
    Column,
    ColumnElement,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
    TypeDecorator,
    Uuid,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, TSVECTOR

from piecework.server.db.tables.columns import document, flag, key, metadata, moment, view, words

#: A server process owns tasks for as long as it keeps its lease alive.
leases = Table("leases", metadata, key("process_id"), moment("expires_at"))

IS_UNSUCCESSFUL = text("status IN ('partial', 'failed', 'cancelled')")

#: The key of a gateway's order that came without one. A query must repeat this to use its index.
IS_FINGERPRINT = text("idempotency_key LIKE 'call%'")
#: The partition of `payloads` that belongs to no month.
KEPT = 0

#: How `tasks` are stored. A change to its columns must create the views again.
task_rows = Table(
    "task_rows",
    metadata,
    key(),
    words("account_id"),
    #: Numbers stand for the ids in metering's `names`.
    Column("key_number", Integer, nullable=False),
    words("idempotency_key", optional=True),
    Column("request_hash", LargeBinary),
    words("quote_id", optional=True),
    #: The first task of its trace, if that is another.
    words("root_id", optional=True),
    #: The attempt whose agent ordered it, if one did.
    words("hired_by", optional=True),
    words("status"),
    #: Null once it has finished.
    words("owner", optional=True),
    #: Counts commits, so that one which is sent again after a lost answer changes nothing.
    Column("revision", Integer, nullable=False),
    Column("adoptions", SmallInteger, nullable=False, server_default="0"),
    flag("cancel_requested"),
    #: Whether a gateway's client was told of it, and when it is to be cancelled if that client has
    #: gone. See `engine/gateway_retries.py`.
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
    #: Its partition of `payloads`. Null once its rows there have been deleted.
    Column("payload_month", Integer),
    #: See `tasks/packing.py`.
    Column("state", LargeBinary, nullable=False),
    moment("created_at"),
    moment("finished_at", optional=True),
    # PostgreSQL stores an entry's key once for all the rows that share it.
    Index("tasks_by_account", "account_id", text("period_of(id)")),
    Index("tasks_unfinished", "owner", postgresql_where=text("finished_at IS NULL")),
    Index("tasks_unsuccessful", "account_id", "id", postgresql_where=IS_UNSUCCESSFUL),
    Index("tasks_hired", "root_id", postgresql_where=text("root_id IS NOT NULL")),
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
        text("key_digest(account_id, idempotency_key)"),
        unique=True,
        postgresql_where=text("idempotency_key IS NOT NULL"),
    ),
    Index("tasks_by_fingerprint", "account_id", "idempotency_key", postgresql_where=IS_FINGERPRINT),
)

#: Its stored columns can be updated through it.
tasks = view(
    "tasks",
    *task_rows.c,
    words("trace_id"),
    words("key_id"),
    words("request_digest", optional=True),
    #: When its payloads stopped being readable, if their month's partition had them then.
    moment("expired_at", optional=True),
    #: Null once the task has been erased or has expired.
    document("order", optional=True),
)

#: The index of `tasks.metadata`. Unlike a GIN index, it gives a label's tasks in order.
task_labels = Table(
    "task_labels", metadata, key("account_id"), key("key"), key("value"), key("task_id")
)

#: How `attempts` are stored. The key of `payloads`, written with each, refuses a second copy.
attempt_rows = Table(
    "attempt_rows",
    metadata,
    words("task_id"),
    #: The bits of its id.
    Column("uuid", Uuid, nullable=False),
    moment("started_at"),
    Column("charged", BigInteger, nullable=False),
    Column("step_number", Integer, nullable=False),
    Column("seller_number", Integer, nullable=False),
    Column("version_number", Integer, nullable=False),
    Column("capability_number", Integer, nullable=False),
    Column("elapsed_ms", Integer, nullable=False),
    Column("tool_calls", Integer, nullable=False),
    words("outcome"),
    Index("attempts_by_task", "task_id"),
    Index("attempts_by_seller", "seller_number", "uuid"),
)


class _AttemptUuid(TypeDecorator[str]):
    """A column of UUIDs that is compared with attempts' ids, and sorts as they do."""

    impl = Text
    cache_ok = True

    def bind_expression(self, bindvalue: BindParameter[str]) -> ColumnElement[str]:
        return func.uuid_of(bindvalue)


#: To find a seller's attempts by an index, use `seller_number` and `uuid`.
attempts = view(
    "attempts",
    *map(words, ("task_id", "id", "step_id", "seller_id", "version_id", "capability_id")),
    *attempt_rows.c["outcome", "elapsed_ms", "tool_calls", "charged", "started_at"],
    attempt_rows.c.seller_number,
    Column("uuid", _AttemptUuid),
)

#: What tasks were given and gave. `tasks/payload_months.py` keeps its partitions. Rows stay on disk
#: after they expire, so read them only through the views.
payloads = Table(
    "payloads",
    metadata,
    key("task_id"),
    #: All zeros for the task's own row, whose `input` is the order.
    Column("attempt_uuid", Uuid, primary_key=True),
    Column("month", Integer, primary_key=True),
    document("input"),
    #: JSON that says, for each field whose value is null in `input`, where that value is stored.
    words("input_origins", optional=True),
    #: The fields of a verified result; otherwise whatever the agent answered.
    document("output", optional=True),
    #: The whole reason for the outcome. It may quote rejected output, so no customer sees it.
    words("diagnosis", optional=True),
    #: What the agent logged. Only its seller sees it.
    words("log", optional=True),
    postgresql_partition_by="LIST (month)",
)

#: Attempts with their payloads, which are null once the task has been erased or has expired.
full_attempts = view(
    "full_attempts",
    *attempts.c,
    *payloads.c["input", "input_origins", "output", "diagnosis", "log"],
)

#: The months that have a partition, as YYYYMM in UTC, and the ids of the tasks that each takes.
payload_months = Table(
    "payload_months",
    metadata,
    Column("month", Integer, primary_key=True, autoincrement=False),
    words("first_id"),
    words("end_id"),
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
    #: The key of the connected app whose task made it, or empty.
    Column("app_id", Text, nullable=False, server_default=""),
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

#: When `tasks_erased.through` reached each of its values.
expiries = Table("expiries", metadata, key("through"), moment("expired_at"))

spared_tasks = Table("spared_tasks", metadata, key("task_id"))
