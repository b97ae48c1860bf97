"""Ratings and the operator's decisions."""

from sqlalchemy import CheckConstraint, Column, SmallInteger, Table

from piecework.server.store.tables.columns import key, metadata, moment, words

decisions = Table(
    "decisions",
    metadata,
    key(),
    words("action"),
    #: The name of an account or a listing, or a capability's id.
    words("subject"),
    words("reason", optional=True),
    words("key_id"),
    moment("at"),
)

ratings = Table(
    "ratings",
    metadata,
    key("task_id"),
    Column("stars", SmallInteger, nullable=False),
    moment("rated_at"),
    CheckConstraint("stars BETWEEN 1 AND 5", name="ratings_have_one_to_five_stars"),
)
