"""Tables of the checks on accuracy: the platform's own questions, and what it has found."""

from sqlalchemy import Index, Table, text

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
