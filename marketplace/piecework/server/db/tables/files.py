"""Files. Their content is in a folder or bucket, under their ids.

`status` is one of:

- `writing`: the content is still coming, and `size` is the room set aside for it;
- `made`: an agent uploaded it for a step, and it is still its seller's;
- `offered`: a result names it, so its seller can no longer take it back;
- `kept`: its account uploaded it, or paid for it;
- `deleted`: only the steps that were given it can still read it;
- `failed`: it has no content, and records that the marketplace failed an attempt's upload or
  download;
- `void`: nobody can read it, and its content is being removed.
"""

from sqlalchemy import BigInteger, Column, Index, Table, text

from piecework.server.db.tables.columns import key, metadata, moment, words

files = Table(
    "files",
    metadata,
    key(),
    words("account_id"),
    words("status"),
    #: What an agent uploaded it for.
    words("task_id", optional=True),
    words("step_id", optional=True),
    words("name"),
    words("media_type"),
    Column("size", BigInteger, nullable=False),
    words("sha256", optional=True),
    moment("created_at"),
    #: When it may be cleared away. Only a file that is kept has no such time.
    moment("expires_at", optional=True),
    Index("files_by_account", "account_id", "id"),
    Index("files_by_task", "task_id", postgresql_where=text("task_id IS NOT NULL")),
    Index("files_by_expiry", "expires_at", postgresql_where=text("expires_at IS NOT NULL")),
)

#: What each account without money was last measured to store, so that they can be added up.
unfunded_usage = Table(
    "unfunded_usage", metadata, key("account_id"), Column("bytes", BigInteger, nullable=False)
)
