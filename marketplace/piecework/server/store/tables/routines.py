"""Which release wrote the SQL functions, and the digest of their text."""

from sqlalchemy import Boolean, CheckConstraint, Column, Table

from piecework.server.store.tables.columns import metadata, words

routines = Table(
    "routines",
    metadata,
    Column("sole", Boolean, primary_key=True),
    words("release"),
    words("digest"),
    CheckConstraint("sole", name="routines_has_one_row"),
)
