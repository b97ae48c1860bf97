"""Alembic's entry point. `schema.upgrade` hands it the connection."""

from alembic import context

from piecework.server.db import tables
from piecework_metering import tables as books

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=[tables.metadata, books.metadata],
)
context.run_migrations()
