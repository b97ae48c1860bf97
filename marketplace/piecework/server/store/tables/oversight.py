"""Ratings, the operator's decisions and the shared settings."""

from sqlalchemy import CheckConstraint, Column, LargeBinary, SmallInteger, Table

from piecework.server.store.tables.columns import flag, key, metadata, moment, words

decisions = Table(
    "decisions",
    metadata,
    key(),
    words("action"),
    #: The name of an account, a listing or a setting, or a capability's id.
    words("subject"),
    words("reason", optional=True),
    words("key_id"),
    moment("at"),
    words("old_value", optional=True),
    words("new_value", optional=True),
)

#: A setting that nobody has chosen has no value, and follows the release's default.
shared_settings = Table("shared_settings", metadata, key("name"), words("value", optional=True))

ratings = Table(
    "ratings",
    metadata,
    key("task_id"),
    Column("stars", SmallInteger, nullable=False),
    moment("rated_at"),
    CheckConstraint("stars BETWEEN 1 AND 5", name="ratings_have_one_to_five_stars"),
)

#: The digest of each key that has been the operator's. Every server accepts only the current one.
operator_keys = Table(
    "operator_keys", metadata, Column("digest", LargeBinary, primary_key=True), flag("is_current")
)
