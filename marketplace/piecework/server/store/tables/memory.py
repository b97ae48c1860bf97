"""Conversations and notes. Like the tasks whose commits write them, they have no foreign keys."""

from sqlalchemy import REAL, Column, Index, Table, Text, text
from sqlalchemy.dialects.postgresql import ARRAY, TSVECTOR

from piecework.server.store.tables.columns import document, key, metadata, moment, words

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
