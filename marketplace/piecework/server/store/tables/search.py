"""What searching and planning from goals keep."""

from sqlalchemy import ARRAY, REAL, Column, Date, Integer, Table

from piecework.server.store.tables.columns import key, metadata, moment

#: How often each owner has used a model for one kind of work, on the last day that it did.
allowances = Table(
    "allowances",
    metadata,
    key("kind"),
    key("owner"),
    Column("day", Date, nullable=False),
    Column("used", Integer, nullable=False),
)

#: A plain array, so that the table can exist in a database without pgvector.
search_vectors = Table(
    "search_vectors",
    metadata,
    #: The digests of the model's name and of the text.
    key("model"),
    key("digest"),
    Column("vector", ARRAY(REAL), nullable=False),
    moment("embedded_at"),
)
