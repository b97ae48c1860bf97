"""Tables of the checks on accuracy: the platform's own questions, and what it has found."""

from sqlalchemy import BigInteger, Column, Index, Table, Text, text
from sqlalchemy.dialects.postgresql import ARRAY

from piecework.server.db.tables.columns import document, key, metadata, moment, words

#: A probe's task has the probe's id as its idempotency key.
probes = Table(
    "probes",
    metadata,
    key(),
    words("kind"),
    words("version_id"),
    #: `queued`, `sent`, `answered`, or `withdrawn` once its origin has been erased.
    words("status"),
    #: The task or the case that its input is a copy of.
    words("origin_id", optional=True),
    #: Null once it has been answered or withdrawn.
    document("probe", optional=True),
    #: No process looks at it before this time, by the database's clock.
    moment("due_at"),
    moment("expires_at"),
    Index("probes_due", "status", "due_at", postgresql_where=text("status <> 'answered'")),
    Index("probes_by_origin", "origin_id", postgresql_where=text("origin_id IS NOT NULL")),
)

#: One verdict on one listing's answer. The data stays with the attempts, and is erased with them.
findings = Table(
    "findings",
    metadata,
    key(),
    key("listing_id"),
    words("version_id"),
    words("capability_id"),
    words("source"),
    words("verdict"),
    #: Who chose the input. It is empty for the operator's answer keys.
    words("customer_id"),
    #: The answer key that it was compared with, if any.
    words("case_id", optional=True),
    #: The attempts that were compared, each with its task.
    Column("task_ids", ARRAY(Text), nullable=False),
    Column("attempt_ids", ARRAY(Text), nullable=False),
    moment("found_at"),
    Index("findings_against", "listing_id", "id", postgresql_where=text("verdict <> 'right'")),
)

#: Evidence that has yet to be added to its capability's record.
new_evidence = Table("new_evidence", metadata, key(), words("capability_id"), document("evidence"))

accuracy_records = Table(
    "accuracy_records",
    metadata,
    key("capability_id"),
    document("record"),
    Column("revision", BigInteger, nullable=False),
    moment("saved_at"),
    Index("accuracy_records_by_time", "saved_at"),
)

#: Steps whose results were found wrong after delivery. They are refunded once their task has ended.
owed_refunds = Table("owed_refunds", metadata, key("step_id"), words("task_id"))
