"""The dictionary's audit trail."""

from sqlalchemy import Table

from piecework.server.store.tables.columns import document, key, link, metadata, words

field_events = Table(
    "field_events",
    metadata,
    link("field", "fields.name", primary_key=True),
    key(),
    #: The proposer, for what happened before approval. Only they and the operator see that.
    words("private_to", optional=True),
    document("event"),
)
