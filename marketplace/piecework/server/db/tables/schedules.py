"""Tables of schedules and their runs. A schedule's budget is a row of `label_budgets`."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Table, Text, text

from piecework.server.db.tables.columns import document, flag, key, link, metadata, moment, words

schedules = Table(
    "schedules",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    #: The caller that its runs are ordered as.
    words("key_id"),
    words("source_key_id", optional=True),
    words("name"),
    words("cron"),
    #: What to order. It has one of these two.
    document("task", optional=True),
    document("batch", optional=True),
    #: Null while it is paused.
    moment("next_at", optional=True),
    #: Why it was paused, unless its owner did that.
    document("reason", optional=True),
    #: How many runs in a row were refused for a cause that waiting does not cure.
    Column("refusals", BigInteger, nullable=False, server_default="0"),
    moment("created_at"),
    Index("schedules_by_name", "account_id", "name", unique=True),
    Index("schedules_due", "next_at"),
)

schedule_runs = Table(
    "schedule_runs",
    metadata,
    key(),
    Column("schedule_id", Text, ForeignKey("schedules.id", ondelete="CASCADE"), nullable=False),
    #: That of its task or batch. It is made of the schedule's id and the due time.
    words("idempotency_key"),
    moment("due_at"),
    flag("by_hand"),
    words("status"),
    words("task_id", optional=True),
    words("batch_id", optional=True),
    Column("charge", BigInteger, nullable=False, server_default="0"),
    document("error", optional=True),
    #: When any process may next order it or look at it. Null once it has ended.
    moment("check_at", optional=True),
    moment("created_at"),
    Index("schedule_runs_by_schedule", "schedule_id", "id"),
    Index("schedule_runs_once", "idempotency_key", unique=True),
    Index(
        "schedule_runs_one_at_a_time",
        "schedule_id",
        unique=True,
        postgresql_where=text("check_at IS NOT NULL"),
    ),
)
